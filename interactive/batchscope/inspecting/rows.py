"""Which row of a rebuilt batch is which sample."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, TypeVar

from ..reading.reader import Reader
from ..reading.rereading import Rebuilt
from ..values.rows import row_order, rows_of

T = TypeVar("T")


class Rows:
    def __init__(self, reader: Reader, rebuilt: Rebuilt) -> None:
        self._samples, self._rows = rebuilt.samples, None
        self._order = list(range(len(self._samples)))
        if rebuilt.part is not None:
            with suppress(Exception):  # a container that can't be taken apart: the samples stand in
                self._rows = rows_of(rebuilt.part.data, self._samples)
        if self._rows and reader.collate is not None:
            self._order = row_order(self._rows, self._samples)

    def in_order(self, one_for_each_sample: Sequence[T]) -> list[T]:
        return [one_for_each_sample[place] for place in self._order]

    def forms(self, row: int) -> list[Any]:
        """The sample as the model got it, if the batch can be taken apart, and as collate did."""
        return [*([self._rows[row]] if self._rows else []), self._samples[self._order[row]]]
