"""How an inspector shows: as text under `str()`, and as a widget where it is a cell's value."""

from collections.abc import Sequence

from .. import display


class Inspector:
    def __repr__(self) -> str:
        return str(self)

    def _ipython_display_(self) -> None:
        display.show_inspector(self)


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    """The first row is the heading. A column with nothing else in it is left out."""
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in zip(*columns, strict=True)]
