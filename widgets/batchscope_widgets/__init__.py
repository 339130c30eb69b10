"""The views of batchscope. They are reached through `batchscope`: nothing here is public."""

from typing import TYPE_CHECKING

from batchscope.notices import kernel

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from batchscope.display import View
    from batchscope.training.base import BaseRun


def view_of(run: "BaseRun") -> "View":
    if kernel() is not None:
        from .notebook import NotebookView

        return NotebookView(run, kernel())
    from .terminal import TerminalView

    return TerminalView(run)


def plot(run: "BaseRun") -> "Figure":
    from .figure import draw

    return draw(run)
