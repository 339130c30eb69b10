"""What a run that trains and a run that is only read have in common."""

from abc import ABC, abstractmethod
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .. import display
from ..diagnosis.fault import Fault, from_json
from ..store.checkpoints import weights_in
from ..store.exhibits import Exhibit, load_exhibits
from ..store.folder import RunFolder
from ..store.history import History
from ..store.journal import Journal
from .progress import Progress

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class BaseRun(ABC):
    _folder: RunFolder

    @property
    @abstractmethod
    def _journal(self) -> Journal: ...

    @property
    @abstractmethod
    def state(self) -> str:
        """One of "ready", "running", "paused", "faulted", "finished" or, read from a folder, "crashed"."""

    @property
    @abstractmethod
    def step(self) -> int:
        """The number of steps done, which is also the next step to do."""

    @property
    @abstractmethod
    def progress(self) -> Progress: ...

    @property
    def folder(self) -> Path:
        return self._folder.path

    @property
    def history(self) -> History:
        return self._journal.history

    @property
    def faults(self) -> list[Fault]:
        return [from_json(event["fault"]) for event in self._journal.of_kind("fault")]

    @property
    def fault(self) -> Fault | None:
        """The fault that has stopped the run, if one has."""
        event = self._journal.latest("fault") if self.state == "faulted" else None
        return from_json(event["fault"]) if event else None

    @property
    def exhibits(self) -> list[Exhibit]:
        """The text and pictures of the newest evaluation."""
        return load_exhibits(self.folder, self._journal)

    def weights(self, which: str = "best") -> dict[str, Any]:
        """A state dict on the CPU, from the moving average if there is one. "best" falls back to "last"."""
        return weights_in(self._folder.checkpoints.chosen(which))

    def plot(self) -> "Figure":
        """The curves, as a matplotlib figure."""
        return display.plot(self)

    def __repr__(self) -> str:
        progress = self.progress
        return f"<Run {progress.state} at step {progress.step:,} of {progress.steps:,}>"

    def _ipython_display_(self) -> None:
        self._view.show()

    @cached_property
    def _view(self) -> display.View:
        return display.view_of(self)
