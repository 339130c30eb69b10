"""The steps that a GPU has been given, but whose numbers the host has not read yet."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from ..data.reader import MicroBatch
from ..optim.loss_accumulator import LR
from ..optim.train_step import StepOutput
from ..session.observer import StepRecord
from ..store.journal import StepDetails
from ..task.sample_losses import as_float32
from ..utils.transfers import HostCopy


@dataclass
class PendingStep:
    """A step's output, which may still be on the device, with the rest of its record."""

    output: StepOutput
    partial_record: StepRecord
    copy: HostCopy[StepOutput] | None = None

    @classmethod
    def of(
        cls, batch: list[MicroBatch], output: StepOutput, lr: float, wait_seconds: float, step_seconds: float
    ) -> "PendingStep":
        details = StepDetails([part.checksum for part in batch], [part.shapes for part in batch])
        sizes = [len(part.indices) for part in batch]
        return cls(output, StepRecord({LR: lr}, details, sizes, wait_seconds, step_seconds))

    def record(self) -> StepRecord:
        record, losses = self.partial_record, self.output.sample_losses
        record.numbers = {key: float(value) for key, value in self.output.numbers.items()} | record.numbers
        record.predictions = self.output.predictions
        if losses is not None:
            record.details.read_losses = partial(as_float32, losses)
            record.details.losses_are_from_graph = self.output.losses_are_from_graph
        return record

    def losses(self) -> dict[str, float]:
        """Returns the loss and its terms, by name."""
        numbers = self.output.numbers.items()
        return {name: float(value) for (kind, name), value in numbers if kind in ("loss", "term")}


class PendingSteps(list[PendingStep]):
    """The queue of pending steps, oldest first."""

    def finished(self, wait: bool) -> Iterator[PendingStep]:
        """Takes out those whose numbers have arrived. If the caller raises, the later ones are dropped."""
        steps = self.copy()
        self.clear()
        for step in steps:
            if step.copy is None and not getattr(step.output.is_finite, "is_cpu", True):
                step.copy = HostCopy(step.output)
        if wait and steps and steps[-1].copy:
            started = time.perf_counter()
            steps[-1].copy.wait()
            steps[-1].partial_record.step_seconds += time.perf_counter() - started
        for place, step in enumerate(steps):
            if step.copy is not None:
                if not step.copy.is_ready:
                    self.extend(steps[place:])
                    return
                step.output = step.copy.wait()
            yield step
