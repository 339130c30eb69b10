"""What a watched loop does about a fault: it has it diagnosed, records it, and perhaps goes past it."""

import traceback
from collections.abc import Callable
from dataclasses import replace

from ..data.reader import ReadError
from ..data.sampler import BatchSpec
from ..diagnosis.incident import NonFiniteError
from ..diagnosis.records import Diagnosis
from ..diagnosis.wording import Action, Advice, Evidence
from ..optim.forward_state import ForwardState
from ..replay.replay import Replay
from ..session.arguments import most_skips
from ..session.session import Session
from ..store.events import FaultEvent
from ..task.cpu_backup import CpuBackup
from ..task.layers import Weights
from ..utils.fault import Fault, TrainingError
from .batch_source import BatchSource
from .capture.captured_loss import CapturedLoss
from .diagnose import diagnose_failed_gpu, diagnose_loop
from .open_steps import OpenSteps
from .step import WatchedStep

_LEAST_ROWS = 20  # that a source without a dataset counts as having


class LoopRecovery:
    """Turns a loop's errors into faults.

    Args:
        replay: Builds a replay, whose newest step has that batch if one is given.
        skips: Whether to go past a fault where the loop can.
    """

    def __init__(
        self,
        session: Session,
        source: BatchSource,
        steps: OpenSteps,
        loss: CapturedLoss,
        buffers: ForwardState,
        replay: Callable[[BatchSpec | None], Replay],
        next_step: Callable[[], int],
        skips: bool,
        most_skipped: int | None,
    ) -> None:
        self._session, self._source, self._steps, self._loss = session, source, steps, loss
        self._buffers, self._replay, self._next_step = buffers, replay, next_step
        self.skips, self._most_skipped = skips, most_skipped
        self._history = session.journal.history
        self._blameless = 0  # the faults that it has gone past without a sample to skip
        self._refusal: tuple[int, str, Diagnosis] | None = None  # a step and kind that it could not go past
        if skips and source.proxy:
            source.proxy.goes_past = self._goes_past_read
        if skips and source.function:
            source.function.goes_past = self._goes_past_call

    # Going on

    def goes_past_non_finite(self) -> bool:
        """Skips what has made the oldest open step's loss or gradient not finite, if the loop can go on."""
        if not (self.skips and self._steps):
            return False
        step = self._steps[0]
        diagnosis = self._diagnose(NonFiniteError({"loss": step.loss}), step)
        if diagnosis.has(Evidence.SUSPECTS_NOT_FINITE):
            diagnosis.samples, diagnosis.suspects = diagnosis.suspects, ()
        if diagnosis.has(Evidence.WEIGHTS_NOT_FINITE):
            return False
        diagnosis.add(Evidence.NOT_APPLIED())
        step.is_dropped = self._goes_past(diagnosis, "not_finite")
        return step.is_dropped

    def _goes_past_read(self, spec: BatchSpec, error: ReadError) -> bool:
        number, cause = self._next_step(), error.__cause__
        assert isinstance(cause, Exception)
        step = WatchedStep(number, None, 0, 0, spec=replace(spec, step=number), error=error)
        diagnosis = diagnose_loop(
            cause, number, step, lambda: self._replay(step.spec), self._loss, self._history
        )
        return bool(diagnosis.samples) and self._goes_past(diagnosis, "reader")

    def _goes_past_call(self, error: Exception) -> bool:
        diagnosis = diagnose_loop(error, self._next_step(), None, self._current, self._loss, self._history)
        return self._goes_past(diagnosis, "reader")

    def _goes_past(self, diagnosis: Diagnosis, kind: str) -> bool:
        source, samples, step = self._source, diagnosis.samples, self._next_step()
        size = source.settings["training samples"] or max(len(source.cache), _LEAST_ROWS)
        most, indices = self._most_skipped or most_skips(size), source.skipped(step)
        skipped = len(indices) + self._blameless
        is_known = bool(samples) and indices.issuperset(each.index for each in samples)
        if skipped + max(len(samples), 1) > most or (is_known and kind == "reader"):
            diagnosis.add(Evidence.TOO_MANY_SKIPS(skipped=skipped, most=most))
        elif not diagnosis.has(Evidence.OTHERS_ARE_WRONG_TOO):  # the loop would go on to learn from those
            if samples:
                source.skip(samples, step)
            self._blameless += not samples or source.is_cached
            diagnosis.severity, diagnosis.help = "warning", [Action.SKIPPED()]
            self._record(diagnosis.to_fault(offered=[Action.SKIPPED]))
            return True
        self._refusal = self._session.step, kind, diagnosis
        return False

    # Stopping

    def error_for(self, error: Exception) -> tuple[WatchedStep | None, Diagnosis]:
        """Diagnoses the error that has ended the loop, and returns the step that has failed if one has."""
        steps, number = self._steps, self._session.step
        if failed := self._source.failed_step(number, error):
            steps.appendleft(failed)
        step, kind = (
            steps[0] if steps else None,
            "not_finite" if isinstance(error, NonFiniteError) else "reader",
        )
        if self._refusal and self._refusal[:2] == (number, kind):
            return step, self._refusal[2]
        diagnosis = self._diagnose(error, step)
        is_after_the_batches = step is None or diagnosis.has(Evidence.NOT_ON_THE_WAY)
        if is_after_the_batches and _is_from_a_loader(error):
            diagnosis.add(Advice.CHECK_OTHER_LOADER())
        return step, diagnosis

    def error_on_gpu(
        self, error: Exception, backup: CpuBackup, weights: Weights
    ) -> tuple[WatchedStep, Diagnosis]:
        """Diagnoses a device-side assert. The steps before the one at fault stay, without their numbers."""
        suspects = list(self._steps)
        for step in suspects:
            step.drop_values()
        while len(self._steps) > 1:
            self._session.record_step(self._steps.popleft().record())
        self._loss.end(has_failed=True)
        diagnosis = diagnose_failed_gpu(error, suspects, self._current(), self._history, backup, weights)
        step = next((each for each in suspects if each.number == diagnosis.step), suspects[-1])
        self._session.rewind(step.number)
        return step, diagnosis

    def stop(self, step: WatchedStep | None, diagnosis: Diagnosis, saved_step: int | None) -> TrainingError:
        """Records the fault. Only a loop with a checkpoint can be run again without its culprits."""
        if diagnosis.samples and diagnosis.kind in ("reader", "not_finite") and not self.skips:
            diagnosis.add(Action.SKIP_ALWAYS())
        if saved_step is not None:
            diagnosis.add(Action.RUN_AGAIN(has_options=bool(diagnosis.help), step=saved_step))
        if step is not None:
            self._session.journal.record_step(step.number, {}, {}, step.details())
        offered = () if saved_step is None else (Action.SKIP, Action.SKIP_ALWAYS, Action.RUN_AGAIN)
        return TrainingError(self._record(diagnosis.to_fault(offered)))

    def _diagnose(self, error: Exception, step: WatchedStep | None) -> Diagnosis:
        if isinstance(error, NonFiniteError) and step:
            self._buffers.restore()
        self._loss.end(has_failed=True)
        return diagnose_loop(error, self._session.step, step, self._current, self._loss, self._history)

    def _current(self) -> Replay:
        return self._replay(None)

    def _record(self, fault: Fault) -> Fault:
        self._session.journal.add(FaultEvent(fault))
        return fault


def _is_from_a_loader(error: Exception) -> bool:
    modules = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_tb(error.__traceback__))
    return "torch.utils.data.dataloader" in modules
