"""ipywidgets' parts, as both 7.7 and 8 have them. A description is typeset, so none holds users' text."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from weakref import WeakMethod

import ipywidgets as widgets

from ..files import STYLES, static
from . import markup


def weakly(method: Callable[..., object], *arguments: object) -> Callable[[object], object]:
    """A listener. Widgets live for ever, and must not keep a model in memory."""
    reference = WeakMethod(method)
    return lambda _event: (alive := reference()) and alive(*arguments)


def button(label: str, method: Callable[..., object], *arguments: object) -> Any:
    made = widgets.Button(description=label, layout={"width": "auto"})
    made.on_click(weakly(method, *arguments))
    return made


def row(*children: Any) -> Any:
    return widgets.HBox(children, layout={"flex_flow": "row wrap", "align_items": "center"})


def framed(*children: Any) -> list[Any]:
    """The children of a view's outermost box, with its styles."""
    styles = f"<style>{static(*STYLES, 'plain.css')}</style>"
    frame = widgets.VBox(
        children, _dom_classes=["bs-dashboard", "bs-plain", "mathjax_ignore", "tex2jax_ignore"]
    )
    return [widgets.HTML(styles, layout={"display": "none"}), frame]


def write(area: Any, *children: object) -> None:
    area.value = markup.block(*children)
    reveal(area, bool(children))


def reveal(widget: Any, is_shown: object) -> None:
    widget.layout.display = None if is_shown else "none"


class Field:
    """An input that calls `method` when the user changes it, and not when the kernel does."""

    def __init__(
        self, kind: Any, label: str, width: int, method: Callable[[], object], **options: Any
    ) -> None:
        self.widget = kind(
            description=label, layout={"width": f"{width}px"}, style={"description_width": "auto"}, **options
        )
        self._listener = weakly(method)
        self._trait = "index" if kind is widgets.Dropdown else "value"
        self.widget.observe(self._listener, self._trait)

    @property
    def value(self) -> Any:
        """Of a list, the place of what is chosen."""
        return getattr(self.widget, self._trait)

    def set(self, value: object, options: Sequence[str] | None = None) -> None:
        with self._unheard():
            if options is not None:
                # With their places as values, since two may read alike.
                self.widget.options = [(option, place) for place, option in enumerate(options)]
            setattr(self.widget, self._trait, value)

    @contextmanager
    def _unheard(self) -> Iterator[None]:
        self.widget.unobserve(self._listener, self._trait)
        try:
            yield
        finally:
            self.widget.observe(self._listener, self._trait)
