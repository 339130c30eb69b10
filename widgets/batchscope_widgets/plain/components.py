"""Small helpers that build ipywidgets, in ways that work in both 7.7 and 8.

A widget's description is typeset as maths, so none holds users' text.
"""

from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakMethod

import ipywidgets as widgets

from .. import markup
from ..assets import STYLES, read_static
from ..main_thread import callbacks


def weak_callback(
    method: Callable[..., object], *arguments: object, is_urgent: bool = False
) -> Callable[[object], object]:
    """Returns a listener that holds `method` weakly: widgets live for ever, and must not keep a model."""
    reference = WeakMethod(method)
    return lambda _event: callbacks.call(lambda: (alive := reference()) and alive(*arguments), is_urgent)


def button(label: str, method: Callable[..., object], *arguments: object, is_urgent: bool = False) -> Any:
    """Builds a button. An urgent one is heard while the model is in use, so its method must not use it."""
    widget = widgets.Button(description=label, layout={"width": "auto"})
    widget.on_click(weak_callback(method, *arguments, is_urgent=is_urgent))
    if is_urgent:
        callbacks.urgent_widgets.add(widget.model_id)
    return widget


def row(*children: Any) -> Any:
    return widgets.HBox(children, layout={"flex_flow": "row wrap", "align_items": "center"})


def with_styles(*children: Any) -> list[Any]:
    """Returns the children of a view's outermost box: its styles, and a frame around `children`."""
    styles = f"<style>{read_static(*STYLES, 'plain.css')}</style>"
    frame = widgets.VBox(children, _dom_classes=["bs-dashboard", "bs-plain", *markup.NO_MATHS.split()])
    return [widgets.HTML(styles, layout={"display": "none"}), frame]


def html(*children: object) -> Any:
    return widgets.HTML(markup.div(markup.NO_MATHS, *children))


def set_html(area: Any, *children: object) -> None:
    """Fills an `HTML` widget, and hides it if that leaves it empty."""
    area.value = markup.div(markup.NO_MATHS, *children)
    set_visible(area, any(children))


def set_visible(widget: Any, is_shown: object) -> None:
    widget.layout.display = None if is_shown else "none"


class Field:
    """An input that calls `method` when the user changes it, and not when the kernel does."""

    def __init__(
        self, kind: Any, label: str, width: int, method: Callable[[], object], **options: Any
    ) -> None:
        self.widget = kind(
            description=label, layout={"width": f"{width}px"}, style={"description_width": "auto"}, **options
        )
        self._listener = weak_callback(method)
        self.widget.observe(self._listener, "value")

    @property
    def value(self) -> Any:
        return self.widget.value

    def set(self, value: object, options: Sequence[str] | None = None) -> None:
        """Sets the value without calling `method`.

        `options` replace a dropdown's. Their values are their indices, since two may read alike.
        """
        self.widget.unobserve(self._listener, "value")
        try:
            if options is not None:
                self.widget.options = [(option, index) for index, option in enumerate(options)]
            self.widget.value = value
        finally:
            self.widget.observe(self._listener, "value")
