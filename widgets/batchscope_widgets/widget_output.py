"""Finds out which widgets the front end can show, and puts that kind in each output.

Nothing waits, and silence decides nothing: a page may be closed, or its messages queued behind cells. The
canvas is tried beside an empty plain widget. If only the plain one reports back, plain widgets take the
canvas's place, until a canvas does report. While neither has, the picture beneath is kept up to date.
"""

import math
import os
import time
from collections.abc import Callable
from typing import Any
from weakref import WeakSet

import ipywidgets

from .main_thread import call_later, is_main_thread
from .outputs import BLANK, Bundle, Output

# The seconds by which a canvas may report later than a plain widget. Colab and VS Code get it from a CDN.
_GRACE = 15 if {"COLAB_RELEASE_TAG", "VSCODE_PID"} & os.environ.keys() else 1.5


class FrontEnd:
    """What is known about the front end. One serves the whole kernel, so only the first output probes."""

    def __init__(self) -> None:
        self.outputs: WeakSet[WidgetOutput] = WeakSet()
        self._has_canvas = False
        self._plain_from = math.inf

    @property
    def level(self) -> str | None:
        """The best level that is known to work, if any is."""
        if self._has_canvas:
            return "canvas"
        return "widgets" if time.monotonic() >= self._plain_from else None

    def on_canvas_message(self, *_message: object) -> None:
        if not self._has_canvas:
            self._has_canvas = True
            call_later(0, self.apply_level)

    def on_plain_view(self, _change: object) -> None:
        self._plain_from = min(self._plain_from, time.monotonic() + _GRACE)
        call_later(_GRACE + 0.1, self.apply_level)

    def apply_level(self) -> None:
        """Switches every output to the level that works.

        An idle kernel's event loop calls this, and a cell that waits for training calls it itself. It acts
        only on the main thread, since some hosts drop what other threads send.
        """
        if is_main_thread() and (level := self.level):
            for output in list(self.outputs):
                output.switch_to(level)


front_end = FrontEnd()


class WidgetOutput:
    """An output of the running cell, with the widget that `make` returns for a view level."""

    def __init__(self, make: Callable[[str], Any], level: str) -> None:
        self._make, self._is_auto = make, level == "auto"
        self._probe, self._output = Output(), Output()
        self.level = (front_end.level or "canvas") if self._is_auto else level
        widget = make(self.level)
        if not self.is_visible:
            probe = ipywidgets.HTML(_view_count=0)
            probe.observe(front_end.on_plain_view, "_view_count")
            self._probe.add(_widget_bundle(probe))
        self._output.add(_widget_bundle(widget))
        if self._is_auto:
            front_end.outputs.add(self)

    @property
    def is_visible(self) -> bool:
        """Whether the front end is known to show this output's widget, or the user chose the level."""
        return not self._is_auto or self.level == front_end.level

    def switch_to(self, level: str) -> None:
        self._probe.replace(BLANK)
        if level != self.level:
            self.level = level
            self._output.replace(_widget_bundle(self._make(level)))
        if level == "canvas":  # there is no better level
            front_end.outputs.discard(self)


def _widget_bundle(widget: Any) -> Bundle:
    """Returns the MIME bundle that shows a widget.

    It can't be shown without its kernel, whatever else the bundle holds. So what a saved notebook is to show
    must follow as an output of its own.
    """
    view = {"version_major": 2, "version_minor": 0, "model_id": widget.model_id}
    return {"application/vnd.jupyter.widget-view+json": view}
