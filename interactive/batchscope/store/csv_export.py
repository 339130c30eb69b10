"""Exports a run's numbers as CSV, with a row for each step and a column for each series."""

import csv
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

_ROWS_AT_A_TIME = 10_000


def write_csv(history: Mapping[str, Any], file: Path) -> None:
    """Writes a CSV file, in which a missing value is an empty cell and a NaN is "nan"."""
    columns = dict(history)
    steps = np.unique(np.concatenate([np.empty(0, int), *(series.steps for series in columns.values())]))
    with _writer(file) as writer:
        writer.writerow(["step", *map(_as_text, columns)])
        for first in range(0, len(steps), _ROWS_AT_A_TIME):
            some = steps[first : first + _ROWS_AT_A_TIME]
            writer.writerows(
                zip(some.tolist(), *(_cells(each, some) for each in columns.values()), strict=True)
            )


def write_rows(file: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with _writer(file) as writer:
        writer.writerow(header)
        writer.writerows([_as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)


@contextmanager
def _writer(file: Path) -> Iterator[Any]:
    # The byte-order mark tells Excel the encoding.
    with file.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as lines:
        yield csv.writer(lines)


def _cells(series: Any, steps: np.ndarray) -> list[float | None]:
    own = slice(*series.steps.searchsorted([steps[0], steps[-1] + 1]))
    values = dict(zip(series.steps[own].tolist(), series.values[own].tolist(), strict=True))
    return list(map(values.get, steps.tolist()))


def _as_text(name: str) -> str:
    """Quotes a name that a spreadsheet would take for a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name
