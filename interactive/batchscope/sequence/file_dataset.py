"""The base class of the datasets that keep a file's rows in memory."""

import copy
from collections import defaultdict
from collections.abc import Iterator
from hashlib import blake2b
from pathlib import Path
from typing import Any, Generic, TypeVar

from ..utils.messages import counted

T = TypeVar("T")
D = TypeVar("D", bound="FileDataset[Any]")


class FileDataset(Generic[T]):
    """A map-style dataset that knows the line that each sample came from."""

    _examples: list[T]
    _lines: list[int]
    _stamp: tuple[int, int] | None
    _left_out: frozenset[int] = frozenset()  # the lines of the other part of a split

    def __init__(self, file: Path | None) -> None:
        self._file = file
        self._read_file()

    def __len__(self) -> int:
        return len(self._examples)

    def __getitem__(self, index: int) -> T:
        return self._examples[index]

    def __iter__(self) -> Iterator[T]:
        return iter(self._examples)

    def source(self, index: int) -> str:
        """Returns a sample's file, and the line on which it starts."""
        return self._place(self._lines[index])

    def split(self: D, share: float = 0.2, *, seed: int = 0) -> tuple[D, D]:
        """Splits the samples into a training set, and a validation set with that share of each class.

        Samples of one text stay together, and every class keeps a sample for training.
        """
        groups: defaultdict[str, list[int]] = defaultdict(list)
        for index, example in enumerate(self):
            groups[" ".join(self._text_of(example).casefold().split())].append(index)
        strata, by_stratum = self._strata(), defaultdict(list)
        for text in sorted(
            groups, key=lambda each: blake2b(f"{seed}/{each}".encode(errors="replace")).digest()
        ):
            by_stratum[strata[groups[text][0]]].append(groups[text])
        chosen, owed = list[int](), 0.0  # what one class is short of, the next makes up for
        for _, members in sorted(by_stratum.items()):
            owed += share * sum(map(len, members))
            for group in members[1:]:
                if len(group) / 2 <= owed:
                    chosen += group
                    owed -= len(group)
            owed = min(owed, 1.0)
        if not (0 < share < 1 and chosen):
            raise ValueError(
                f"A `share` of {share!r} of {counted(len(self), 'sample')} leaves a split empty."
            )
        val = {self._lines[index] for index in chosen}
        return self._without(val), self._without(set(self._lines) - val)

    def reread(self) -> None:
        """Reads the file again if it has changed. A run calls this before it trains or is inspected."""
        if self._file is not None and self._file_stamp() not in (self._stamp, None):
            self._read_file()

    def _load(self) -> None:
        """Sets `_examples` and `_lines`, or else raises and leaves them as they were."""
        raise NotImplementedError

    def _text_of(self, example: T) -> str:
        return str(example)

    def _strata(self) -> list[str]:
        """Returns the class of each sample, by which `split` divides them."""
        return [""] * len(self)

    def _without(self: D, lines: set[int]) -> D:
        part = copy.copy(self)
        part._left_out = self._left_out | lines
        part._leave_out()
        return part

    def _leave_out(self) -> None:
        kept = [index for index, line in enumerate(self._lines) if line not in self._left_out]
        self._examples, self._lines = (
            [self._examples[index] for index in kept],
            [self._lines[index] for index in kept],
        )

    def _read_file(self) -> None:
        stamp = self._file_stamp()
        self._load()
        self._leave_out()
        self._stamp = stamp

    def _place(self, line: int) -> str:
        return f"sample {line}" if self._file is None else f"{self._file}:{line}"

    def _file_stamp(self) -> tuple[int, int] | None:
        """Returns the file's modification time and size, or `None` if there is no file."""
        status = self._file.stat() if self._file and self._file.exists() else None
        return (status.st_mtime_ns, status.st_size) if status else None
