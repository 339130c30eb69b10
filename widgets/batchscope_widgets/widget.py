"""What the dashboard and an inspector on its own have in common."""

from collections.abc import Callable

import anywidget

from .files import STYLES, Json, static
from .slots import front_end

_SHARED_SCRIPTS = ("dom.js", "kernel.js", "batch.js", "shapes.js", "reader.js", "inspectors.js", "fault.js")


def scripts(*own: str) -> str:
    return static(*_SHARED_SCRIPTS, *own)


class Widget(anywidget.AnyWidget):
    _css = static(*STYLES)

    def __init__(self, **traits: object) -> None:
        super().__init__(**traits)
        self.on_msg(front_end.hear_canvas)

    def listen(self, listener: Callable[[Json], object]) -> None:
        self.on_msg(lambda _widget, message, _buffers: listener(message))
