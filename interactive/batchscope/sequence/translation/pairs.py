"""Pairs of a source and a target, and the stages that encode them."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...data.sources import innermost, refresh, source_of
from ..examples import Example
from ..symbols import END, UNKNOWN, Symbols

UNITS = ("characters", "words")

_MOST_SYMBOLS = 500  # in a vocabulary whose words are as few as an alphabet's letters, as phones are


class Pairs:
    """A dataset's texts and labels as `{"source": …, "target": …}`. Its items may also be pairs."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> dict[str, str]:
        item = self.dataset[index]
        if isinstance(item, Example) and item.label is not None and item.second is None:
            holder, place = innermost(self.dataset, index)
            # As a class, "3.0" is "3".
            item = (
                item.text,
                holder.written_label(place) if hasattr(holder, "written_label") else str(item.label),
            )
        elif isinstance(item, Mapping):
            item = item.get("source"), item.get("target")
        if isinstance(item, tuple | list) and len(item) == 2 and isinstance(item[1], str):
            source = " ".join(item[0]) if isinstance(item[0], list) else item[0]
            if isinstance(source, str):
                return {"source": source, "target": item[1].strip()}
        raise TypeError(
            f"{self.source(index)} is not a text with a label, as bs.sequence.load gives, or a pair of "
            f"strings."
        )

    def source(self, index: int) -> str:
        return source_of(self.dataset, index)

    def reread(self) -> None:
        refresh(self.dataset)


def likely_units(texts: Sequence[str]) -> str:
    """Returns "words" for symbols with spaces between them, and for sentences whose words come again."""
    words = [word for text in texts for word in text.split()]
    kinds = len(set(words))
    return (
        "words"
        if len(words) >= 2 * len(texts) and kinds <= max(_MOST_SYMBOLS, len(words) / 10)
        else "characters"
    )


def symbols_of(text: str, units: str, is_source: bool) -> list[str]:
    """Splits a text. A source's accents become symbols of their own, and its Hangul becomes letters."""
    text = unicodedata.normalize("NFD" if is_source and units == "characters" else "NFC", text)
    return [f" {word}" for word in text.split()] if units == "words" else list(text)


@dataclass
class EncodeSymbols:
    """The stage that looks up a pair's characters or words. The first `targets` ids can be an output."""

    vocabulary: Symbols = field(repr=False)
    units: Sequence[str]
    targets: int
    max_length: int

    def __call__(self, pair: Mapping[str, str]) -> dict[str, np.ndarray]:
        source = self.vocabulary.ids_of(symbols_of(pair["source"], self.units[0], is_source=True))
        target = self.vocabulary.ids_of(symbols_of(pair["target"], self.units[1], is_source=False))
        labels = [*(each if each < self.targets else UNKNOWN for each in target), END]
        arrays = {
            "input_ids": [*source, END][: self.max_length],
            "decoder_input_ids": [END, *labels[:-1]][: self.max_length],
            "labels": labels[: self.max_length],
            "cut": labels[self.max_length :],
        }
        return {name: np.array(ids, np.int64) for name, ids in arrays.items()}


@dataclass
class EncodePieces:
    """The stage that tokenizes a pair for a Hugging Face model."""

    tokenizer: Any = field(repr=False)
    prefix: str
    max_length: int

    def __call__(self, pair: Mapping[str, str]) -> dict[str, np.ndarray]:
        source = self.tokenizer(
            self.prefix + pair["source"], truncation=True, max_length=self.max_length
        ).input_ids
        labels = self.tokenizer(text_target=pair["target"], verbose=False).input_ids
        arrays = {"input_ids": source, "labels": labels[: self.max_length], "cut": labels[self.max_length :]}
        return {name: np.array(ids, np.int64) for name, ids in arrays.items()}
