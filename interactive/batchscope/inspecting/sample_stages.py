"""The traced stages of one sample, from the dataset to the batch, for the reader debugger."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from ..data.checksum import checksum_and_shapes
from ..data.reader import Reader
from ..data.sampler import BatchSpec
from ..data.stage_trace import Call, StageRecord, StageTracer
from ..replay.replay import Replay
from ..values.boxes import find_boxes
from ..values.depiction import Depiction
from ..values.images import norm_of
from ..values.painter import Predict
from ..values.token_view import Predicted
from .pdb_hooks import step_into
from .rows import sample_order, try_rows_of
from .tokens import TokenPass

_PEERS = 12


class SampleStages:
    """The records of one sample's stages, followed by those of its micro-batch from collate on.

    `row` is its place in the whole batch. `batches` is a cache, by which the samples of one spec share the
    traces of their micro-batches.
    """

    def __init__(
        self, replay: Replay, reader: Reader, spec: BatchSpec, row: int, batches: dict[int, StageTracer]
    ) -> None:
        self._replay, self.reader, self._spec = replay, reader, spec
        places = [(part, slot) for part, slots in enumerate(spec.parts) for slot in slots]
        self._part, self._slot = places[row]
        self._batch: StageTracer | None = None
        with replay.reading():
            self._records = StageTracer(reader, spec).trace_sample(self._slot)
            self.collated_at = len(self._records)
            if replay.collates and not self._records[-1].error:
                if self._part not in batches:
                    batches[self._part] = StageTracer(reader, spec)
                    batches[self._part].trace_batch(spec.parts[self._part])
                self._batch = batches[self._part]
                self._records = self._records + self._batch.records

    @cached_property
    def records(self) -> list[StageRecord]:
        """The records, and a last one for each picture that `Task.targets` gives of the sample."""
        last, records = self._records[-1], list(map(_named, self._records))
        if self._batch is None or last.error:
            return records
        with self._replay.reading():
            shown = self._replay.task.targets(last.after, self._row)
        return records + [
            StageRecord(name, (), last.after, Depiction((picture,), tuple(text)), on_batch=True)
            for name, (picture, text) in shown.items()
        ]

    def first_where(self, condition: Callable[[Any], bool], first: int) -> int | None:
        """The first position from `first` on whose stage raised, or whose output meets the condition."""
        for position, record in list(enumerate(self._records))[first:]:
            if record.error or (not record.on_batch and condition(record.after)):
                return position
        return None

    def depict(self, position: int) -> tuple[Depiction, Depiction]:
        """Shows the sample before and after the stage at that position."""
        record, stages = self.records[position], [record.function for record in self.records]
        before = self._records[position - 1].after if position == self.collated_at else record.before
        return (
            self._depict(before, position > self.collated_at, stages[:position], position - 1),
            self._depict(record.after, record.on_batch, stages[: position + 1], position),
        )

    def is_original(self) -> bool | None:
        """Whether the micro-batch is the one that trained, or `None` if the step has no record."""
        recorded = self._replay.recorded(self._spec.step)
        if recorded is None:
            return None
        last = self._records[-1]
        return not last.error and [checksum_and_shapes(last.after)[0]] == recorded.checksums[self._part :][:1]

    def debug(self, position: int, debugger: Any) -> None:
        """Runs the stages again, and steps into the one at that position."""
        if position >= len(self._records):
            raise ValueError("This picture is not a stage of the reader, so there is nothing to step into.")
        record = self._records[position]

        def debugged(call: Call) -> None:
            step_into(debugger, call)
            raise _Done

        tracer = StageTracer(self.reader, self._spec, copies=False, callers={record.call: debugged})
        with self._replay.reading(), suppress(_Done):
            if record.on_batch:
                tracer.trace_batch(self._spec.parts[self._part])
            else:
                tracer.trace_sample(self._slot)

    def _depict(self, value: Any, is_batch: bool, stages: list[Any], position: int) -> Depiction:
        if value is None or isinstance(value, Depiction):
            return value or Depiction()
        predict: Predict = Predicted
        samples = self._records[self.collated_at].before if is_batch else ()
        rows = try_rows_of(value, samples) if is_batch else None
        if is_batch and position >= len(self._records) - 1:  # which is what the model gets
            predict = partial(
                TokenPass(self._replay, value, len(samples) if rows else 1).predict, self._row if rows else 0
            )
        value = rows[self._row] if rows else value
        is_normalised = is_batch or any(map(norm_of, stages))
        (boxes,) = find_boxes([value], self._replay.field_types)
        if boxes is not None and not boxes.is_certain:  # one sample's boxes often fit several formats
            name = self._records[min(position, self.collated_at - 1)].name
            peers = [record.after for trace in self._peers for record in trace if record.name == name]
            boxes = find_boxes([value, *peers], self._replay.field_types)[0]
        # The earlier forms tell what truncation has cut, and have the fields that a batch's row lacks.
        earlier = [record.after for record in self._records[: min(position, self.collated_at)][::-1]]
        is_shown_alone = self._replay.task.show is not None or (is_batch and not rows)
        return self._replay.depict(
            [value, *([] if is_shown_alone else earlier)], boxes, is_normalised, predict
        )

    @cached_property
    def _peers(self) -> list[list[StageRecord]]:
        """The stages of a few other samples, from all over the dataset."""
        size = len(self.reader.dataset)
        indices = [index for index in range(0, size, -(-size // _PEERS)) if index not in self.reader.lethal]
        with self._replay.reading():
            return [StageTracer(self.reader, self._spec).trace_sample((index, index)) for index in indices]

    @cached_property
    def _row(self) -> int:
        """The sample's row in the collated batch."""
        assert self._batch is not None
        collated = self._batch.records[0]
        rows = None if collated.error else try_rows_of(collated.after, collated.before)
        order = sample_order(self._replay, self.reader, rows, collated.before)
        return order.index(self._batch.slots.index(self._slot))


def _named(record: StageRecord) -> StageRecord:
    """Tells what a stage did after its inner transforms from what it did before them."""
    return replace(record, name=f"end of {record.name}") if record.is_remainder else record


class _Done(BaseException):
    """Ends the trace after the stage under the debugger, since the later stages are of no interest."""
