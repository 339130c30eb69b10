"""Decides which samples make each step's batch, as a function of the seed."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import chain, islice, pairwise
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from .rng import derive_seed, preserve_rng, seed_globals

_POOL = 8  # batches; with more, a batch's samples are too alike
DELETED = -(2**62)  # in place of the index of a sample that has been deleted
Slot = tuple[int, int]  # a sample's place in the epoch's order, and its index in the dataset
Relabel = tuple[int | None, int]  # a position, if the sample has several labels, and the class


def indices_of(slots: Iterable[Slot]) -> list[int]:
    return list(map(itemgetter(1), slots))


@dataclass(slots=True)
class BatchSpec:
    """All that a reader needs to make one step's batch, in any process. Each part is a micro-batch."""

    step: int
    epoch: int
    parts: list[list[Slot]]
    skipped: frozenset[int] = frozenset()
    draw_replacements: Mapping[int, int] = field(default_factory=dict)  # for drawn samples, in a diagnosis
    owners: tuple[int, ...] = ()  # each part's rank, if there are several
    labels: Mapping[int, Relabel] = field(default_factory=dict)  # corrections, by the sample's index

    @property
    def indices(self) -> list[int]:
        return indices_of(chain(*self.parts))

    def for_rank(self, rank: int) -> "BatchSpec":
        """The spec with only that rank's micro-batches."""
        if not self.owners:
            return self
        parts = [part for part, owner in zip(self.parts, self.owners, strict=True) if owner == rank]
        return replace(self, parts=parts, owners=())


class StepSampler:
    """The dataset's indices for each epoch: shuffled, or from a sampler drawn under the seed.

    Args:
        size: The length of the dataset with which the run began.
        gone: The indices there, in order, of samples that have since been deleted. Their places stay empty.
        lengths: Each sample's length. With them, a shuffled batch holds samples of about one length.
    """

    def __init__(
        self,
        size: int,
        batch_size: int,
        seed: int,
        sampler: Iterable[int] | None = None,
        gone: tuple[int, ...] = (),
        lengths: Sequence[int] | None = None,
    ) -> None:
        self.size, self.batch_size, self.seed, self.torch_sampler, self.gone = (
            size,
            batch_size,
            seed,
            sampler,
            gone,
        )
        self._lengths = lengths
        self._latest: tuple[int, NDArray[np.int64]] | None = None
        if sampler is None:
            self.epoch_size = size
        else:
            self.epoch_size = len(sampler) if isinstance(sampler, Sized) else len(self._draw(0))
        if not self.epoch_size:
            raise ValueError(f"The {'dataset' if sampler is None else 'sampler'} holds no samples.")
        self.steps_per_epoch = math.ceil(self.epoch_size / batch_size)

    def of_epoch(self, epoch: int) -> NDArray[np.int64]:
        """The dataset's indices in that epoch's order."""
        if self._latest is None or self._latest[0] != epoch:
            indices = self._draw(epoch)
            if len(indices) != self.epoch_size:
                raise ValueError(
                    f"The sampler gave {len(indices)} samples in epoch {epoch}, not {self.epoch_size}. "
                    "Every epoch must be equally long."
                )
            self._latest = epoch, indices
        return self._latest[1]

    def spec(
        self,
        step: int,
        micro_batch: int | None = None,
        skipped: frozenset[int] = frozenset(),
        least: int | None = None,
        ranks: int = 1,
    ) -> BatchSpec:
        """Cuts that step's batch into micro-batches, and shares them out among the ranks.

        A skipped sample leaves its batch short, so that no other sample moves. A micro-batch with fewer than
        `least` samples, or with none, borrows those that follow.
        """
        epoch, batch = divmod(step, self.steps_per_epoch)
        first, last = batch * self.batch_size, min((batch + 1) * self.batch_size, self.epoch_size)
        indices = self.of_epoch(epoch)
        slots = list(enumerate(indices[first:last].tolist(), first))
        if skipped or self.gone:
            slots = [slot for slot in slots if _is_there(slot[1], skipped)]
        width = micro_batch or self.batch_size
        if ranks == 1 and (least or 1) <= len(slots) <= width:
            return BatchSpec(step, epoch, [slots], skipped)
        cuts = [-(-rank * len(slots) // ranks) for rank in range(ranks + 1)]  # the first ranks get any spare
        owned = [
            (rank, slots[at : min(at + width, stop)])
            for rank, (start, stop) in enumerate(pairwise(cuts))
            for at in range(start, stop, width)
        ] or [(0, [])]
        if least:  # every rank then makes as many passes, as a layer that talks to the others needs
            counts = Counter(rank for rank, _ in owned)
            spare = (rank for rank in range(ranks) for _ in range(counts[rank], max(counts.values())))
            owned = sorted([*owned, *((rank, []) for rank in spare)], key=itemgetter(0))
        parts = [part for _, part in owned]
        if short := [part for part in parts if len(part) < (least or 1)]:
            places = chain(range(last, len(indices)), range(last))
            following = ((place, int(indices[place])) for place in places)
            spares = (slot for slot in following if _is_there(slot[1], skipped))
            for part in short:
                part += islice(spares, (least or 1) - len(part))
        if not parts[-1]:
            raise LookupError("Every sample of the epoch has been skipped.")
        owners = tuple(rank for rank, _ in owned) if ranks > 1 else ()
        return BatchSpec(step, epoch, parts, skipped, owners=owners)

    def pick(self, epoch: int, rng: np.random.Generator) -> int:
        """Picks a random index among those that training uses, or `DELETED`.

        It goes by the sampler, which may be what keeps validation samples out.
        """
        place = int(rng.integers(self.epoch_size))
        return int(
            self._indices_now(np.array(place)) if self.torch_sampler is None else self.of_epoch(epoch)[place]
        )

    def first_index_of(self, index: int) -> int:
        """A sample's index in the dataset with which the run began."""
        for gone in self.gone:
            index += gone <= index
        return index

    def _indices_now(self, first: NDArray[np.int64]) -> NDArray[np.int64]:
        """Maps indices of the original dataset to those of the current one."""
        if not self.gone:
            return first
        return np.where(np.isin(first, self.gone), DELETED, first - np.searchsorted(self.gone, first))

    def _bucketed(
        self, indices: NDArray[np.int64], lengths: NDArray[np.int64], rng: Any
    ) -> NDArray[np.int64]:
        """Groups samples of similar length into batches.

        They are sorted within pools of a few batches, which are then shuffled. The short last batch stays
        last.
        """
        whole = indices[: len(indices) // self.batch_size * self.batch_size]
        pools = np.arange(len(whole)) // (_POOL * self.batch_size)
        batches = whole[np.lexsort((lengths[whole.clip(0)], pools))].reshape(-1, self.batch_size)
        return np.concatenate([batches[rng.permutation(len(batches))].ravel(), indices[len(whole) :]])

    def _draw(self, epoch: int) -> NDArray[np.int64]:
        seed = derive_seed(self.seed, "order", epoch)
        if self.torch_sampler is None:
            # Unlike Generator's, RandomState's streams are the same in every NumPy.
            rng = np.random.RandomState(seed >> 32)
            indices = self._indices_now(rng.permutation(self.size))
            return indices if self._lengths is None else self._bucketed(indices, np.array(self._lengths), rng)
        if hasattr(self.torch_sampler, "set_epoch"):
            self.torch_sampler.set_epoch(epoch)
        with preserve_rng(), ExitStack() as restore:
            if isinstance(generator := getattr(self.torch_sampler, "generator", None), torch.Generator):
                restore.callback(generator.set_state, generator.get_state())
                generator.manual_seed(seed)
            seed_globals(seed)
            try:
                return np.fromiter(self.torch_sampler, np.int64)
            except (TypeError, ValueError) as error:
                raise TypeError("The sampler must give one index at a time, not batches.") from error


def _is_there(index: int, skipped: frozenset[int]) -> bool:
    return index != DELETED and index not in skipped


def sequential_specs(
    size: int, batch_size: int, skipped: frozenset[int] = frozenset()
) -> Iterator[BatchSpec]:
    """Yields batches that hold every sample once, in the dataset's own order."""
    specs = (sequential_spec(step, size, batch_size, skipped) for step in range(math.ceil(size / batch_size)))
    return (spec for spec in specs if spec.parts[0])


def sequential_spec(
    step: int, size: int, batch_size: int, skipped: frozenset[int] = frozenset()
) -> BatchSpec:
    indices = range(size)[step * batch_size :][:batch_size]
    return BatchSpec(step, 0, [[(index, index) for index in indices if index not in skipped]], skipped)
