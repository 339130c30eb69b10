"""The views of batchscope. They are reached through `batchscope`: nothing here is public."""

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from batchscope.display import View
    from batchscope.training.base import BaseRun


def view_of(run: "BaseRun") -> "View":
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if getattr(shell, "kernel", None) is not None:
        from .notebook import NotebookView

        return NotebookView(run, shell.kernel)  # type: ignore[union-attr]
    from .terminal import TerminalView

    return TerminalView(run)


def plot(run: "BaseRun") -> "Figure":
    from .figure import draw

    return draw(run)
