"""The stages that turn a text into a padded batch: `Tokenise`, `Encode` and `pad`."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..utils.messages import listed
from .examples import SEPARATOR, Example, Label, parse_label
from .ngrams import Ngrams
from .tags import is_bio, repaired
from .vocabulary import Pieces, Words

Tokenizer = Callable[[str], Sequence[str]]

NO_TARGET = -100

UNSPACED = (
    r"\u0e00-\u0e7f\u3001-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af"  # scripts without spaces
)
_SYMBOLS = r"!-/:-@\[-^`{-~\u00a1-\u00bf\u2010-\u2bff\U0001f000-\U0001faff"  # with punctuation and emoji
_SINGLE_CHARACTER = UNSPACED + _SYMBOLS
_TOKEN = re.compile(rf"[{_SINGLE_CHARACTER}]|[^\s{_SINGLE_CHARACTER}]+")


def split(text: str) -> list[str]:
    """Splits a text into words and punctuation marks, and Chinese, Japanese and Thai into characters."""
    return _TOKEN.findall(unicodedata.normalize("NFKC", text))


@dataclass
class Tokenise:
    """The stage that splits an example's text into tokens, unless it is a list of them. A pair is joined."""

    tokenizer: Tokenizer = split

    def __call__(self, example: Example) -> Example:
        if not isinstance(example.text, str) and example.second is None:
            return example
        second = [] if example.second is None else [SEPARATOR, *self._tokens(example.second)]
        tokens = self._tokens(example.text) + second
        return Example(tokens, example.label, example.tags, example.features, None, example.labels)

    def _tokens(self, text: str | list[str]) -> list[str]:
        tokens = self.tokenizer(text) if isinstance(text, str) else text
        if isinstance(tokens, str):
            raise TypeError(f"The tokenizer must return a list of tokens, not the string {tokens[:40]!r}.")
        return list(map(str, tokens))


class RawText:
    """A sample's tokens, label, tags and features as text, which views and metrics use."""

    __slots__ = ("features", "label", "tags", "tokens")
    _is_opaque = True  # checksums and copies skip it, since the ids say the same

    def __init__(self, example: Example) -> None:
        self.tokens, self.tags = example.text, example.tags
        self.label = example.label if example.labels is None else example.labels
        self.features = example.features

    def __repr__(self) -> str:
        return " ".join(self.tokens)


@dataclass(eq=False)
class Encoded:
    """One sample as arrays of ids."""

    inputs: dict[str, np.ndarray]  # `ids`, and whatever else the model takes
    target: np.ndarray  # the class, each token's tag, a number, or a 0 or 1 for each class
    written: RawText


@dataclass
class Encode:
    """The stage that looks up the ids of tokens and labels, and cuts a text at `max_length` tokens.

    A label that the model doesn't have is an error if `strict`, and otherwise one that it can't get right.
    """

    vocabulary: Words | Pieces = field(repr=False)
    classes: Sequence[Label] = field(repr=False)
    features: Sequence[str] = field(repr=False)
    max_length: int
    label_type: str
    pairs: bool = False
    strict: bool = False
    ngrams: Ngrams | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        self._targets = {str(label): number for number, label in enumerate(self.classes)}
        self._features = {name: number for number, name in enumerate(self.features)}
        self._repairs = self.label_type == "tags" and is_bio(self._targets)

    def __call__(self, example: Example) -> Encoded:
        if self.pairs:
            example = replace(example, text=_cut_pair(list(example.text), self.max_length))
        inputs = self.vocabulary.encode(example.text[: self.max_length], self.pairs)
        if self.ngrams:
            inputs |= self.ngrams.encode(example.text[: self.max_length])
        if self._features:
            features = example.features or {}
            known = [name for name in features if name in self._features]
            inputs["feature_ids"] = np.array([self._features[name] for name in known], np.int64)
            inputs["feature_values"] = np.array([features[name] for name in known], np.float32)
        if self.label_type != "tags":
            return Encoded(inputs, self._whole_target(example), RawText(example))
        tags = example.tags or ["O"] * len(example.text)
        if len(tags) != len(example.text):
            raise ValueError(f"There are {len(example.text)} tokens but {len(tags)} tags.")
        tags = repaired(tags) if self._repairs else tags
        targets = [self._target(tag) for tag in tags[: len(inputs["ids"])]]
        return Encoded(inputs, np.array(targets, np.int64), RawText(example))

    def _whole_target(self, example: Example) -> np.ndarray:
        if self.label_type == "number":
            return np.array(0 if example.label is None else float(example.label), np.float32)
        labels = [example.label] * (example.label is not None) if example.labels is None else example.labels
        if self.label_type == "multi_label":
            return np.isin(np.arange(len(self.classes)), list(map(self._target, labels))).astype(np.float32)
        if len(labels) > 1:
            raise ValueError(f"There are {len(labels)} labels, but the model gives a text one.")
        return np.array(self._target(next(iter(labels), None)))

    def _target(self, label: Any) -> int:
        label = (
            parse_label(label) if isinstance(label, float) else label
        )  # as in a split that was read as numbers
        if self.strict and str(label) not in self._targets:
            raise ValueError(f"The label {label!r} is not among the model's: {listed(self.classes, 10)}.")
        return self._targets.get(str(label), NO_TARGET)


def _cut_pair(tokens: list[str], most: int) -> list[str]:
    """Cuts a pair to that length, the longer text first."""
    if SEPARATOR not in tokens:
        raise ValueError("The model takes a pair of texts, but this is one.")
    first, second = tokens[: (place := tokens.index(SEPARATOR))], tokens[place + 1 :]
    kept = min(len(first), max(most - 1 - len(second), (most - 1) // 2))
    return [*first[:kept], SEPARATOR, *second[: most - 1 - kept]]


@dataclass(eq=False)
class TextBatch:
    """A batch of encoded samples, padded to one length."""

    inputs: dict[str, Tensor]  # each padded with 0 on its second axis
    lengths: Tensor
    target: Tensor
    written: list[RawText]


def pad(samples: Sequence[Encoded]) -> TextBatch:
    """Collates encoded samples into a padded batch."""
    inputs = {name: padded([sample.inputs[name] for sample in samples], 0) for name in samples[0].inputs}
    targets = [sample.target for sample in samples]
    return TextBatch(
        inputs,
        torch.tensor([len(sample.inputs["ids"]) for sample in samples]),
        padded(targets, NO_TARGET) if targets[0].ndim else torch.from_numpy(np.stack(targets)),
        [sample.written for sample in samples],
    )


def padded(rows: list[np.ndarray], padding: int) -> Tensor:
    """Stacks rows of any length, at least one wide so that a batch of empty texts is no special case."""
    table = np.full((len(rows), max(1, *map(len, rows)), *rows[0].shape[1:]), padding, rows[0].dtype)
    for number, row in enumerate(rows):
        table[number, : len(row)] = row
    return torch.from_numpy(table)
