"""Caches the newest batches of a loader whose samples can't be read again, such as a stream."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from typing import Any

from torch.utils.data import default_collate

from ..data.checksum import Shapes, checksum_and_shapes
from ..data.sampler import BatchSpec, StepSampler
from ..replay.step_source import RecordedSteps
from ..store.journal import Journal, StepDetails
from ..utils.errors import try_user_code
from ..utils.messages import counted
from ..utils.pytree import leaves
from ..utils.snapshot import snapshot
from ..values.rows import rows_of
from .batch_function import BatchFunction
from .batch_layout import Layout, arrays_of, as_laid_out, count_samples, layout_of, samples_first

_MOST_BATCHES, _MOST_BYTES = 64, 256 * 2**20
_MOST_REBUILT = 8


@dataclass
class _CachedBatch:
    """One step's batch, which is taken apart into rows only when it is looked at."""

    step: int
    first: int  # its first row's number among all that the loop has had
    count: int
    bytes: int
    batch: Any
    time_first: bool

    @cached_property
    def checksum(self) -> tuple[int, Shapes]:
        return checksum_and_shapes(self.batch)

    @cached_property
    def layout(self) -> Layout:
        return layout_of(self.batch, self.count, self.time_first)

    @cached_property
    def rows(self) -> list[Any] | None:
        """Its samples, or `None` unless they stack into the batch again."""
        with try_user_code():
            rows = rows_of(samples_first(self.batch, self.layout, self.count), [()] * self.count)
            if rows and checksum_and_shapes(as_laid_out(default_collate(rows), self.layout)) == self.checksum:
                return rows
        return None

    @cached_property
    def row_shapes(self) -> Any:
        return self.rows and [getattr(leaf, "shape", None) for _, leaf in leaves(self.rows[0])]


class _WholeBatch(tuple[Any]):
    """A batch that can't be taken apart, as a sample."""


@dataclass
class _WholeBatches:
    """Some cached batches, as a dataset with a batch for each sample."""

    _is_opaque = True

    batches: list[_CachedBatch]

    def __len__(self) -> int:
        return len(self.batches)

    def __getitem__(self, index: int) -> _WholeBatch:
        return _WholeBatch([snapshot(self.batches[index].batch)])

    def source(self, index: int) -> str:
        return f"the batch of step {self.batches[index].step:,}"


class BatchCache:
    """The newest batches, as a dataset of their rows.

    Args:
        time_first: Whether a batch has its samples on the second axis, if that is known.
        function: The source of the batches, if it can be called again for those that are gone.
    """

    _is_opaque = True

    def __init__(self, time_first: bool | None = None, function: BatchFunction | None = None) -> None:
        self.time_first, self._function = time_first, function
        self._batches: deque[_CachedBatch] = deque()
        self._rebuilt: deque[_CachedBatch] = deque(maxlen=_MOST_REBUILT)
        self._layout: Layout = []  # of the batch whose rows were read last
        self._bytes = self._rows = 0

    def add(self, step: int, batch: Any) -> tuple[int, Shapes]:
        """Caches a batch, and returns the number of its rows and the shapes of its arrays."""
        arrays = arrays_of(batch)
        self._batches.append(cached := self._numbered(step, snapshot(batch), arrays))
        self._bytes += cached.bytes
        while len(self._batches) > _MOST_BATCHES or (self._bytes > _MOST_BYTES and len(self._batches) > 1):
            self._bytes -= self._batches.popleft().bytes
        return cached.count, [tuple(array.shape) for array in arrays[:8]]

    def put_time_first(self) -> dict[int, int]:
        """Takes the second axis for that of the samples, and returns each step's new number of them."""
        self.time_first = True
        self._batches = deque(
            self._numbered(each.step, each.batch, arrays_of(each.batch)) for each in self._batches
        )
        return {each.step: each.count for each in self._batches}

    def _numbered(self, step: int, batch: Any, arrays: list[Any]) -> _CachedBatch:
        first, count = self._rows, count_samples(arrays, bool(self.time_first))
        self._rows += count
        return _CachedBatch(
            step, first, count, sum(each.nbytes for each in arrays), batch, bool(self.time_first)
        )

    @property
    def steps(self) -> int:
        return len(self._batches)

    @property
    def caveat(self) -> str:
        if not self._batches or self._function:
            return ""
        return (
            f"This loader's samples can't be read again, so the views look back "
            f"{counted(self.steps, 'step')}, to step {self._batches[0].step:,}, and not into its transforms."
        )

    @property
    def first_alike(self) -> int:
        """The step from which on all rows stack with the newest. Beside any other, a valid row would fail."""
        alike = takewhile(
            lambda cached: cached.row_shapes == self._batches[-1].row_shapes, reversed(self._batches)
        )
        return min(cached.step for cached in alike)

    def checksum(self, step: int) -> tuple[int, Shapes] | None:
        return cached.checksum if (cached := self._of_step(step)) else None

    def _of_step(self, step: int) -> _CachedBatch | None:
        return next((each for each in (*self._batches, *self._rebuilt) if each.step == step), None)

    def _call_again(self, step: int) -> _CachedBatch:
        """Gets an old batch from the function, provided that this gives the newest again too."""
        if self._function is None or not self._batches:
            raise IndexError(f"Step {step:,} is gone. {self.caveat}")
        try:
            newest = self._batches[-1]
            if checksum_and_shapes(self._function.batch_again(newest.step)) != newest.checksum:
                raise LookupError("it gives another each time, even under one seed")
        except LookupError as why:
            self._function = None
            raise IndexError(
                f"Step {step:,} is gone, since the function can't repeat a batch: {why}."
            ) from None
        batch = snapshot(self._function.batch_again(step))
        self._rebuilt.append(cached := self._numbered(step, batch, arrays_of(batch)))
        return cached

    def spec(self, step: int) -> BatchSpec:
        cached = self._of_step(step) or self._call_again(step)
        indices = range(cached.first, cached.first + (cached.count if cached.rows else 1))
        return BatchSpec(step, 0, [[(index, index) for index in indices]])

    def _whole_batches(self) -> _WholeBatches:
        """Returns what `bs.check` is to read. Rows may be time steps or nodes, and so can't be regrouped."""
        distinct = {each.checksum[0]: each for each in self._batches}
        return _WholeBatches(list(distinct.values()))

    def source(self, index: int) -> str:
        cached = self._batch_with(index)
        return (
            f"row {index - cached.first} of " if cached.rows else ""
        ) + f"the batch of step {cached.step:,}"

    def checksum_with(self, index: int) -> int:
        """Returns the checksum of the batch that has that row."""
        return self._batch_with(index).checksum[0]

    def collate(self, samples: list[Any]) -> Any:
        if isinstance(samples[0], _WholeBatch):
            return samples[0][0]
        return as_laid_out(default_collate(samples), self._layout)

    def __len__(self) -> int:
        return self._rows

    def __getitem__(self, index: int) -> Any:
        cached = self._batch_with(index)
        self._layout = cached.layout
        return (
            snapshot(cached.rows[index - cached.first])
            if cached.rows
            else _WholeBatch([snapshot(cached.batch)])
        )

    def _batch_with(self, index: int) -> _CachedBatch:
        for each in (*self._batches, *self._rebuilt):
            if each.first <= index < each.first + each.count:
                return each
        raise IndexError(f"That sample is gone. {self.caveat}")


class CachedSteps(RecordedSteps):
    """The steps of a watched loop that are still in its cache."""

    def __init__(
        self,
        sampler: StepSampler,
        journal: Callable[[], Journal],
        current: BatchSpec | None,
        cache: BatchCache,
    ) -> None:
        super().__init__(sampler, journal, current)
        self._cache = cache

    @property
    def first(self) -> int:
        return self._cache.first_alike

    def spec(self, step: int) -> BatchSpec:
        return self._cache.spec(step)

    def recorded(self, step: int) -> StepDetails | None:
        details = self._journal().details(step)
        if details is None or details.checksums:
            return details
        # The step took no checksum, which on a GPU would be a wait, so the copy of its batch stands in.
        cached = self._cache.checksum(step)
        return cached and replace(details, checksums=[cached[0]], shapes=[cached[1]])

    def require_dataset(self) -> None:
        why = self._cache.caveat or "The loop's batches come from a function."
        raise ValueError(f"There is no dataset to rank. {why}")
