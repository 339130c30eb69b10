"""The base class of the widgets that batchscope's own JavaScript draws: the "canvas" view level."""

from collections.abc import Callable
from functools import partial

import anywidget
import traitlets

from .assets import STYLES, Json, read_static
from .controls import is_urgent
from .main_thread import callbacks
from .pdb_console import PdbConsole
from .widget_output import front_end


class CanvasWidget(anywidget.AnyWidget):
    """An anywidget with batchscope's styles. Any message from it shows that the front end can load it."""

    _css = read_static(*STYLES)

    own_id = traitlets.Unicode().tag(sync=True)  # anywidget doesn't tell a script its model's id
    console = traitlets.Unicode(None, allow_none=True).tag(sync=True)  # what `pdb` has written, if it is open

    def __init__(self, **traits: object) -> None:
        super().__init__(**traits)
        self.own_id = self.model_id
        self.debugger = PdbConsole(partial(setattr, self, "console"))
        self.on_msg(front_end.on_canvas_message)
        callbacks.urgent_widgets.add(self.model_id)

    def listen(self, listener: Callable[[Json], object]) -> None:
        """Calls `listener` with each message that the widget's script sends. An action closes `pdb` first."""

        def receive(_widget: object, message: Json, _buffers: object) -> None:
            if "typed" in message:
                self.debugger.type(message["typed"])
            elif "hello" not in message:
                if "ask" not in message:
                    self.debugger.quit()
                callbacks.call(lambda: listener(message), is_urgent(message))

        self.on_msg(receive)
