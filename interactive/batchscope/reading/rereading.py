"""Reads samples again in order to look at them, and leaves the data set as it was."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from ..imprints import Imprint, snapshot
from ..nested import leaves
from .fingerprint import fingerprint
from .order import Request, Slot
from .reader import Part, Reader, ReadError, Reading, one_thread
from .sources import innermost


class Rereading(Reading):
    """A stage may change the data set's own copy of a sample, so that is put back afterwards."""

    def __init__(self, reader: Reader, request: Request) -> None:
        super().__init__(reader, request)
        self.imprint = Imprint()

    @contextmanager
    def harmlessly(self) -> Iterator[None]:
        try:
            with one_thread():
                yield
        finally:
            self.imprint.restore()

    def read(self, index: int) -> Any:
        self.imprint.add_data(list(_stored(*innermost(self.reader.dataset, index))))
        value = self.fetch(index)
        self.imprint.add_data(value)
        return value

    def fetch(self, index: int) -> Any:
        value = self.reader.dataset[index]
        for _, leaf in leaves(value):
            if isinstance(leaf, Image.Image):
                leaf.load()  # or a damaged file would seem to be the first transform's fault
        return value


@dataclass
class Rebuilt:
    """A part, with what went into it. Samples that can't be read are left out of it."""

    slots: list[Slot] = field(default_factory=list)
    samples: list[Any] = field(default_factory=list)  # as collate got them
    drawn: list[list[int]] = field(default_factory=list)  # by each sample
    unread: dict[Slot, ReadError] = field(default_factory=dict)
    part: Part | None = None
    batch_error: ReadError | None = None

    @property
    def error(self) -> ReadError | None:
        return next(iter(self.unread.values()), self.batch_error)


def rebuild(reader: Reader, request: Request, slots: Sequence[Slot]) -> Rebuilt:
    reading, rebuilt = Rereading(reader, request), Rebuilt()
    with reading.harmlessly():
        for slot in slots:
            earlier = len(reading.drawn)
            try:
                reading.of([slot], seeded=True)
            except ReadError as error:
                rebuilt.unread[slot] = error
            else:
                rebuilt.slots.append(slot)
                rebuilt.drawn.append(reading.drawn[earlier:])
        rebuilt.samples = [snapshot(sample) for sample in reading.samples]
        if reading.samples:
            try:
                data = reading.batch()
                rebuilt.part = Part(snapshot(data), reading.indices, reading.drawn, *fingerprint(data))
            except ReadError as error:
                rebuilt.batch_error = error
    return rebuilt


def _stored(dataset: Any, index: int) -> Iterator[Any]:
    """What the data set keeps for one sample, which its own `__getitem__` may change."""
    for column in getattr(dataset, "__dict__", {}).values():
        is_table = isinstance(column, list) or (isinstance(column, Tensor | np.ndarray) and column.ndim)
        if is_table and len(column) == len(dataset):
            yield column[index] if isinstance(column, list) else column[index : index + 1]
