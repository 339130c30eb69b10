"""Shows an inspector in a cell: a widget if the view level has one, then its text and its pictures."""

from typing import Any

from batchscope.diagnosis.learning.range_test import RangeTest
from batchscope.inspecting.layers import Layers
from batchscope.session.compare import Comparison

from . import host
from .image_grid import make_image_grid
from .outputs import BLANK, Bundle, Output, image_bundle, text_bundle

_widget_outputs: list[Any] = []  # they must last as long as their widgets, which is for ever


def show(shown: object) -> None:
    level, is_visible = host.level(), False
    if level in host.WIDGET_LEVELS and not isinstance(shown, RangeTest):
        from .widget_output import WidgetOutput

        _widget_outputs.append(WidgetOutput(lambda level: _widget(shown, level), level))
        is_visible = _widget_outputs[-1].is_visible
    Output().add(text_bundle(str(shown)))
    if level != "text":
        # A comparison's curves are what a saved notebook is kept for.
        Output().add(BLANK if is_visible and not isinstance(shown, Comparison) else _picture(shown))


def _picture(shown: object) -> Bundle:
    if isinstance(shown, Layers):
        from .layer_figure import plot_layers  # matplotlib loads slowly

        return image_bundle(plot_layers(shown)._repr_png_() if shown else None)
    if isinstance(shown, Comparison | RangeTest):
        figure: Any = shown.plot()
        return image_bundle(figure._repr_png_())
    return image_bundle(make_image_grid(shown), "jpeg")


def _widget(shown: Any, level: str) -> Any:
    """Builds the first of that level's panels that fits the type of `shown`."""
    if level == "widgets":
        from .plain.panels import PANELS
    else:
        from .panels import PANELS
    return next(panel for kind, panel in PANELS.items() if isinstance(shown, kind))(shown)
