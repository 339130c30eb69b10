"""Step sources, which say what samples make each step and which steps can be rebuilt."""

import math
from collections.abc import Callable
from dataclasses import replace

from ..data.sampler import BatchSpec, StepSampler
from ..store.events import FaultEvent
from ..store.journal import Journal, StepDetails
from ..store.pace import Pace, pace_before
from ..task.task import Task
from .skips import Decisions, Skips


class StepSource:
    """One epoch of a sampler's batches, for a task that has no run. Subclasses serve runs."""

    is_run = False

    def __init__(self, sampler: StepSampler) -> None:
        self.sampler = sampler

    @property
    def first(self) -> int:
        """The earliest step whose samples can be put into a batch with the newest step's."""
        return 0

    @property
    def count(self) -> int:
        return self.steps_per_epoch

    @property
    def steps_per_epoch(self) -> int:
        return self.sampler.steps_per_epoch

    @property
    def newest(self) -> int:
        """The step at which the run has failed, or else the last that it did."""
        return 0

    def spec(self, step: int) -> BatchSpec:
        return self.sampler.spec(step)

    def samples_per_pass(self, step: int) -> int:
        """Returns the most samples that go through the model together at that step."""
        return self.sampler.batch_size

    def skipped(self, step: float, split: str) -> frozenset[int]:
        return frozenset()

    def lethal(self, split: str) -> frozenset[int]:
        """Returns the samples that have killed a process, and so must not be read in this one."""
        return frozenset()

    def recorded(self, step: int) -> StepDetails | None:
        return None

    def mode_switches(self, step: int) -> list[str] | None:
        """Returns which layers were in eval mode at that step, where that can differ between steps."""
        return None

    def pace(self) -> Pace | None:
        return None

    def require_dataset(self) -> None:
        """Raises if the steps' samples come from no dataset that can be read from end to end."""


class _JournalSteps(StepSource):
    """The steps of a run. `journal` gives its journal, brought up to date."""

    is_run = True

    def __init__(self, sampler: StepSampler, journal: Callable[[], Journal]) -> None:
        super().__init__(sampler)
        self._journal = journal

    def recorded(self, step: int) -> StepDetails | None:
        details = self._journal().details(step)
        return details if details and details.checksums else None

    def pace(self) -> Pace | None:
        return pace_before(self.newest + 1, self._journal().history)


class SeededSteps(_JournalSteps):
    """The steps of a `Run`, which follow from its seed and from the changes and skips in its journal."""

    def __init__(self, sampler: StepSampler, journal: Callable[[], Journal], task: Task) -> None:
        super().__init__(sampler, journal)
        self._skips, self._decisions = Skips(task.train, task.val), Decisions(task)

    @property
    def count(self) -> int:
        return self._journal().overrides.total_steps

    @property
    def newest(self) -> int:
        journal = self._journal()
        return min(max(journal.steps_done - (journal.state != "faulted"), 0), self.count - 1)

    def spec(self, step: int) -> BatchSpec:
        at = self._journal().overrides.at
        most, least, ranks = at("micro_batch", step), at("least_batch", step), at("ranks", step)
        spec = self.sampler.spec(step, most, self.skipped(step, "train"), least, ranks or 1)
        labels = self._decisions.at(step, self._journal())[1]
        return replace(spec, labels=labels) if labels else spec

    def samples_per_pass(self, step: int) -> int:
        at = self._journal().overrides.at
        share = math.ceil(self.sampler.batch_size / (at("ranks", step) or 1))
        return min(at("micro_batch", step) or share, share)

    def skipped(self, step: float, split: str) -> frozenset[int]:
        skipped = self._skips.at(step, split, journal := self._journal())
        reviewed = self._decisions.at(step, journal)[0] if split == "train" else None
        return skipped | reviewed if reviewed else skipped

    def lethal(self, split: str) -> frozenset[int]:
        return frozenset(
            sample.index
            for event in self._journal().of_kind(FaultEvent)
            for sample in event.lethal
            if sample.split == split  # and the run has not trained on it since
            and (sample.index in self.skipped(math.inf, split) or self.newest <= (event.fault.step or 0))
        )


class RecordedSteps(_JournalSteps):
    """The steps of a watched loop. They follow from no seed, so its journal lists their samples.

    Args:
        current: The step that has begun, and is not in the journal yet.
    """

    def __init__(
        self,
        sampler: StepSampler,
        journal: Callable[[], Journal],
        current: BatchSpec | None = None,
        first: int = 0,
    ) -> None:
        super().__init__(sampler, journal)
        self._current, self._first = current, first

    @property
    def first(self) -> int:
        return self._first

    @property
    def steps_per_epoch(self) -> int:
        """All steps count as one epoch, in which other samples are found by counting back."""
        journal = self._journal()
        done = journal.steps_done
        return done + (self._current is not None or journal.details(done) is not None)

    @property
    def newest(self) -> int:
        return self.count - 1

    def mode_switches(self, step: int) -> list[str] | None:
        overrides = self._journal().overrides
        return overrides.at("modes", step)

    def spec(self, step: int) -> BatchSpec:
        if self._current is not None and step == self.newest:
            return self._current
        if (details := self._journal().details(step)) is None or details.samples is None:
            raise IndexError(f"Which samples made step {step:,} is not known, so it can't be rebuilt.")
        epoch, place, indices = details.samples
        return BatchSpec(step, epoch, [list(enumerate(indices, place))])
