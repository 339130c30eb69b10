"""The scripts and styles in `static/`."""

from importlib.resources import files
from typing import Any

Json = dict[str, Any]  # what the scripts and the kernel say to each other

STYLES = ("dashboard.css", "inspectors.css", "text.css")


def static(*names: str) -> str:
    """Joined, because a widget is one module, and imports between files would need a server."""
    return "\n".join((files(__package__) / "static" / name).read_text("utf-8") for name in names)
