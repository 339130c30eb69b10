"""Finds out whether a resumed run's data, labels or loss differ from those that it has trained with."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..diagnosis.trial import Deadline, Trial
from ..optim.loss_accumulator import LOSS, LossAccumulator
from ..replay.replay import Replay
from ..store.events import FaultEvent, StateEvent, TaskEvent
from ..utils.errors import try_user_code
from ..utils.fault import Fault
from ..utils.messages import listed
from .state import TrainingState
from .task_checksums import task_checksums

_REPLAY_SECONDS = 1.0
_TOLERANCE, _FP32_TOLERANCE = 0.02, 1e-4  # of a loss: on any hardware, and on a CPU in fp32 both times


@dataclass(frozen=True)
class _RecomputedLoss:
    """The loss of a step that follows a checkpoint, as it was recorded and as it is computed now."""

    step: int
    then: float
    now: float
    is_same_batch: bool
    is_random: bool  # as with dropout, whose masks differ between devices
    tolerance: float

    @property
    def differs(self) -> bool:
        return not math.isclose(self.then, self.now, rel_tol=self.tolerance)

    def __str__(self) -> str:
        return f"step {self.step:,} had a loss of {self.then:.4g}, and now has {self.now:.4g}"


def changes_since_training(state: TrainingState) -> Fault | None:
    """Returns a warning that names what differs, if anything does."""
    before, now = state.journal.latest(TaskEvent), task_checksums(state.task, state.step)
    batches = loss = None
    # With `processes=`, the kernel is not to run the user's code unasked.
    if not state.config.processes and (state.config.preflight or before not in (None, now)):
        steps = range(_first_comparable_step(state, before), state.step)
        batches = _other_batches(state.replay(), steps)
        if not before or before.loss != now.loss or (batches and before.platform != now.platform):
            loss = _recomputed_loss(state, steps)
    of_data = _notes_on_data(state.journal.of_kind(TaskEvent), now, batches, loss)
    of_loss = _notes_on_loss(before, now, loss)
    if not (kinds := ["other data"] * bool(of_data) + ["another loss"] * bool(of_loss)):
        return None
    return Fault(
        kind="changed",
        severity="warning",
        headline=f"the run is resumed with {' and '.join(kinds)}",
        step=state.step,
        notes=(*of_data, *of_loss),
        help=("if that is meant, as after fixing a label, carry on; otherwise start a run in a new folder",),
    )


def _notes_on_data(
    earlier: Sequence[TaskEvent], now: TaskEvent, batches: str | None, loss: _RecomputedLoss | None
) -> list[str]:
    # Another platform rounds differently, so there other floats count only if they give another loss.
    is_same_platform = bool(earlier) and earlier[-1].platform == now.platform
    # It may also draw other dropout masks, so a random loss proves nothing.
    is_proven = loss is not None and loss.differs and not (loss.is_same_batch or loss.is_random)
    floats_count = is_same_platform or is_proven
    new = now.columns | now.float_columns if floats_count else now.columns
    # A column that training fills is as it was at first again, in a new process.
    olds = [each.columns | each.float_columns for each in (*earlier[:1], *earlier[-1:])]
    changed = [name for name in new if olds and all(old.get(name, new[name]) != new[name] for old in olds)]
    if "len(train)" in changed:  # blamed files have been deleted, or the resume would have been refused
        changed = [name for name in changed if not name.startswith(("train", "len(train)"))]
    public = list(dict.fromkeys(name.partition("._")[0] for name in changed))
    notes = [f"these hold other values: {listed(public, 8)}"] if changed else []
    return [*notes, batches] if batches and (floats_count or changed) else notes


def _notes_on_loss(before: TaskEvent | None, now: TaskEvent, loss: _RecomputedLoss | None) -> list[str]:
    if before and before.loss == now.loss:
        return []
    is_edited = before is not None and before.python == now.python  # format 1 has no checksums
    if loss and loss.is_same_batch:  # edited code may compute the same, so this decides
        return [str(loss)] if loss.differs and (is_edited or not loss.is_random) else []
    return ["the code of the loss, or a value that it uses, is not what it was"] if is_edited else []


def _first_comparable_step(state: TrainingState, before: TaskEvent | None) -> int:
    """Returns the step from which the run has trained with one task, which a fault may have had fixed."""
    faults = (event.fault for event in state.journal.of_kind(FaultEvent))
    steps = [fault.step or 0 for fault in faults if fault.severity == "error" or fault.kind == "changed"]
    return max([before.step if before else 0, *(step for step in steps if step < state.step)])


def _other_batches(replay: Replay, steps: range) -> str | None:
    """Rebuilds the last epoch's batches for a moment, newest first, and says which are not as recorded."""
    end, differing, checked = time.monotonic() + _REPLAY_SECONDS, [], 0
    for step in reversed(steps[-replay.steps_per_epoch() :]):
        if checked and time.monotonic() > end:
            break
        if (recorded := replay.recorded(step)) is not None:
            checked, checksums = checked + 1, _checksums(replay, step)
            # A transform that never repeats has had a warning of its own.
            if checksums != recorded.checksums and checksums == _checksums(replay, step):
                differing.append(step)
    if not differing:
        return None
    return (
        f"{len(differing):,} of the {checked:,} batches that were rebuilt are not those that trained, "
        f"such as run.batch({differing[0]}): a sample, a label or a transform has changed"
    )


def _trials(replay: Replay, step: int) -> list[Trial]:
    first = Trial(replay, replay.reader(), replay.spec(step), Deadline(math.inf))
    return [replace(first, part=part) for part in range(len(first.spec.parts))]


def _checksums(replay: Replay, step: int) -> list[int | None]:
    parts = (trial.read(trial.slots).part for trial in _trials(replay, step))
    return [part.checksum if part else None for part in parts]


def _recomputed_loss(state: TrainingState, steps: range) -> _RecomputedLoss | None:
    step = max(filter(steps.__contains__, state.checkpoints.steps()), default=None)
    if step is None or (saved := state.checkpoints.load(step)) is None:
        return None
    replay = replace(state.replay(), weights=lambda: saved["model"])
    recorded, then = replay.recorded(step), state.journal.history.at("loss", step)
    if recorded is None or then is None:
        return None
    hardware = {event.hardware for event in state.journal.of_kind(StateEvent)} | {str(state.hardware)}
    tolerance = _FP32_TOLERANCE if hardware == {"cpu, fp32"} else _TOLERANCE
    with try_user_code():  # a loss that raises is the first step's fault to report
        now = _loss_of(replay, step)
        is_random = _loss_of(replay, step, seed_offset=1) != now
        # Format 1 weighted each micro-batch by its samples, whatever its loss was a mean over.
        now = min(now, _loss_of(replay, step, by_samples=True), key=lambda each: abs(each - then))
        is_same_batch = _checksums(replay, step) == recorded.checksums
        return _RecomputedLoss(step, then, now, is_same_batch, is_random, tolerance)
    return None


def _loss_of(replay: Replay, step: int, seed_offset: int = 0, by_samples: bool = False) -> float:
    trials = _trials(replay, step)
    accumulator = LossAccumulator(sum(len(trial.slots) for trial in trials))
    with replay.computing():
        for trial in trials:
            losses = replay.losses(trial.read(trial.slots).part, trial.seed + seed_offset)  # type: ignore[arg-type]
            accumulator.add(losses, len(trial.slots), by_samples)
    accumulator.finish([])
    return float(accumulator.numbers[LOSS])
