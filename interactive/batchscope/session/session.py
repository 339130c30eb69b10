"""`Session`: the core that `Run`, `watch` and the callbacks all train through."""

import math
import os
import socket
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from ..store.events import SetEvent, StateEvent
from ..store.folder import RunFolder, RunFolderError
from ..store.journal import Journal
from ..utils.fault import TrainingError
from ..utils.heartbeat import Heartbeat, Phase
from ..utils.messages import warn
from ..utils.model_lock import ModelLock
from .observer import Observer, StepRecord
from .progress import course_of, progress_of
from .recorder import Recorder

if TYPE_CHECKING:
    from torch.optim import Optimizer

_POLL_SECONDS, _FLUSH_SECONDS, _SLEEP_SECONDS = 0.05, 1.0, 0.01
_IN_EACH_STEP = ("before_step", "before_update", "after_update", "after_step")


class Session:
    """Owns a live run's folder, journal, step, state, phase and pause, and tells its observers of them.

    The loop that drives it holds `model_lock` from `start` to `stop`, and calls `poll` between steps.

    Args:
        settings: Those with which the run began, as in `run.json`.
        is_finished: Tells whether the loop has nothing left to do.
        hardware: Describes what the loop trains on.
        is_child: This process trains for a kernel, which records for itself how the run ends.
    """

    def __init__(
        self,
        folder: RunFolder,
        journal: Journal,
        settings: Mapping[str, Any],
        is_finished: Callable[[], bool],
        hardware: Callable[[], str],
        is_child: bool = False,
    ) -> None:
        self.folder, self.journal, self.settings, self.hardware = folder, journal, settings, hardware
        self.model_lock, self.heartbeat = ModelLock(), Heartbeat()
        self.step = 0  # the number of steps recorded
        self.last_begun = 0  # which on a GPU may be several steps ahead
        self.phase = Phase.IDLE
        self.error: TrainingError | None = None
        self.is_running = self.pause_requested = False
        self.pause_at = math.inf
        self.evaluated: tuple[int, int] | None = None  # an evaluation's batches: those done, and all or 0
        self._observers: list[Observer] = []
        self._in_each_step: dict[str, list[Callable[..., None]]] = {name: [] for name in _IN_EACH_STEP}
        self.add_observer(Recorder(journal))
        self._is_finished, self._is_child = is_finished, is_child
        folder.claim()
        self._next_poll = self._next_flush = 0.0

    def add_observer(self, observer: Observer) -> None:
        self._observers.append(observer)
        # Even a call that does nothing is felt in a short step.
        for name, hooks in self._in_each_step.items():
            if getattr(type(observer), name) is not getattr(Observer, name):
                hooks.append(getattr(observer, name))

    def course(self) -> dict[str, Any]:
        return course_of(self.journal, progress_of(self.journal, self.settings, self.state, self.step))

    # State

    @property
    def state(self) -> str:
        return "running" if self.is_running else self._stopped_state

    def enter(self, phase: Phase) -> None:
        """Sets the phase, here and in the heartbeat. Nothing else writes it."""
        self.phase = phase
        self.heartbeat.at(max(self.last_begun, self.step), self.step, phase)

    def start(self) -> None:
        """Locks the folder until `stop`, and records that the run is running."""
        with self.writing():
            self._record_state("running")
            self._drop_later_layers()
            self.folder.acquire()
        self.error, self.is_running, self.last_begun, self._next_poll = None, True, self.step, 0.0

    def stop(self) -> None:
        """Records how the run stands, unlocks the folder and tells the observers."""
        self.enter(Phase.IDLE)
        self.evaluated = None
        try:
            self._record_state(self._stopped_state)
        except OSError:
            if self.error is None:  # or a full disk has been reported as the fault
                raise
        finally:
            self.folder.release()
            self.is_running = False
            for observer in self._observers:
                observer.on_stop()

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Locks the folder, and writes what the block adds to the journal."""
        self.keep_folder()
        with self.folder.locked():
            if not self.is_running and self.journal.has_foreign_writes():
                raise RunFolderError(
                    f"{self.folder.path} has been changed by another process since this run last wrote to "
                    "it. Make a new Run with resume=True to carry on from what is there now."
                )
            yield
            self.flush()

    def keep_folder(self) -> None:
        """Writes the run anew if its folder has been deleted, moved or taken, or its journal has been cut."""
        if self.folder.writes and not self.folder.is_ours():
            lost = self.folder.path
            self.folder.relocate(self.journal)
            for observer in self._observers:
                observer.on_relocate(lost)
        elif self.journal.has_lost_writes():
            with self.folder.locked():
                self.journal.rewrite(self.journal.path)
            warn(f"The journal in {self.folder.path} was deleted or cut, and is written anew from memory.")

    def flush(self) -> None:
        self.keep_folder()
        self.journal.flush()

    def record_change(self) -> None:
        """Records the state of a stopped run again, since a skip or a new length may have changed it."""
        if not self.is_running:
            self._record_state(self._stopped_state)

    def announce_change(self) -> None:
        for observer in self._observers:
            observer.on_change()

    def override(self, step: int, name: str, value: Any) -> None:
        """Gives a setting a new value from that step on."""
        self.journal.add(SetEvent(step, name, value))

    @property
    def _stopped_state(self) -> str:
        if self.error is not None:
            return "faulted"
        if self._is_finished():
            return "finished"
        return "paused" if self.step or self.journal.state else "ready"

    def _record_state(self, state: str) -> None:
        if state == "running" or (state != "ready" and not self._is_child):
            self.journal.add(StateEvent(state, self.step, self.hardware(), os.getpid(), socket.gethostname()))
        self.flush()

    # Steps

    def begin_step(self, step: int, phase: Phase) -> None:
        self.last_begun, self.evaluated = step, None
        self.enter(phase)
        for hook in self._in_each_step["before_step"]:
            hook(step)

    def begin_update(self, optimizer: "Optimizer") -> None:
        self.enter(Phase.UPDATING)
        for hook in self._in_each_step["before_update"]:
            hook(self.last_begun, optimizer)

    def end_update(self, optimizer: "Optimizer") -> None:
        for hook in self._in_each_step["after_update"]:
            hook(self.last_begun, optimizer)

    def record_step(self, record: StepRecord) -> None:
        """Records the oldest step that has not been recorded yet."""
        step, self.step = self.step, self.step + 1
        for hook in self._in_each_step["after_step"]:
            hook(step, record)

    def note_evaluation(self, done: int, batches: int) -> None:
        """Notes how far an evaluation has come, and lets the views show that."""
        self.evaluated = done, batches
        if self.poll_is_due or not done:
            for observer in self._observers:
                observer.during_evaluation()
            self._next_poll = time.monotonic() + _POLL_SECONDS

    def record_evaluation(self, scores: Mapping[str, float], seconds: float | None = None) -> None:
        self.evaluated = None
        for observer in self._observers:
            observer.after_evaluation(max(self.step - 1, 0), scores, seconds)

    def rewind(self, step: int) -> None:
        """Goes back to that step, and drops what was recorded for it and later."""
        self.step = self.last_begun = step
        self.journal.rewind(step)
        if self.is_running:
            self._drop_later_layers()

    def _drop_later_layers(self) -> None:
        if self.folder.writes and self.folder.is_ours():
            self.folder.layers.drop_from(self.step)

    def catch_up(self) -> None:
        """Takes in the steps that other processes have trained for this session."""
        self.journal.catch_up()
        self.step = self.journal.steps_done

    # Between steps

    @property
    def poll_is_due(self) -> bool:
        return time.monotonic() >= self._next_poll

    def poll(self, phase: Phase = Phase.RESTING) -> None:
        """Flushes the journal if that is due, lends the model to other threads, and polls the observers."""
        if time.monotonic() >= self._next_flush:
            self.enter(Phase.SAVING)
            self.flush()
            self._next_flush = time.monotonic() + _FLUSH_SECONDS
        self.enter(phase)
        self.model_lock.give_way()
        self.poll_observers()
        self._next_poll = time.monotonic() + _POLL_SECONDS

    def poll_observers(self) -> None:
        for observer in self._observers:
            observer.on_poll()

    def request_pause(self) -> None:
        self.pause_requested = True

    def resume(self, steps: int | None = None) -> None:
        """Withdraws a pause, for that many steps or to the end."""
        self.pause_requested, self.pause_at = False, math.inf if steps is None else self.step + steps

    @property
    def should_pause(self) -> bool:
        return self.pause_requested or self.step >= self.pause_at

    def wait_while_paused(self) -> None:
        """Pauses a loop that can't be left and entered again, by waiting inside it."""
        self._record_state(self._stopped_state)
        self.is_running = False
        try:
            while self.should_pause:
                time.sleep(_SLEEP_SECONDS)
                self.poll()
        finally:
            self.is_running = True
        self._record_state("running")
