"""The views of batchscope. This module has all that the engine calls, and nothing here is public."""

from typing import TYPE_CHECKING, Any

from batchscope.session.base_run import BaseRun
from batchscope.session.view import View
from batchscope.utils.lazy import exports
from batchscope.utils.messages import kernel

if TYPE_CHECKING:  # these are imported at first use, since matplotlib loads slowly
    from .figure import Plot, overlay, plot, plot_range_test  # noqa: F401
    from .layer_figure import plot_layers  # noqa: F401
    from .progress_bars import findings_so_far, progress  # noqa: F401
    from .report import comparison_html, report_html  # noqa: F401

__all__, __getattr__, __dir__ = exports(__name__)


def view_of(run: BaseRun) -> View:
    """Returns the view that shows a run: a dashboard in a notebook, and a progress bar elsewhere."""
    if kernel() is not None:
        from .notebook import NotebookView

        return NotebookView(run, kernel())
    from .terminal import TerminalView

    return TerminalView(run)


def show_inspector(inspector: object) -> None:
    if kernel() is None:
        print(inspector)
    else:
        from .inspector_output import show

        show(inspector)


def debugger() -> Any:
    """Returns a `pdb.Pdb` that talks to the user, in a notebook or a terminal."""
    import pdb

    if kernel() is None:
        return pdb.Pdb()
    from IPython.core.debugger import Pdb

    return Pdb()
