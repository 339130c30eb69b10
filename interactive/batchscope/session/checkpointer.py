"""Decides when a checkpoint is due, writes it, and prunes the older ones."""

import copy
import time
from collections.abc import Callable
from typing import Any

from torch import Tensor

from ..diagnosis.explain.divergence import last_stable_step
from ..store.checkpoints import State
from ..task.options import Checkpoints
from ..task.spans import in_steps
from ..utils.heartbeat import Phase
from ..utils.pytree import tree_map
from .session import Session

_MOST_OF_THE_TIME = 0.02


class Checkpointer:
    """Saves a session's checkpoints. `state_dict` gives what they are to hold."""

    def __init__(
        self, session: Session, state_dict: Callable[[], State], options: Checkpoints, steps_per_epoch: int
    ) -> None:
        self._session, self._state_dict, self._options = session, state_dict, options
        self._checkpoints, self._journal = session.folder.checkpoints, session.journal
        self._every = max(in_steps(options.every or "1 epoch", steps_per_epoch), 1)
        self.saved_step: int | None = None
        self.seconds = 0.0  # that the last one took
        self.restart_timer()

    def restart_timer(self) -> None:
        self._last = time.monotonic()

    def is_due(self, step: int, since: int | None = None) -> bool:
        """Tells whether to save now. `since` is the step at which that was last asked."""
        if self.saved_step in (None, step):
            return self.saved_step is None
        unsaved = time.monotonic() - self._last
        affordable = self._options.every is not None or self.seconds <= unsaved * _MOST_OF_THE_TIME
        is_time = step // self._every > (step - 1 if since is None else since) // self._every
        return unsaved >= self._options.minutes * 60 or (is_time and affordable)

    def save(self, wait: bool = True, step: int | None = None) -> None:
        """Saves a step, or the current one. Without `wait`, this thread only copies, and another writes."""
        step = self._session.step if step is None else step
        self._session.enter(Phase.SAVING)
        if self._session.folder.writes:
            self._write(step, wait)
        self.saved_step = step

    def raise_if_failed(self) -> None:
        """Raises the error of a write in the background, if there was one."""
        if (failure := self._checkpoints.failure(wait=False)) and self._session.folder.is_ours():
            self.saved_step = None
            self._session.enter(Phase.SAVING)
            raise failure

    def _write(self, step: int, wait: bool) -> None:
        checkpoints = self._checkpoints
        if (failure := checkpoints.failure(wait=True)) and not wait and self._session.folder.is_ours():
            raise failure
        started = time.monotonic()
        self._session.flush()
        state = self._state_dict() if wait else _cpu_copy(self._state_dict())
        # While the loss is climbing, newer checkpoints must not crowd out the one to go back to.
        stable = last_stable_step(self._journal.history, step, rise=3)

        def write() -> None:
            self._journal.sync()  # first, so that no checkpoint is ahead of the history
            checkpoints.save(step, state)
            good = max(
                (each for each in checkpoints.steps() if stable is not None and each <= stable), default=None
            )
            checkpoints.prune(step, self._options.keep, [state["scores"]["best_step"], good])
            self.seconds = time.monotonic() - started

        if wait:
            write()
        else:
            checkpoints.write_in_background(write)
        self.restart_timer()


def _cpu_copy(state: State) -> State:
    """Copies a checkpoint's state, keeping tied weights tied."""
    copies: dict[object, Tensor] = {}

    def copied(leaf: Any) -> Any:
        if not isinstance(leaf, Tensor):
            return copy.deepcopy(leaf)
        key = id(leaf) if leaf.is_sparse else (leaf.data_ptr(), leaf.shape, leaf.stride(), leaf.dtype)
        if key not in copies:
            copies[key] = leaf.detach().to("cpu", copy=True)
        return copies[key]

    return tree_map(copied, state)
