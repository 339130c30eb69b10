"""`Hook`, the records that it gets, and the observer that calls a run's hooks."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..data.rng import preserve_rng
from ..store.events import FaultEvent, FindingEvent
from ..utils.fault import Fault
from ..utils.messages import error_text, listed, warn
from .observer import Observer, StepRecord
from .session import Session


@dataclass(frozen=True)
class RunInfo:
    """A run as it stands. Its `id` stays the same when it is resumed."""

    id: str
    folder: Path
    state: str
    step: int
    settings: dict[str, Any]


@dataclass(frozen=True)
class StepInfo:
    """The numbers of one step, or the scores after it, under their names in `run.history`."""

    step: int
    metrics: dict[str, float]


class Hook:
    """The methods that `hooks=[…]` calls. Subclass it, or give any object that has some of them."""

    def on_start(self, run: RunInfo) -> None:
        """Is called whenever training starts or is resumed."""

    def on_step(self, step: StepInfo) -> None:
        """Is called after each step. With a GPU or with `processes`, that may be some steps later."""

    def on_evaluation(self, scores: StepInfo) -> None:
        """Is called with the scores that the model had after a step."""

    def on_fault(self, fault: Fault) -> None:
        """Is called for each fault, whether or not it stops the run, and for each finding."""

    def on_stop(self, run: RunInfo) -> None:
        """Is called whenever training stops. `run.state` tells why."""


_METHODS = [name for name in vars(Hook) if name.startswith("on_")]


def checked_hooks(hooks: Any) -> list[Any]:
    """Returns the hooks as a list, or raises for one that would never be called."""
    if not isinstance(hooks, Iterable) or isinstance(hooks, str):
        raise TypeError(f"`hooks` must be a list, such as [bs.loggers.MLflow()], not {hooks!r}.")
    for hook in (hooks := list(hooks)):
        if isinstance(hook, type):
            raise TypeError(f"A hook must be an object, not a class: write {hook.__name__}().")
        own = [name for name in dir(hook) if name.startswith("on_")]
        if unknown := [name for name in own if name not in _METHODS]:
            raise TypeError(f"{type(hook).__name__}.{unknown[0]} is no hook. There are: {listed(_METHODS)}.")
        if not own:
            raise TypeError(f"A hook must have one of the methods {listed(_METHODS)}, but {hook!r} has none.")
    return hooks


class HookCaller(Observer):
    """Tells the hooks what is new in the journal, so they also hear of steps that other processes take."""

    def __init__(self, session: Session, hooks: list[Any], info: Callable[[], RunInfo]) -> None:
        self._session, self._hooks, self._info = session, hooks, info
        self._history = session.journal.history
        self._next_steps = {name: (self._history.latest(name) or (-1,))[0] + 1 for name in self._history}
        self._events, self._rewinds = len(session.journal.events), len(self._history.rewinds)
        self._has_started = False
        self._have_failed: set[int] = set()

    def after_step(self, step: int, record: StepRecord) -> None:
        self.on_poll()

    def after_evaluation(self, step: int, scores: Mapping[str, float], seconds: float | None) -> None:
        self.on_poll()

    def on_poll(self) -> None:
        if not self._has_started:
            self._has_started = True
            self._call("on_start", self._info())
        for (step, is_score), metrics in sorted(self._new_numbers().items()):
            self._call("on_evaluation" if is_score else "on_step", StepInfo(step, metrics))
        events = self._session.journal.events
        new, self._events = events[self._events :], len(events)
        for event in new:
            if isinstance(event, FaultEvent | FindingEvent):
                self._call("on_fault", event.fault)

    def on_stop(self) -> None:
        self.on_poll()
        self._has_started = False
        self._call("on_stop", self._info())

    def _new_numbers(self) -> dict[tuple[int, bool], dict[str, float]]:
        """Returns the numbers that the hooks lack, by their step and by whether they are scores."""
        history, found = self._history, defaultdict[tuple[int, bool], dict[str, float]](dict)
        for step in history.rewinds[self._rewinds :]:
            self._next_steps = {name: min(each, step) for name, each in self._next_steps.items()}
        self._rewinds = len(history.rewinds)
        for name in history:
            if (first := self._next_steps.get(name, 0)) <= (history.latest(name) or (-1,))[0]:
                series = history.between(name, first, max(self._session.step, 1))
                is_score = history.kind(name) == "score" or name == "eval_seconds"
                for step, value in zip(series.steps.tolist(), series.values.tolist(), strict=True):
                    found[step, is_score][name], self._next_steps[name] = value, step + 1
        return found

    def _call(self, method: str, record: object) -> None:
        for number, hook in enumerate(self._hooks):
            if getattr(type(hook), method, None) is getattr(Hook, method) or not hasattr(hook, method):
                continue
            try:
                with preserve_rng():
                    getattr(hook, method)(record)
            except Exception as error:
                if number not in self._have_failed:
                    self._have_failed.add(number)
                    warn(
                        f"The hook {type(hook).__name__} has failed: {error_text(error)}\n"
                        "Training goes on, and its later errors are not shown."
                    )
