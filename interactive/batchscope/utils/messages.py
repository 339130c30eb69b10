"""Prints messages and warnings, and formats the numbers, shapes, lists and tables in them."""

import re
import sys
import warnings
from collections.abc import Collection, Sequence
from pathlib import Path
from types import FrameType
from typing import Any

_PACKAGE = str(Path(__file__).parents[1])
# Control characters but the line break and the tab, and those that turn the direction of text.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class BatchscopeWarning(UserWarning):
    """Something that the user would want to know, though the work can go on."""


def kernel() -> Any:
    """The Jupyter kernel that this code runs in, if it runs in one."""
    ipython = sys.modules.get("IPython")
    return getattr(ipython and ipython.get_ipython(), "kernel", None)


def printable(text: str) -> str:
    """Spells out the escape codes in the user's text, such as a file's name, so that they stay text."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def say(message: str) -> None:
    """Prints a message for the user."""
    # Notebooks paint stderr red; in a terminal, stdout belongs to the user's program.
    print(printable(message), file=sys.stderr if kernel() is None else sys.stdout, flush=True)


def warn(message: str) -> None:
    """Warns from the user's line, however deep in the package the cause was found."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(printable(message), BatchscopeWarning, stacklevel=level)


def counted(number: int, noun: str, plural: str | None = None) -> str:
    """A number with its noun, such as "1 box" or "1,200 boxes"."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def shortened(text: str, most: int) -> str:
    """The text, cut to `most` characters with an ellipsis."""
    return text if len(text) <= most else text[: most - 1] + "…"


def number_text(value: float) -> str:
    """A number to four digits, but a whole one such as a token's id in full."""
    return f"{value:.0f}" if 1000 <= abs(value) < 1e12 and value % 1 == 0 else f"{value:.4g}"


def shape_text(shape: Sequence[int]) -> str:
    return "×".join(map(str, shape)) or "scalar"


def bytes_text(count: float) -> str:
    power = min(max(int(count).bit_length() - 1, 0) // 10, 3)
    return f"{float(f'{count / 1024**power:.3g}'):g} {('B', 'KB', 'MB', 'GB')[power]}"


def error_text(error: BaseException | None) -> str:
    return shortened(f"{type(error).__name__}: {error}".strip().removesuffix(":"), 1000)


def listed(items: Sequence[object], most: int = 5) -> str:
    """The first `most` items, joined by commas, and a count of the rest."""
    shown = printable(", ".join(map(str, items[:most])))
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Returns the lines of a table whose first row is the heading. Empty columns are left out."""
    columns = [
        column for column in zip(*(map(printable, row) for row in rows), strict=True) if any(column[1:])
    ]
    widths = [max(map(len, column)) for column in columns]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in zip(*columns, strict=True)]


def one_of(value: Any, choices: Collection[Any], name: str) -> Any:
    """Returns the value, or raises an error that lists the choices."""
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value
