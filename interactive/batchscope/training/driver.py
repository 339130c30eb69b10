"""Starts and stops a run's training loop, in the caller's thread or in the background."""

import atexit
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from ..diagnosis.incident import NonFiniteError
from ..distributed.process_group import CollectiveError, RankError
from ..replay.replay import Replay
from ..session.observer import Observer
from ..utils import signals
from ..utils.errors import try_user_code
from ..utils.fault import Fault, TrainingError
from ..utils.heartbeat import Phase
from ..utils.messages import warn
from . import trained_models
from .crash_recovery import final_fault
from .hang_monitor import hang_monitor
from .recovery import Recovery
from .state import TrainingState
from .trainer import Trainer

# In these phases nothing has been written, so an interrupt can abandon the work.
_REPEATABLE = (Phase.EVALUATING, Phase.CHECKING, Phase.DIAGNOSING)


class Driver(Observer):
    """Runs the `Trainer`, hands its errors to `Recovery`, and saves a checkpoint when it stops.

    Args:
        parent: The kernel's process id, if this process trains for one.
    """

    def __init__(self, state: TrainingState, parent: int | None = None) -> None:
        self._state, self._session, self._parent = state, state.session, parent
        self.recovery = Recovery(state, self.replay)
        self._trainer = Trainer(state, self.recovery.check_split)
        self.was_terminated = False
        self.closed_reason: str | None = None  # why it may train no more
        self._stopped = threading.Event()
        self._stopped.set()
        self._thread: threading.Thread | None = None
        self._lost_folder: Path | None = None
        self._session.add_observer(self)

    def replay(self) -> Replay:
        return self._state.replay()

    def train(self, steps: int | None, wait: bool = True, prepare: Callable[[], None] = lambda: None) -> None:
        """Trains for that many steps or to the end, here or else in the background.

        The folder is locked in the caller's thread, so that a refusal is the caller's. An interrupt must not
        come between that and the loop's start, or the run would be running with nothing to stop.
        """
        session = self._session

        def can_abandon() -> bool:
            return not session.is_running or session.phase in (Phase.READING, Phase.COMPUTING, *_REPEATABLE)

        session.resume(steps)
        with signals.defer_interrupts(session.request_pause, can_abandon):
            with self.holding():
                self.raise_if_closed()
                prepare()
                session.start()
                self._stopped.clear()
                self.was_terminated = self._trainer.is_terminating = False
                # For ranks, the hang monitor does it.
                if self._parent is None and self._state.group.size == 1:
                    signals.handle_sigterm(self)
            (self._train if wait else self._train_in_background)()

    def _train_in_background(self) -> None:
        def train() -> None:
            try:
                self._train()
            finally:
                atexit.unregister(self.pause)

        atexit.register(self.pause)  # so that a script's end, or a kernel's, leaves a checkpoint
        threading.Thread(target=train, name="batchscope", daemon=True).start()

    def pause(self) -> None:
        self._session.request_pause()
        self.wait()

    def wait(self, timeout: float | None = None) -> bool:
        """Waits for training to stop, and tells whether it has."""
        return self._is_training_thread or self._stopped.wait(timeout)

    def terminate(self) -> None:
        """Pauses for SIGTERM, without waiting for work that a resume can do again."""
        self.was_terminated = self._trainer.is_terminating = True
        self._session.request_pause()
        if self._is_training_thread and self._session.phase in _REPEATABLE:
            raise SystemExit(128 + signal.SIGTERM)

    def on_relocate(self, lost: Path) -> None:
        """Stops a run that is training, which saves it. One that is not is saved now."""
        self._lost_folder = lost
        if self._session.is_running:
            self._session.request_pause()
        else:
            with self._session.folder.locked():
                self._state.checkpointer.save()
                warn(self._record_lost_folder("warning").text)

    def _record_lost_folder(self, severity: str) -> Fault:
        lost, folder, self._lost_folder = self._lost_folder, self._session.folder.path, None
        fault = Fault(
            kind="storage",
            severity=severity,
            headline=f"the run's folder {lost} has been deleted or moved, or another run has taken it",
            step=self._session.step,
            notes=(
                f"the weights, the optimizer and the history are now saved in {folder}",
                "the earlier checkpoints, such as the best one, are not there",
            ),
            help=(
                f"run.train() carries on there, and so does a Run with folder={str(folder)!r}, resume=True",
            ),
        )
        return self.recovery.record(fault)

    def raise_if_closed(self) -> None:
        if self.closed_reason:
            raise RuntimeError(self.closed_reason)

    def holding(self) -> AbstractContextManager[None]:
        """Holds the model, as it is after the newest step."""
        return self._session.model_lock.take()

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Holds the model and the folder, and writes what the block adds to the journal."""
        self.raise_if_closed()
        with self.holding(), self._session.writing():
            yield
            self._session.record_change()
        self._session.announce_change()

    @property
    def _is_training_thread(self) -> bool:
        return self._thread is threading.current_thread()

    def _train(self) -> None:
        state, session, first = self._state, self._session, self._session.step
        self._thread = threading.current_thread()
        try:
            with session.model_lock.take(), ExitStack() as monitor:
                try:
                    monitor.enter_context(self._monitor())
                    state.prepare_to_train()
                    while not self._succeeds(self._train_on) and session.error is None:
                        pass  # recovery has dealt with a fault
                finally:
                    self._save_at_last()
                    if self._lost_folder:
                        fault = self._record_lost_folder("warning" if session.error else "error")
                        session.error = session.error or TrainingError(fault)
                    trained_models.count_steps(state.task.model, session.step - first)
                    session.stop()
        finally:
            if not session.is_running:
                signals.release_sigterm(self)
            if self._is_training_thread:  # unless another has started meanwhile
                self._thread = None
                if not session.is_running:
                    self._stopped.set()

    def _monitor(self) -> AbstractContextManager[None]:
        def on_sigterm() -> None:
            self.was_terminated = True
            self._session.request_pause()

        return hang_monitor(self._state, self._parent, on_sigterm)

    def _train_on(self) -> None:
        self.recovery.preflight()
        self._trainer.train()

    def _save_at_last(self) -> None:
        state, error = self._state, self._session.error
        if self.closed_reason:
            with try_user_code():  # the fault has been reported, and may have ruined the device
                state.checkpointer.save()
        # Weights that have diverged or are not finite are no use, and would crowd out a good checkpoint.
        elif error is None or (
            error.fault.kind not in ("divergence", "device") and state.train_step.has_finite_weights()
        ):
            self._succeeds(state.checkpointer.save)
        if not self.closed_reason:
            with suppress(CollectiveError):
                state.group.barrier()  # or a rank's script might look for the checkpoint too soon

    def _succeeds(self, work: Callable[[], None]) -> bool:
        """Does the work. If that raises, it records a fault and returns False."""
        try:
            work()
        except Exception as error:
            caught = error
        else:
            return True
        if self._trainer.is_terminating:  # the signal may have reached the workers first
            return True
        # Outside the handler, or every error in a replay would be chained to this one.
        self._session.error = self._session.error or self._recover(caught)
        return False

    def _recover(self, error: Exception) -> TrainingError | None:
        state = self._state
        all_ranks_know = (
            isinstance(error, RankError | NonFiniteError) or self._session.phase is Phase.UPDATING
        )
        if (all_ranks_know or state.group.size == 1) and not (
            self._parent and state.hardware.has_device_error()
        ):
            try:
                return self.recovery.handle(error)
            except CollectiveError as lost:
                error = lost
        self.closed_reason = "This process can't go on with the others. Start the job again with resume=True."
        raised = TrainingError(final_fault(state, error))
        raised.__cause__ = error
        if self._parent is None:
            self.recovery.record(raised.fault)
        return raised
