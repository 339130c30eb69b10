"""The training loop of a `Run`, and one step of it from top to bottom."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import torch

from ..data.reader import MicroBatch
from ..diagnosis.incident import NonFiniteError
from ..distributed.ddp_step import DDPStep
from ..distributed.process_group import DistributedGroup
from ..optim.cuda_settings import CudaSettings
from ..optim.torch_scheduler import Groups
from ..optim.train_step import StepOutput
from ..utils.allocator import keep_freed_memory
from ..utils.heartbeat import Phase
from .pending import PendingStep
from .state import TrainingState
from .validation import validate


class _Overflow(Exception):  # noqa: N818
    """A step's scaled gradients were not finite. Neither it nor any later step has been applied."""


class Trainer:
    """Trains, evaluates and saves. Whatever it raises, the model is as it was after the recorded steps."""

    def __init__(self, state: TrainingState, check_split: Callable[[int], None]) -> None:
        self._state, self._session, self._check_split = state, state.session, check_split
        self._ddp: DDPStep | None = None
        self._cuda = CudaSettings()
        self._wait_seconds = 0.0
        self.is_terminating = False  # an evaluation that is due can then wait for the resume

    def train(self) -> None:
        """Trains until the run is over or is paused."""
        state, hardware = self._state, self._state.hardware
        if isinstance(state.group, DistributedGroup) and (
            self._ddp is None or self._ddp.train_step is not state.train_step
        ):
            self._ddp = DDPStep(state.group, state.train_step)
        state.train_step.overflow_suspect = None
        keep_freed_memory()
        try:
            with hardware.preserve_rng(), torch.enable_grad(), self._cuda.applied(hardware):
                while self._advance():
                    pass
        finally:
            try:
                with suppress(_Overflow):
                    self._record_steps(wait=True)
            finally:
                state.loader.close()

    def _advance(self) -> bool:
        """Takes the next step, and tells whether training is to go on."""
        step = self._state.next_step
        try:
            self._between_steps(step)
            # A model that talks to the other ranks can't be split on one rank as it is among them.
            if self._ddp is None or self._ddp.has_collectives is False:
                self._check_split(step)
            if self._should_stop(step):
                self._record_steps(wait=True)
                return False
            self._step(step)
        except _Overflow:
            pass  # the run is back at that step
        return True

    def _step(self, step: int) -> None:
        """Reads a batch, runs it forward and backward, and updates the weights."""
        state, session, train_step = self._state, self._session, self._state.train_step
        started = time.perf_counter()
        session.begin_step(step, Phase.READING)
        train_step.begin(step)
        try:
            batch, output = self._forward_backward(step)
            if not (has_overflowed := train_step.skip_overflow(output, step)):
                session.begin_update(train_step.optimizer.torch)
            lr, groups = state.learning_rate(step), state.schedule.groups_at(step)
        except BaseException:
            train_step.undo_forward()
            raise
        if not has_overflowed:
            self._update(output, step, lr, groups)
        seconds = time.perf_counter() - started
        state.pending.append(PendingStep.of(batch, output, lr, self._wait_seconds, seconds))
        state.loader.note_times(self._wait_seconds, seconds - self._wait_seconds)

    def _update(self, output: StepOutput, step: int, lr: float, groups: Groups | None) -> None:
        train_step = self._state.train_step
        version = train_step.version()
        try:
            train_step.update(output, step, lr, groups)
        except BaseException:
            is_half_updated = train_step.version() != version
            train_step.undo_forward()
            if is_half_updated:
                self._state.load_newest_checkpoint()
            raise
        self._session.end_update(train_step.optimizer.torch)

    def _forward_backward(self, step: int) -> tuple[list[MicroBatch], StepOutput]:
        state = self._state
        if self._ddp is not None:  # it reads the batch itself, so that it can tell all ranks of a failure
            return self._ddp.backward(state.source.spec(step), partial(self._read, step), self._session.enter)
        batch = self._read(step)
        self._session.enter(Phase.COMPUTING)
        return batch, state.train_step.backward(batch, step)

    def _read(self, step: int) -> list[MicroBatch]:
        started = time.perf_counter()
        batch = self._state.loader.batch(step)
        self._cuda.note_shapes(batch[0].shapes if batch else ())
        self._wait_seconds = time.perf_counter() - started
        return batch

    def _between_steps(self, step: int) -> None:
        """Does whatever is due before that step: it records, evaluates, saves and polls."""
        state = self._state
        evaluate = state.evaluation_is_due(step) and not self.is_terminating
        save, poll = state.checkpointer.is_due(step), self._session.poll_is_due
        # On a GPU the host runs ahead, and waits for the steps' results only when it needs them.
        wait = evaluate or save or not state.train_step.is_async
        if wait or poll:
            self._record_steps(wait)
        if evaluate:
            self._poll(Phase.EVALUATING)
            validate(state)
        if save or (evaluate and state.scores.best_step == step):
            state.checkpointer.save(wait=False)
        if poll or evaluate:
            self._poll(Phase.RESTING)

    def _record_steps(self, wait: bool) -> None:
        """Records the finished steps, up to the first that was not finite. No later one was applied."""
        state = self._state
        for pending in state.pending.finished(wait):
            if not pending.output.is_finite:
                state.train_step.clear_halt()
                if state.train_step.may_have_overflowed(pending.output, state.step):
                    state.train_step.overflow_suspect = state.step
                    raise _Overflow
                raise NonFiniteError(pending.losses(), pending.output.non_finite_rank)
            self._session.record_step(pending.record())

    def _poll(self, phase: Phase) -> None:
        self._state.checkpointer.raise_if_failed()
        self._session.poll(phase)

    def _should_stop(self, step: int) -> bool:
        state, session = self._state, self._session
        return (
            state.is_over(step) or state.group.any_rank(session.pause_requested) or step >= session.pause_at
        )
