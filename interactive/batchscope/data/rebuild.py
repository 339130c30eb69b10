"""Reads a step's samples again for inspection, and leaves the dataset as it was."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import product
from pathlib import PurePath
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset

from ..utils.errors import try_user_code
from ..utils.pytree import leaves
from ..utils.reachable import LONGEST_LIST, is_users
from ..utils.snapshot import Snapshot, snapshot
from .checksum import checksum_and_shapes
from .reader import BatchBuilder, MicroBatch, Reader, ReadError, one_thread
from .sampler import BatchSpec, Slot
from .sources import innermost

_MOST_WRAPPERS = 3


class RestoringBatchBuilder(BatchBuilder):
    """A batch builder that undoes what its stages change in place in the dataset's own samples."""

    def __init__(self, reader: Reader, spec: BatchSpec) -> None:
        super().__init__(reader, spec)
        self.saved = Snapshot()
        self.originals: dict[int, Any] | None = None  # if set, it gets a copy of each sample as it is read

    @contextmanager
    def restoring(self) -> Iterator[None]:
        """Runs the block on one thread, and then restores every sample that was read in it."""
        try:
            with one_thread():
                yield
        finally:
            self.saved.restore()

    def read(self, index: int) -> Any:
        self.saved.add_data(list(_stored(self.reader.dataset, index)))
        value = self.fetch(index)
        self.saved.add_data(value)
        if self.originals is not None:
            self.originals[index] = snapshot(value)
        return value

    def fetch(self, index: int) -> Any:
        """Gets a sample from the dataset, with its PIL images decoded."""
        if index in self.reader.lethal:
            raise RuntimeError("It has crashed or hung a process, so it is not read in this one.")
        value = self.reader.item(self.spec, index)
        for _, leaf in leaves(value):
            if isinstance(leaf, Image.Image):
                leaf.load()  # or a damaged file would seem to be the first transform's fault
        return value


@dataclass
class RebuiltBatch:
    """A rebuilt micro-batch, with the samples that went into it. Unreadable samples are left out."""

    slots: list[Slot] = field(default_factory=list)
    samples: list[Any] = field(default_factory=list)  # as collate got them
    originals: dict[int, Any] = field(default_factory=dict)  # as they were read, by index, if asked for
    drawn: list[list[int]] = field(default_factory=list)  # the other samples that each one drew
    read_errors: dict[Slot, ReadError] = field(default_factory=dict)
    part: MicroBatch | None = None
    batch_error: ReadError | None = None

    @property
    def error(self) -> ReadError | None:
        return next(iter(self.read_errors.values()), self.batch_error)


def rebuild(
    reader: Reader, spec: BatchSpec, slots: Sequence[Slot], with_originals: bool = False
) -> RebuiltBatch:
    """Builds the micro-batch of those slots again, and collects errors in place of raising them."""
    builder, rebuilt = RestoringBatchBuilder(reader, spec), RebuiltBatch()
    builder.originals = rebuilt.originals if with_originals else None
    with builder.restoring():
        for slot in slots:
            earlier = len(builder.drawn)
            try:
                builder.add_samples([slot])
            except ReadError as error:
                rebuilt.read_errors[slot] = error
            else:
                rebuilt.slots.append(slot)
                rebuilt.drawn.append(builder.drawn[earlier:])
        rebuilt.samples = [snapshot(sample) for sample in builder.samples]
        if builder.samples:
            try:
                data = builder.batch()
                rebuilt.part = MicroBatch(
                    snapshot(data), builder.indices, builder.drawn, *checksum_and_shapes(data)
                )
            except ReadError as error:
                rebuilt.batch_error = error
    return rebuilt


def _stored(dataset: Any, index: int, depth: int = 0) -> Iterator[Any]:
    """Yields what the dataset keeps for one sample, which its own `__getitem__` may change."""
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
            with try_user_code():  # it may have no length, or no such sample
                yield from _stored(holder, key, depth + 1)


def _is_column(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, Tensor | np.ndarray) and value.ndim > 0)


def _is_a_dataset(value: Any) -> bool:
    return isinstance(value, Dataset) or (
        is_users(type(value).__module__) and hasattr(type(value), "__getitem__")
    )
