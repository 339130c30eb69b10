"""How far a run has come, and how fast it goes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ..store.history import History
from ..store.journal import Journal
from ..store.pace import STARVED, pace_before
from ..utils.resources import usable_cores

# The series in which a watched loop records where each of its epochs begins.
EPOCH, EPOCH_LENGTH, TOTAL_STEPS = " epoch", " epoch length", " steps"
# The series that has, at each evaluation, the step of the best checkpoint so far, or 0.
BEST = " best"

_LEAST_STEPS = 20  # before which the wait is mostly for workers to start


@dataclass(frozen=True, kw_only=True)
class Progress:
    """A run's step, epoch, learning rate and speed at one moment."""

    state: str
    step: int
    steps: int
    steps_per_epoch: int
    is_open_ended: bool = False  # a watched loop of unknown length, whose `steps` end with the current epoch
    has_no_end: bool = False  # not even that epoch's length is known
    counted_epoch: int | None = None
    evaluating: bool = False
    evaluated: tuple[int, int] | None = None  # the evaluation's batches: those done, and all or else 0
    is_pausing: bool = False
    doing: str = ""  # while it is running, but not training
    lr: float | None = None
    hardware: str = ""
    memory: int | None = None  # bytes: on the GPU if there is one, and otherwise the process's
    samples_per_second: float | None = None
    waiting_share: float | None = None
    seconds_left: float | None = None
    advice: str = ""  # what would help, if the steps wait for data

    def with_advice(self, workers: int | None, setting: str) -> "Progress":
        """Says what would help if the steps wait for data.

        Args:
            workers: The processes that read now, or `None` if more can't be had.
            setting: A sentence that tells how to get `{workers}` of them.
        """
        if (
            (share := self.waiting_share or 0) <= STARVED
            or self.step < _LEAST_STEPS
            or self.state in ("finished", "faulted")
        ):
            return self
        spare = usable_cores() - 1
        if workers is None or workers >= spare:
            help_ = "run.reader().profile() names the slowest stage, which could be cached or made quicker."
        else:
            # Without workers, reading takes `share` of a step. With them, all of it.
            needed = math.ceil(max(workers, share) / max(1 - share, 0.01))
            help_ = setting.format(workers=min(max(needed, workers + 1), spare))
        return replace(self, advice=f"The steps wait for data. {help_}")

    @property
    def epoch(self) -> int:
        """The epoch of the newest step, counted from 1."""
        return self.counted_epoch or max(math.ceil(self.step / self.steps_per_epoch), 1)

    @property
    def epochs(self) -> int:
        return max(math.ceil(self.steps / self.steps_per_epoch), self.epoch)

    @property
    def step_text(self) -> str:
        return f"step {self.step:,}" + ("" if self.is_open_ended else f" of {self.steps:,}")

    @property
    def evaluation_text(self) -> str:
        if self.evaluated is None:
            return ""
        done, batches = self.evaluated
        if not (done or batches):
            return "evaluating"
        return f"evaluating batch {done + 1:,}" + (f" of {batches:,}" if batches else "")

    @property
    def epoch_text(self) -> str:
        return f"epoch {self.epoch:,}" + ("" if self.is_open_ended else f" of {self.epochs:,}")


def progress_of(journal: Journal, settings: Mapping[str, Any], state: str, step: int) -> Progress:
    history, batch_size = journal.history, settings["batch_size"] or 1
    if settings.get("watched"):
        progress = _of_a_watched_loop(history, state, step)
    else:
        steps_per_epoch = math.ceil(settings["samples per epoch"] / batch_size)
        batch_size = settings["samples per epoch"] / steps_per_epoch
        progress = Progress(
            state=state, step=step, steps=journal.overrides.total_steps, steps_per_epoch=steps_per_epoch
        )
    progress = replace(progress, lr=history.latest_value("lr"), hardware=journal.hardware)
    if (pace := pace_before(step, history)) is None:
        return progress
    steps_left = 0 if progress.is_open_ended else max(progress.steps - step, 0)
    return replace(
        progress,
        samples_per_second=batch_size / pace.step_seconds,
        waiting_share=pace.waiting_share,
        seconds_left=steps_left * (pace.step_seconds + pace.eval_seconds),
    )


def course_of(journal: Journal, progress: Progress) -> dict[str, Any]:
    """Returns the fields of a `TrainingRecord` that say how far the run has come."""
    return {
        "history": journal.history,
        "steps": progress.step,
        "planned_steps": None if progress.is_open_ended else progress.steps,
        "steps_per_epoch": progress.steps_per_epoch,
    }


def _of_a_watched_loop(history: History, state: str, step: int) -> Progress:
    first, epoch = map(int, history.latest(EPOCH) or (0, 0))
    length, steps = (int(history.latest_value(name) or 0) for name in (EPOCH_LENGTH, TOTAL_STEPS))
    is_over = state == "finished"
    return Progress(
        state=state,
        step=step,
        steps=step if is_over else max(steps or first + length, step + (not length), 1),
        steps_per_epoch=length or (max(first // epoch, 1) if epoch else step + 1),
        is_open_ended=not (steps or is_over),
        has_no_end=not (steps or is_over or length),
        counted_epoch=epoch + 1,
    )
