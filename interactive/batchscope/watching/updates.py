"""The hooks on a watched loop's backward passes and optimizer steps."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from ..diagnosis.incident import NonFiniteError
from ..optim.forward_state import ForwardState
from ..optim.loss_accumulator import GRAD_NORM, LR
from ..session.session import Session
from ..utils.torch_private import is_in_backward, observe_backward
from .capture.captured_loss import CapturedLoss
from .epochs import Epochs
from .learning_rate import LearningRateScale
from .loop_checkpoints import LoopCheckpoints
from .loop_observer import LoopObserver
from .open_steps import OpenSteps
from .optimizer_hooks import optimizer_hooks
from .optimizer_losses import OptimizerLosses
from .recovery import LoopRecovery
from .step import WatchedStep
from .step_recorder import StepRecorder
from .update_guard import UpdateGuard

_MOST_BACKWARD_PASSES = 8  # of one step, whose samples' losses are read


@dataclass
class LoopUpdates:
    """Reads each loss as it goes backward, notes each update, and drops one that is not finite."""

    _session: Session
    _steps: OpenSteps
    _epochs: Epochs
    _loss: CapturedLoss
    _observer: LoopObserver
    _optimizers: OptimizerLosses
    _guard: UpdateGuard
    _recovery: LoopRecovery
    _recorder: StepRecorder
    _buffers: ForwardState
    _checkpoints: LoopCheckpoints | None
    _lr: LearningRateScale

    @contextmanager
    def attached(self, model: nn.Module) -> Iterator[None]:
        try:
            with (
                optimizer_hooks(model, self._before_update, self._after_update),
                observe_backward(self._before_backward),
            ):
                yield
        finally:
            self._guard.release_all()

    def step_begun(self) -> None:
        # A dropped update takes all of its batches' forward passes with it.
        if not (self._steps.ahead or (self._guard.is_accumulating and self._recovery.skips)):
            self._copy_buffers()

    def _copy_buffers(self) -> None:
        """Copies the buffers, but keeps those from before a step that a GPU has found not to be finite."""
        if (poison := self._guard.poison) is not None and self._buffers.holds_any:
            self._buffers.take(unless=poison.isnan())
        else:
            self._buffers.take()

    def _before_backward(self, roots: Sequence[Any]) -> None:
        # Reentrant checkpointing makes a backward pass of its own, from a layer's output.
        if not (self._steps and self._observer.is_the_loops_call) or is_in_backward():
            return
        self._guard.is_accumulating = True
        if self._checkpoints:
            self._checkpoints.before_backward()
        step, loss = self._steps.in_training(self._epochs.is_exhausted), roots[0]
        if len(step.backward_passes) < _MOST_BACKWARD_PASSES and getattr(loss, "ndim", None) == 0:
            step.read_loss(loss)
            self._optimizers.note_backward(loss)

    def _before_update(self, optimizer: Optimizer) -> None:
        self._recorder.end(self._steps.done_before_loss())
        step = self._steps[0] if self._steps else None
        is_known_to_be_bad = self._guard.has_bad_gradient
        self._guard.has_bad_gradient = self._guard.is_accumulating = False
        may_run_ahead = step is not None and not self._recovery.skips
        if (norm := self._guard.check(optimizer, may_run_ahead)) is None:
            self._recorder.record_ended(wait=True)  # it may be an earlier step that has failed
            self._drop_update(optimizer, step, is_known_to_be_bad)
            return
        self._lr.apply(optimizer, self._recorder.step_in_training)
        if isinstance(norm, float):  # the host has waited for the device, so these cost nothing now
            for earlier in self._recorder.ended:
                earlier.wait()
        if step is None:
            return
        self._recorder.record_modes(step)
        if step.batch_to_check is not None and self._loss.wants_check(step.number):
            with self._observer.looking_away():
                step.expected_losses, step.batch_to_check = self._loss.expected(step.batch_to_check), None
        lr = optimizer.param_groups[0].get("lr")
        lr = lr.detach().clone() if isinstance(lr, Tensor) else lr or 0
        step.put(LR, lr)
        step.put(("logged", "shard_grad_norm") if self._loss.is_sharded else GRAD_NORM, norm)
        if name := self._optimizers.note_update(optimizer, lr, norm):
            self._loss.note_update(name, len(self._optimizers.rivals))
        self._session.begin_update(optimizer)
        if self._steps.ahead:  # the next forward pass may come before the next fetch
            self._copy_buffers()

    def _drop_update(self, optimizer: Optimizer, step: WatchedStep | None, is_diagnosed: bool) -> None:
        """Takes away the gradients, so that the optimizer passes over every weight, or stops the loop."""
        if step is not None:
            self._recorder.record_modes(step)
        if not (is_diagnosed or (step and step.is_dropped) or self._recovery.goes_past_non_finite()):
            raise NonFiniteError({"loss": step.loss if step else 0.0})
        self._buffers.restore()
        self._optimizers.note_update(optimizer, 0.0, math.nan)
        for group in optimizer.param_groups:
            for weight in group["params"]:
                weight.grad = None
        if step is not None:
            step.is_dropped = True

    def _after_update(self, optimizer: Optimizer) -> None:
        self._lr.undo()
        self._guard.release(optimizer)
        if self._steps:
            self._session.end_update(optimizer)
