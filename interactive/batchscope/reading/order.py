"""Which samples make each step."""

import math
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from .seeds import derive, globals_kept, seed_globals

Slot = tuple[int, int]  # a sample's place in the epoch's order, and its index in the data set


@dataclass(frozen=True)
class Request:
    """All that a reader needs to make one step's batch, in any process."""

    step: int
    epoch: int
    parts: list[list[Slot]]
    skipped: frozenset[int] = frozenset()

    @property
    def indices(self) -> list[int]:
        return [index for part in self.parts for _, index in part]


class Order:
    """The data set's indices for each epoch: shuffled, or from a sampler drawn under the seed."""

    def __init__(self, size: int, batch_size: int, seed: int, sampler: Iterable[int] | None = None) -> None:
        self.size, self.batch_size, self.seed, self.sampler = size, batch_size, seed, sampler
        self._latest: tuple[int, NDArray[np.int64]] | None = None
        if sampler is None:
            self.epoch_size = size
        else:
            self.epoch_size = len(sampler) if isinstance(sampler, Sized) else len(self._draw(0))
        if not self.epoch_size:
            raise ValueError(f"The {'data set' if sampler is None else 'sampler'} holds no samples.")
        self.steps_per_epoch = math.ceil(self.epoch_size / batch_size)

    def of_epoch(self, epoch: int) -> NDArray[np.int64]:
        if self._latest is None or self._latest[0] != epoch:
            indices = self._draw(epoch)
            if len(indices) != self.epoch_size:
                raise ValueError(
                    f"The sampler gave {len(indices)} samples in epoch {epoch}, not {self.epoch_size}. "
                    "Every epoch must be equally long."
                )
            self._latest = epoch, indices
        return self._latest[1]

    def request(
        self, step: int, micro_batch: int | None = None, skipped: frozenset[int] = frozenset()
    ) -> Request:
        """A skipped sample leaves its batch short, so that no other sample moves."""
        epoch, batch = divmod(step, self.steps_per_epoch)
        first = batch * self.batch_size
        indices = self.of_epoch(epoch)[first : first + self.batch_size].tolist()
        slots = [slot for slot in enumerate(indices, first) if slot[1] not in skipped]
        width = micro_batch or self.batch_size
        return Request(step, epoch, [slots[at : at + width] for at in range(0, len(slots), width)], skipped)

    def pick(self, epoch: int, rng: np.random.Generator) -> int:
        """Any index that training uses. A sampler may be what keeps validation samples out."""
        place = int(rng.integers(self.epoch_size))
        return place if self.sampler is None else int(self.of_epoch(epoch)[place])

    def _draw(self, epoch: int) -> NDArray[np.int64]:
        seed = derive(self.seed, "order", epoch)
        if self.sampler is None:
            # Unlike Generator's, RandomState's streams are the same in every NumPy.
            return np.random.RandomState(seed >> 32).permutation(self.size)
        if hasattr(self.sampler, "set_epoch"):
            self.sampler.set_epoch(epoch)
        with globals_kept(), _seeded(getattr(self.sampler, "generator", None), seed):
            seed_globals(seed)
            try:
                return np.fromiter(self.sampler, np.int64)
            except (TypeError, ValueError) as error:
                raise TypeError("The sampler must give one index at a time, not batches.") from error


@contextmanager
def _seeded(generator: object, seed: int) -> Iterator[None]:
    if not isinstance(generator, torch.Generator):
        yield
        return
    state = generator.get_state()
    generator.manual_seed(seed)
    try:
        yield
    finally:
        generator.set_state(state)


def in_turn(size: int, batch_size: int) -> Iterator[Request]:
    """Every sample once, in the data set's own order."""
    return (in_turn_at(step, size, batch_size) for step in range(math.ceil(size / batch_size)))


def in_turn_at(step: int, size: int, batch_size: int) -> Request:
    return Request(step, 0, [[(index, index) for index in range(size)[step * batch_size :][:batch_size]]])
