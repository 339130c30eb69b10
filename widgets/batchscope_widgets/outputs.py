"""A cell's outputs that need no widget, and can be replaced in place.

nbval compares text and ignores pictures and widgets. So that a notebook saved at any level passes, words are
the only output that has text, and an output that has nothing to show is a clear pixel.
"""

import base64
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from IPython.display import DisplayHandle

from . import host

Bundle = dict[str, Any]

_PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAAC0lEQVR4nGNgAAIAAAUAAXpeqz8AAAAASUVORK5CYII="
BLANK: Bundle = {"image/png": _PIXEL}
_LINE_EVERY = 1.0  # seconds


def words(text: str) -> Bundle:
    return {"text/plain": text}


def picture(content: bytes | None, kind: str = "png") -> Bundle:
    return {f"image/{kind}": base64.b64encode(content).decode()} if content else BLANK


class Output:
    """Sends only what differs from what it shows."""

    def __init__(self) -> None:
        self._handle = DisplayHandle()
        self._shown: Bundle | None = None

    def add(self, bundle: Bundle) -> None:
        """To the running cell. If it is in several, they change together."""
        self._shown = bundle
        self._handle.display(bundle, raw=True)

    def replace(self, bundle: Bundle) -> None:
        if self._shown not in (None, bundle):
            self._shown = bundle
            self._handle.update(bundle, raw=True)


@contextmanager
def passing_line(doing: str, total: int) -> Iterator[Callable[[int], None]]:
    """It appears only if the work takes a while, and leaves nothing behind."""
    line, done, is_watched = Output(), 0, not host.is_unattended()
    put, due = line.add, time.monotonic() + _LINE_EVERY

    def advance(count: int) -> None:
        nonlocal done, due, put
        done += count
        if is_watched and time.monotonic() >= due:
            put(words(f"{doing}: {done:,} of {total:,} samples"))
            put, due = line.replace, time.monotonic() + _LINE_EVERY

    try:
        yield advance
    finally:
        line.replace(BLANK)
