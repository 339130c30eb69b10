"""Loads the JavaScript and CSS in `static/`.

A widget's script must be one module, since imports between files would need a server. So its files are joined
and share one scope. `make lint` checks each bundle as it is served.
"""

from importlib.resources import files
from typing import Any

Json = dict[str, Any]  # what the scripts and the kernel send to each other

STYLES = ("dashboard.css", "inspectors.css", "text.css")

_TABS = ("batch.js", "shapes.js", "reader.js", "heat_map.js", "layers.js")
BASE = ("dom.js", "saving.js", "widget.js", "axes.js")
_SHARED = (*BASE, "kernel.js", *_TABS, "inspectors.js")
_CHARTS = ("series.js", "chart_marks.js", "chart_cursor.js", "chart.js", "charts.js")
# The files of each widget's script. The last one exports the widget.
BUNDLES = {
    "dashboard": (
        *_SHARED,
        *_CHARTS,
        "fault.js",
        "findings.js",
        "confusion.js",
        "ask_model.js",
        "header.js",
        "dashboard.js",
    ),
    "comparison": (*BASE, *_CHARTS, "comparison_panel.js"),
    "inspector": (*_SHARED, "inspector_panel.js"),
    "report": (*_SHARED, "fault.js", "report_panel.js"),
    "labels": (*_SHARED, "labels_panel.js"),
    "gallery": (*_SHARED, "confusion.js", "gallery_panel.js"),
}


def read_static(*names: str) -> str:
    """Returns the text of these files, joined in order."""
    return "\n".join((files(__package__) / "static" / name).read_text("utf-8") for name in names)
