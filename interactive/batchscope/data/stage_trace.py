"""Traces a sample through the transforms, and records each stage's input, output and time."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ..utils.snapshot import snapshot
from .checksum import checksum_and_shapes
from .compose_proxy import proxy_transforms
from .reader import READ, Reader, ReadError
from .rebuild import RestoringBatchBuilder
from .sampler import BatchSpec, Slot
from .stages import Context, Stage, name_of

Call = Callable[[], Any]
Caller = Callable[[Call], Any]


@dataclass(eq=False)
class StageRecord:
    """The record of one stage's work on one sample, or on a batch."""

    name: str
    within: tuple[str, ...]  # the stages of which it is a part
    before: Any
    after: Any = None
    seconds: float = 0.0
    error: Exception | None = None
    drawn_indices: list[int] = field(default_factory=list)
    on_batch: bool = False
    works_in_place: bool = False
    function: Any = None
    call: int = 0  # the number of the stage's call within its trace
    is_remainder: bool = False  # the stage has an earlier record, from before its inner transforms

    def __repr__(self) -> str:
        return f"<Stage: {self.title}>"

    @property
    def title(self) -> str:
        return " › ".join((*self.within, self.name))


@dataclass
class _RunningStage:
    """A stage that is running.

    `record` covers the stage's own work, before its first inner transform or after its last.
    """

    record: StageRecord
    since: float
    has_parts: bool = False


class StageTracer(RestoringBatchBuilder):
    """A batch builder that records every stage, also those inside a `Compose`.

    Args:
        copies: Whether records keep copies of their values. Without, they have only their times.
        callers: By the number of a stage's call, what is to make that call, such as a debugger.
    """

    def __init__(
        self, reader: Reader, spec: BatchSpec, copies: bool = True, callers: dict[int, Caller] | None = None
    ) -> None:
        super().__init__(reader, spec)
        self.records: list[StageRecord] = []
        self._copy = snapshot if copies else lambda _: None
        self._callers = callers or {}
        self._running: list[_RunningStage] = []
        self._calls = 0
        self._is_tracing = self._on_batch = False

    def trace_sample(self, slot: Slot) -> list[StageRecord]:
        """Traces one sample from the dataset through its transforms."""
        return self.trace_repeatedly(slot, 1)[0]

    def trace_repeatedly(self, slot: Slot, times: int) -> list[list[StageRecord]]:
        """Traces a sample several times with nothing restored in between, as from one epoch to the next."""
        traces = []
        with self.restoring():
            for _ in range(times):
                self.records = []
                with self._tracing():
                    self.add_samples([slot])
                traces.append(self.records)
        return traces

    def trace_batch(self, slots: Sequence[Slot]) -> list[StageRecord]:
        """Traces collate and the batch transforms, on those samples that can be read."""
        with self.restoring():
            for slot in slots:
                with suppress(ReadError):
                    self.add_samples([slot])
            self._on_batch = True
            if self.samples:
                with self._tracing():
                    self.batch()
        return self.records

    def fetch(self, index: int) -> Any:
        return self._record_call(READ, self.reader.dataset, None, partial(super().fetch, index))

    def apply(self, stage: Stage, value: Any, context: Context) -> Any:
        return self._record_call(stage.name, stage.function, value, partial(stage, value, context))

    def draw(self, context: Context) -> Any:
        was_tracing, self._is_tracing, earlier = self._is_tracing, False, len(self.drawn)
        try:
            return super().draw(context)
        finally:
            self._is_tracing = was_tracing
            if was_tracing:
                self._running[-1].record.drawn_indices += self.drawn[earlier:]

    @contextmanager
    def _tracing(self) -> Iterator[None]:
        _ = self.reader.own_generators  # must be found before the proxies hide them
        self._is_tracing = True
        with proxy_transforms(self.reader.transform_locations, self._on_transform_call), suppress(ReadError):
            yield

    def _on_transform_call(self, part: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        given = args[0] if len(args) == 1 else args or kwargs
        self.saved.add_data(given)
        return self._record_call(name_of(part), part, given, partial(part, *args, **kwargs))

    def _record_call(self, name: str, function: Any, given: Any, call: Call) -> Any:
        """Makes the call, and records it as a stage if tracing is on."""
        if not self._is_tracing:
            return call()
        now, before = time.perf_counter(), self._copy(given)
        if self._running:
            self._before_inner_call(self._running[-1], before, now)
        within = tuple(outer.record.name for outer in self._running if outer.record.name != READ)
        record = StageRecord(
            name, within, before, on_batch=self._on_batch, function=function, call=self._calls
        )
        self._calls += 1
        self._running.append(stage := _RunningStage(record, time.perf_counter()))
        try:
            result = self._callers[record.call](call) if record.call in self._callers else call()
        except Exception as error:
            self._close(stage, None, error.__cause__ if isinstance(error, ReadError) else error)
            raise
        self._close(stage, result, None)
        stage.record.works_in_place = before is not None and not self._on_batch and _differ(before, given)
        return result

    def _before_inner_call(self, outer: _RunningStage, given: Any, now: float) -> None:
        """Records what a stage did before it called its first inner transform, if it did anything."""
        own = outer.record
        own.seconds += now - outer.since
        if not outer.has_parts and (own.name == READ or own.drawn_indices or _differ(own.before, given)):
            own.after = given
            self.records.append(own)
            outer.record = StageRecord(own.name, own.within, None, on_batch=own.on_batch, call=own.call)
            outer.record.is_remainder = True
        outer.has_parts = True

    def _close(self, stage: _RunningStage, result: Any, error: Any) -> None:
        """Finishes a stage's record, and keeps it unless its inner transforms' records tell it all."""
        record = self._running.pop().record
        record.seconds += time.perf_counter() - stage.since
        record.after = self._copy(result)
        if stage.has_parts:
            record.before = self.records[-1].after
        record.error = None if any(earlier.error is error for earlier in self.records) else error
        did_more = error is None and (record.drawn_indices or _differ(record.before, record.after))
        if not stage.has_parts or record.error or did_more:
            self.records.append(record)
        if self._running:
            self._running[-1].since = time.perf_counter()


def _differ(first: Any, second: Any) -> bool:
    is_alike = isinstance(first, type(second)) or isinstance(second, type(first))
    return not is_alike or checksum_and_shapes(first) != checksum_and_shapes(second)
