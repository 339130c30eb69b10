"""The engine's one door to the views, opened at first use."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from .training.base import BaseRun


class View(Protocol):
    """What shows a run: a dashboard in a notebook, and a progress bar elsewhere."""

    def show(self) -> None:
        """The run is a cell's value."""

    def training(self, wait: bool, goal: int | None) -> AbstractContextManager[None]:
        """Surrounds a call of `train`. It trains until step `goal`, or else to the end."""

    def waiting(self) -> AbstractContextManager[None]:
        """Surrounds a call of `wait`."""

    def refresh(self) -> None:
        """Called between steps, and by a thread that waits for them."""

    def stopped(self) -> None:
        """Training has stopped, for whatever reason."""

    @property
    def holds_the_cell(self) -> bool:
        """True while the user has paused from the view, so that the cells below must not run yet."""


def view_of(run: "BaseRun") -> View:
    import batchscope_widgets

    return batchscope_widgets.view_of(run)


def plot(run: "BaseRun") -> "Figure":
    import batchscope_widgets

    return batchscope_widgets.plot(run)


def overlay(runs: "Mapping[str, BaseRun]") -> "Figure":
    from batchscope_widgets import figure

    return figure.overlay(runs)


def report(run: "BaseRun") -> str:
    from batchscope_widgets import report

    return report.page_of(run)


def comparison_html(comparison: Any) -> str:
    from batchscope_widgets import report

    return report.html_of(comparison)


def figure(**options: Any) -> "Figure":
    """A blank one, which shows as a cell's value."""
    import batchscope_widgets

    return batchscope_widgets.blank_figure(**options)


def show_inspector(inspector: object) -> None:
    import batchscope_widgets

    batchscope_widgets.show_inspector(inspector)


def progress(doing: str, total: int) -> AbstractContextManager[Callable[[int], object]]:
    """A bar that appears if the work takes a while. It gives the function that moves it on."""
    import batchscope_widgets

    return batchscope_widgets.progress(doing, total)


def debugger() -> Any:
    """A `pdb.Pdb` that talks to the user, in a notebook or a terminal."""
    import batchscope_widgets

    return batchscope_widgets.debugger()
