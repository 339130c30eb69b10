"""The base class of the runs that train in this process: `Run`, and what `watch` returns."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

from ..diagnosis.learning.range_test import RangeTest, range_test
from ..diagnosis.learning.registry import all_checks
from ..store.events import DecisionEvent, DismissEvent
from ..store.folder import PathLike
from ..store.journal import Journal
from ..task.spans import positive
from ..utils.display import views
from ..utils.fault import Fault
from ..utils.heartbeat import Phase
from ..utils.hosts import warn_if_ephemeral
from ..utils.messages import one_of
from ..utils.model_lock import all_model_locks
from .arguments import is_number
from .base_run import BaseRun
from .hooks import HookCaller, RunInfo
from .progress import Progress
from .session import Session
from .summary import settings_of
from .tensorboard import TensorBoardLogger
from .view import View

_LEAST_RANGE_STEPS = 10


class LiveRun(BaseRun):
    """A run whose state and step are those of its `Session`."""

    _is_live = True

    def __init__(
        self, session: Session, tensorboard: bool | PathLike, hooks: list[Any], is_rank0: bool
    ) -> None:
        super().__init__(session.folder, session.settings)
        self._session, self._is_rank0 = session, is_rank0
        if session.folder.writes:
            warn_if_ephemeral(self.folder)
            if tensorboard:
                where = None if tensorboard is True else tensorboard
                session.add_observer(TensorBoardLogger(where, session.folder, self.history))
        if hooks and is_rank0:
            session.add_observer(HookCaller(session, hooks, self._info))

    @property
    def state(self) -> str:
        return self._session.state

    @property
    def step(self) -> int:
        return self._session.step

    @property
    def progress(self) -> Progress:
        session = self._session
        return replace(
            super().progress,
            hardware=session.hardware(),
            evaluating=session.phase is Phase.EVALUATING or session.evaluated is not None,
            evaluated=session.evaluated,
            is_pausing=session.is_running and session.pause_requested,
        )

    def find_lr(self, *, low: float = 1e-7, high: float = 10.0, steps: int = 100) -> RangeTest:
        """Trains a copy while its learning rate rises from `low` to `high`, and suggests one.

        It starts from the current weights, with a new optimizer, and leaves the run as it was.
        """
        if not (is_number(low) and is_number(high) and 0 < low < high < math.inf):
            raise ValueError(f"`low` must be above 0 and below `high`, but they are {low!r} and {high!r}.")
        if positive(steps, "steps") < _LEAST_RANGE_STEPS:
            raise ValueError(f"A range test needs at least {_LEAST_RANGE_STEPS} steps, not {steps}.")
        with all_model_locks():
            return range_test(self._replay, self._training_record(), low, high, steps)

    def dismiss(self, kind: str | Fault) -> None:
        """Stops looking for findings of that kind, or of that finding's kind, and hides those so far."""
        name = kind.kind if isinstance(kind, Fault) else kind
        one_of(name, [each.kind for each in all_checks()], "The kind")
        with self._session.model_lock.take(), self._session.writing():
            if name not in self._dismissed:
                self._journal.add(DismissEvent(name))
        self._session.announce_change()

    def _info(self) -> RunInfo:
        return RunInfo(self._run_json["id"], self.folder, self.state, self.step, settings_of(self))

    @property
    def _run_json(self) -> dict[str, Any]:
        return self._folder.claimed

    def _decide(self, decisions: Iterable[DecisionEvent]) -> None:
        with self._session.model_lock.take(), self._session.writing():
            for decision in decisions:
                self._journal.add(replace(decision, step=self.step))

    @property
    def _journal(self) -> Journal:
        return self._session.journal

    @cached_property
    def _view(self) -> View:
        view = views().view_of(self) if self._is_rank0 else View()
        self._session.add_observer(view)
        return view
