"""What the dashboard and an inspector on its own have in common."""

from collections.abc import Callable
from importlib.resources import files
from typing import Any

import anywidget
from IPython.display import display

Message = dict[str, Any]

_SHARED_SCRIPTS = ("dom.js", "kernel.js", "batch.js", "shapes.js", "reader.js", "inspectors.js", "fault.js")


def static(*names: str) -> str:
    """Joined, because a widget is one module, and imports between files would need a server."""
    return "\n".join((files(__package__) / "static" / name).read_text("utf-8") for name in names)


def scripts(*own: str) -> str:
    return static(*_SHARED_SCRIPTS, *own)


class Widget(anywidget.AnyWidget):
    _css = static("dashboard.css", "inspectors.css", "text.css")

    def listen(self, listener: Callable[[Message], object]) -> None:
        self.on_msg(lambda _widget, message, _buffers: listener(message))

    def show(self, name: str) -> None:
        """What a saved notebook is to show must follow as an output of its own.

        A widget's output can't be shown without its kernel, whatever else it holds.
        """
        view = {"version_major": 2, "version_minor": 0, "model_id": self.model_id}
        display({"application/vnd.jupyter.widget-view+json": view, "text/plain": name}, raw=True)
