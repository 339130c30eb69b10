"""Reads samples again in order to look at them, and leaves the data set as it was."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import product
from pathlib import PurePath
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset

from ..imprints import Imprint, snapshot
from ..nested import leaves
from ..reachable import LONGEST_LIST, is_users
from .fingerprint import fingerprint
from .order import Request, Slot
from .reader import Part, Reader, ReadError, Reading, one_thread
from .sources import innermost

_MOST_WRAPPERS = 3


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
        self.imprint.add_data(list(_stored(self.reader.dataset, index)))
        value = self.fetch(index)
        self.imprint.add_data(value)
        return value

    def fetch(self, index: int) -> Any:
        if index in self.reader.lethal:
            raise RuntimeError("It has crashed or hung a process, so it is not read in this one.")
        value = self.reader.item(self.request, index)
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


def _stored(dataset: Any, index: int, depth: int = 0) -> Iterator[Any]:
    """What the data set keeps for one sample, which its own `__getitem__` may change."""
    dataset, index = innermost(dataset, index)
    held = list(getattr(dataset, "__dict__", {}).values())
    for group in (each for each in held[:] if isinstance(each, tuple | dict) and len(each) <= LONGEST_LIST):
        held += group.values() if isinstance(group, dict) else group
    columns = [each for each in held if _is_column(each) and len(each) == len(dataset)]
    entries = [each[index] if isinstance(each, list | tuple) else each[index : index + 1] for each in columns]
    yield from entries
    keys = [index, *(entry for entry in entries if isinstance(entry, str | int | PurePath))]
    for holder, key in product(held, keys):
        if isinstance(holder, dict):
            yield holder.get(key)
        elif depth < _MOST_WRAPPERS and isinstance(key, int) and _is_a_dataset(holder):
            with suppress(Exception):  # it may have no length, or no such sample
                yield from _stored(holder, key, depth + 1)


def _is_column(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, Tensor | np.ndarray) and value.ndim > 0)


def _is_a_dataset(value: Any) -> bool:
    return isinstance(value, Dataset) or (
        is_users(type(value).__module__) and hasattr(type(value), "__getitem__")
    )
