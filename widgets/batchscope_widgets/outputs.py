"""Cell outputs that need no widget, and can be replaced in place.

nbval compares text and ignores pictures and widgets. So that a notebook saved at any level passes, only
`text_bundle` has any text, and an output that has nothing to show is a transparent pixel.
"""

import base64
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from IPython.display import DisplayHandle

from . import host

Bundle = dict[str, Any]  # content by MIME type

_PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAAC0lEQVR4nGNgAAIAAAUAAXpeqz8AAAAASUVORK5CYII="
BLANK: Bundle = {"image/png": _PIXEL}


def text_bundle(text: str) -> Bundle:
    return {"text/plain": text}


def image_bundle(content: bytes | None, kind: str = "png") -> Bundle:
    return {f"image/{kind}": base64.b64encode(content).decode()} if content else BLANK


class Output:
    """One output of a cell. It is sent again only when its content changes."""

    def __init__(self) -> None:
        self._handle = DisplayHandle()
        self.id: str = self._handle.display_id
        # `static/saving.js` finds it by this. A notebook that a tool has run is to be the same each time.
        self._metadata = {} if host.is_unattended() else {"batchscope": self.id}
        self.shown: Bundle | None = None

    def add(self, bundle: Bundle) -> None:
        """Adds this output to the running cell. If it is in several cells, they change together."""
        self.shown = bundle
        self._handle.display(bundle, raw=True, metadata=self._metadata)

    def replace(self, bundle: Bundle) -> None:
        if self.shown not in (None, bundle):
            self.shown = bundle
            self._handle.update(bundle, raw=True, metadata=self._metadata)


@contextmanager
def passing_text() -> Iterator[Callable[[str], None]]:
    """Yields a function that shows a text in place of the one before. Nothing is left behind."""
    output = Output()

    def show(text: str) -> None:
        if not host.is_unattended():
            (output.replace if output.shown else output.add)(text_bundle(text))

    try:
        yield show
    finally:
        output.replace(BLANK)
