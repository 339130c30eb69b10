"""Plain text, and the windows of tokens that a language model trains on."""

import math
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ...data.stages import Context
from ...utils.errors import DatasetError
from ...utils.messages import counted
from ...values.decoding import Decoder
from ..formats.rows import read_lines
from ..stages import NO_TARGET

_CHUNK = 2**16  # characters that are tokenized at once


def corpus(path: str | os.PathLike[str], *, encoding: str = "utf-8") -> "Corpus":
    """Reads a plain text file, for `language_model`."""
    file = Path(path).expanduser().absolute()
    text = "\n".join(read_lines(file, encoding))
    if not text.strip():
        raise DatasetError(f"{file} is empty.")
    return Corpus(text, file)


@dataclass(frozen=True, eq=False, repr=False)
class Corpus:
    """One long text, which begins at that line of its file."""

    text: str
    file: Path
    line: int = 1

    def __len__(self) -> int:
        return len(self.text)

    def __repr__(self) -> str:
        return f"<Corpus: {counted(len(self), 'character')} of {self.file.name}>"

    def split(self, share: float = 0.1) -> "tuple[Corpus, Corpus]":
        """Splits the text into a training part, and a validation part with that share from its end."""
        if not 0 < share < 1:
            raise ValueError(f"`share` must be between 0 and 1, not {share!r}.")
        cut = math.floor(len(self) * (1 - share))
        if min(cut, len(self) - cut) < 2:
            raise ValueError(f"A share of {share} of {counted(len(self), 'character')} leaves a part empty.")
        line = self.line + self.text.count("\n", 0, cut)
        return replace(self, text=self.text[:cut]), replace(self, text=self.text[cut:], line=line)

    def _chunks(self) -> Iterator[str]:
        """Yields the text in pieces that end with a line where they can, so that no word is cut."""
        start = 0
        while start < len(self):
            end = start + _CHUNK
            end = end if end >= len(self) else self.text.rfind("\n", start, end) + 1 or end
            yield self.text[start:end]
            start = end


class Windows:
    """A corpus as a dataset with a sample for every `length` tokens.

    Each has one token more, the last target. With `spare`, it has up to `length` more for a `RandomWindow`.
    """

    def __init__(
        self, text: Corpus, encode: Callable[[str], list[int]], decoder: Decoder, length: int, spare: bool
    ) -> None:
        self._ids = np.concatenate([np.array(encode(chunk), np.int32) for chunk in text._chunks()])
        if len(self._ids) < 2:
            raise DatasetError(f"{text.file} has too little text to predict anything from.")
        self._file, self._length, self._width = text.file, length, length * (1 + spare) + (not spare)
        self._count = math.ceil((len(self._ids) - 1) / length)
        breaks = np.zeros(self._ids.max() + 1, np.int32)
        for each in np.flatnonzero(np.bincount(self._ids)).tolist():
            breaks[each] = decoder.piece(each).count("\n")
        in_each = np.add.reduceat(breaks[self._ids], np.arange(self._count) * length)
        self._lines = text.line + np.cumsum(in_each) - in_each

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> dict[str, np.ndarray]:
        start = range(self._count)[index] * self._length
        ids = self._ids[start : start + self._width].astype(np.int64)
        return {"input_ids": ids, "labels": ids}

    def source(self, index: int) -> str:
        return f"{self._file}:{self._lines[index]}"


@dataclass
class RandomWindow:
    """The stage that takes `length` inputs from a random place, so that each epoch has other windows."""

    length: int

    def __call__(self, sample: dict[str, Any], context: Context) -> dict[str, Any]:
        start = int(context.rng.integers(max(len(sample["input_ids"]) - self.length, 1)))
        return {name: ids[start : start + self.length + 1] for name, ids in sample.items()}


@dataclass
class AddStartToken:
    """The stage that begins a window as a pretrained model's texts began. It adds no target."""

    token: int

    def __call__(self, sample: dict[str, Any]) -> dict[str, Any]:
        labels = np.append([NO_TARGET] * 2, sample["labels"][1:])
        return {"input_ids": np.append(self.token, sample["input_ids"]), "labels": labels}
