"""Ends a watched loop's steps, and records them in its session."""

import math
import time
from dataclasses import dataclass

from torch import Tensor, nn

from ..diagnosis.incident import NonFiniteError
from ..optim.loss_accumulator import LOSS, LR
from ..session.session import Session
from ..task.layers import mode_switches
from ..utils.errors import is_device_error
from ..utils.heartbeat import Phase
from .batch_source import BatchSource
from .capture.captured_loss import CapturedLoss
from .ended_steps import EndedSteps
from .loop_observer import LoopObserver
from .open_steps import OpenSteps
from .optimizer_losses import OptimizerLosses
from .recovery import LoopRecovery
from .step import WatchedStep
from .update_guard import UpdateGuard


@dataclass
class StepRecorder:
    """Takes each step from open to ended to recorded, and raises at one that is not finite."""

    _session: Session
    _model: nn.Module
    _source: BatchSource
    _steps: OpenSteps
    _loss: CapturedLoss
    _observer: LoopObserver
    _optimizers: OptimizerLosses
    _guard: UpdateGuard
    _recovery: LoopRecovery

    def __post_init__(self) -> None:
        self.ended = EndedSteps(self._record)
        self.last_step: WatchedStep | None = None
        self._modes: tuple[bool, ...] = ()
        self._last_ended = 0.0

    @property
    def step_in_training(self) -> int:
        """The step whose update is the next."""
        return self._session.step + len(self.ended)

    def end(self, count: int) -> None:
        """Ends that many of the oldest open steps."""
        for _ in range(count):
            self.record_modes(step := self._steps[0])
            self._optimizers.end_step(step)
            if self._recovery.skips:
                self._go_past_its_loss(step)
            if self.last_step is None:
                self._source.stop_looking_at_layout()
            self.last_step = self._steps.popleft()
            self.ended.append(step)
            if step.has_device_values:
                if isinstance(loss := step.numbers.get(LOSS), Tensor):
                    self._guard.note(loss)
                if not self._steps:
                    self._session.enter(Phase.RESTING)  # a pass from here on is not the step's
            step.end(self._last_ended, self._guard.poison)
            self._observer.step_ended(step.number, step.numbers)
            # The next step's capture depends on this one's loss.
            self.record_ended(wait=self._loss.is_recording or self._recovery.skips)
            self._last_ended = time.perf_counter()

    def record_ended(self, wait: bool) -> None:
        if not self.ended.record(wait):
            self.reopen_ended()
            raise NonFiniteError({"loss": self._steps[0].loss})

    def reopen_ended(self) -> None:
        self._steps.extendleft(reversed(self.ended))
        self.ended.clear()

    def record_modes(self, step: WatchedStep) -> None:
        """Notes the layers' train and eval modes, at the first sign that the step's forward pass is over."""
        if not step.has_modes:
            step.has_modes = True
            if (modes := self._loss.modes()) != self._modes:
                self._modes = modes
                self._session.override(step.number, "modes", mode_switches(self._model, modes))

    def end_last(self, error: BaseException | None, leaves_unused: bool) -> BaseException | None:
        """Records what is left, and returns the loop's first failure, which a GPU may tell of only now.

        Args:
            leaves_unused: Whether a last batch that the loop has fetched only to stop is no step.
        """
        try:
            self.end(self._steps.trained_before(error) if error else self._trained_at_the_end(leaves_unused))
            self.record_ended(wait=True)
        except NonFiniteError as earlier:
            return earlier if error is None or isinstance(error, Exception) else error
        except RuntimeError as failure:
            if not is_device_error(failure):
                raise
            return error or failure
        return error

    def _trained_at_the_end(self, leaves_unused: bool) -> int:
        steps, history = self._steps, self._session.journal.history
        is_unused = steps and not (steps[-1].numbers or steps[-1].backward_passes)
        if leaves_unused and is_unused and (LOSS[1] in history or LR[1] in history):
            return min(steps.trained(), len(steps) - 1)
        return steps.trained()

    def _go_past_its_loss(self, step: WatchedStep) -> None:
        if not (step.is_dropped or math.isfinite(step.loss)) and self._recovery.goes_past_non_finite():
            self._guard.has_bad_gradient = self._guard.is_accumulating
        if step.is_dropped:
            step.drop_non_finite()

    def _record(self, step: WatchedStep) -> None:
        self._session.record_step(step.record(bool(self._optimizers.rivals)))
        self._loss.step_ended(step.number, step.numbers.get(LOSS), step.expected_losses)
