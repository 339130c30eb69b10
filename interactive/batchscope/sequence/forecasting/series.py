"""`series`: one or more time series on a regular grid, from a CSV file or a DataFrame."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ...utils.errors import DatasetError
from ...utils.messages import counted, listed, one_of, say, warn
from .tables import numbers_in, read_table
from .times import Grid, Place, parse_times

_TIME_NAMES = [
    "date",
    "time",
    "timestamp",
    "datetime",
    "date_time",
    "ds",
    "t",
    "day",
    "month",
    "year",
    "period",
    "step",
    "日期",
    "时间",
]
_MOST_STEPS_PER_ROW = 10  # once the gaps are filled


def series(
    path: Any,
    *,
    time: str | None = None,
    columns: str | Sequence[str] | None = None,
    time_format: str | None = None,
    gaps: str = "missing",
    encoding: str = "utf-8",
) -> "Series":
    """Reads a CSV file or a DataFrame with a row for each time, and a column for each series.

    Args:
        time: The column of times. Left out, it is a DataFrame's index of times, or has a usual name, or is
            the first if that holds no numbers. Without one, the rows are taken as evenly spaced.
        columns: The series. Left out, they are all columns of numbers.
        time_format: As for `strptime`. Left out, it is detected.
        gaps: "missing" gives a time that has no row missing values. "ignore" takes the rows as evenly spaced.
    """
    one_of(gaps, ("missing", "ignore"), "`gaps`")
    if isinstance(path, str | os.PathLike):
        name = str(file := Path(path).expanduser().absolute())
        table, lines, has_decimal_commas = read_table(file, encoding)
        places = [f"{name}:{line}" for line in lines]
    elif isinstance(path, pd.DataFrame | pd.Series):
        table, name, has_decimal_commas = _with_its_index(pd.DataFrame(path)), "The DataFrame", False
        places = [f"row {row}" for row in range(len(table))]
    else:
        raise TypeError(f"`series` reads a CSV file or a DataFrame, not {type(path).__name__}.")
    table = table.rename(columns=lambda column: str(column).strip())
    if table.empty or table.columns.has_duplicates:
        raise DatasetError(f"{name} is empty." if table.empty else f"{name} has two columns of one name.")
    time = _time_column(table, name, time)
    numbers = _columns_of_numbers(table, name, time, columns, has_decimal_commas, places.__getitem__)
    times = (
        pd.RangeIndex(len(table))
        if time is None
        else parse_times(table[time], time_format, places.__getitem__)
    )
    frame, places = _in_order(pd.DataFrame(numbers, index=times), name, places)
    _warn_of_missing_values(frame, name, places)
    grid = Grid.of(frame.index)
    if gaps == "missing":
        frame, places = _on_the_grid(frame, grid, name, places)
    return Series(frame, places, grid, range(len(frame)))


@dataclass(frozen=True, eq=False, repr=False)
class Series:
    """Some rows of a table of time series. A forecast for them may look back into the rows before."""

    _whole: Any
    _places: list[str]
    _grid: Grid
    _rows: range

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, rows: slice) -> "Series":
        if not isinstance(rows, slice) or rows.step not in (None, 1):
            raise TypeError(
                "A series takes a slice of its rows, such as [:1000]. For values, use to_pandas()."
            )
        return replace(self, _rows=self._rows[rows])

    def __repr__(self) -> str:
        times = self.to_pandas().index
        span = f", from {times[0]} to {times[-1]}" if len(times) else ""
        return f"<Series: {counted(len(self), 'step')} of {listed(self.columns, 8)}{span}>"

    @property
    def columns(self) -> list[str]:
        return list(self._whole.columns)

    def to_pandas(self) -> Any:
        """Returns the rows as a DataFrame, with the times as its index and NaN for what is missing."""
        return self._whole.iloc[self._rows.start : self._rows.stop].copy()

    def split(self, share: float = 0.2) -> "tuple[Series, Series]":
        """Splits the rows into the earlier and the later ones, which are that share or that many."""
        cut = (
            len(self) - int(share)
            if isinstance(share, Integral)
            else math.floor(len(self) * (1 - share) + 1e-6)
        )
        if not 0 < cut < len(self):
            raise ValueError(
                f"`share` must be between 0 and 1, or a number of rows below {len(self):,}, not {share!r}."
            )
        return self[:cut], self[cut:]


def _with_its_index(table: Any) -> Any:
    """Makes an index of times the first column."""
    if isinstance(table.index, pd.PeriodIndex):
        table = table.to_timestamp()
    has_times = isinstance(table.index, pd.DatetimeIndex) or table.index.name is not None
    return table.reset_index(drop=not has_times or table.index.name in table.columns)


def _time_column(table: Any, name: str, given: str | None) -> str | None:
    if given is not None:
        return _named(table, name, [given])[0]
    dated = [each for each in table if pd.api.types.is_datetime64_any_dtype(table[each])]
    usual = [each for each in table if each.lower() in _TIME_NAMES]
    texts = [each for each in usual if not pd.api.types.is_numeric_dtype(table[each])]
    if len(found := dated[:1] or texts or usual) > 1:
        raise DatasetError(
            f"{name} has its time in {listed(list(map(repr, found)))}. Join them into one column, or give "
            f"`time=`."
        )
    first = table.iloc[:, 0]
    is_like_a_date = (
        first.astype(str).str.contains(r"\d[-/.:]\w+[-/.:]\d|^\d{4}-\d\d$|[A-Za-z]{3}\W+\d").iloc[0]
    )
    return found[0] if found else first.name if is_like_a_date else None


def _named(table: Any, name: str, wanted: Sequence[str]) -> list[str]:
    if unknown := [each for each in wanted if str(each).strip() not in table]:
        raise DatasetError(
            f"{name} has no column {unknown[0]!r}. Its columns are: {listed(list(map(repr, table)), 20)}."
        )
    return [str(each).strip() for each in wanted]


def _columns_of_numbers(
    table: Any, name: str, time: str | None, given: Any, has_decimal_commas: bool, place: Place
) -> dict[str, Any]:
    names = [each for each in table if each != time]
    if given is not None:
        names = _named(table, name, [given] if isinstance(given, str) else given)
    read = {each: numbers_in(table[each], has_decimal_commas, place) for each in names}
    numbers = {
        each: values for each, values in read.items() if values is not None and np.isfinite(values).any()
    }
    others = listed([repr(each) for each in names if each not in numbers])
    if not numbers or (others and given is not None):
        raise DatasetError(f"{name} has no numbers{f' in {others}' if others else ' besides its times'}.")
    if others:
        say(f"{name}: left out {others}, with no numbers.")
    return numbers


def _in_order(frame: Any, name: str, places: list[str]) -> tuple[Any, list[str]]:
    """Sorts the rows and their places by time, and drops those that repeat a row."""
    is_copy = pd.DataFrame(frame.to_numpy()).assign(time=frame.index).duplicated().to_numpy()
    if is_copy.any():
        copies = [places[row] for row in np.flatnonzero(is_copy)]
        warn(
            f"Left out {counted(len(copies), 'row')} with a repeated time and the same values: "
            f"{listed(copies)}."
        )
    rows = np.flatnonzero(~is_copy)
    rows = rows[frame.index[rows].argsort(kind="stable")]
    frame = frame.iloc[rows].copy()
    if len(repeats := np.flatnonzero(frame.index.duplicated())):
        first, second = (places[rows[repeats[0] - back]] for back in (1, 0))
        raise DatasetError(
            f"{name} has {counted(len(repeats), 'repeated time')} with other values, such as "
            f"{frame.index[repeats[0]]} "
            f"at {first} and {second}. Keep one row for each time, and give each series a column of its own."
        )
    return frame, [places[row] for row in rows]


def _warn_of_missing_values(frame: Any, name: str, places: list[str]) -> None:
    is_missing = frame.isna()
    found = [
        f"{int(is_missing[each].sum()):,} in {each!r}, first at "
        f"{places[int(is_missing[each].to_numpy().argmax())]}"
        for each in frame
        if is_missing[each].any()
    ]
    if found:
        warn(
            f"{name} has missing values: {'; '.join(found[:5])}. Each takes the last known value as an "
            f"input, and is no target."
        )


def _on_the_grid(frame: Any, grid: Grid, name: str, places: list[str]) -> tuple[Any, list[str]]:
    """Adds a row of missing values for each time in a gap. Its place is that of the row before the gap."""
    times, advice = frame.index, 'To take the rows as evenly spaced, give gaps="ignore".'
    if (count := grid.count_between(times[0], times[-1])) > _MOST_STEPS_PER_ROW * len(times) + 100:
        row = int((times[1:] - times[:-1]).argmax())
        raise DatasetError(
            f"{name} has gaps that are far longer than its data, such as from {times[row]} to "
            f"{times[row + 1]} "
            f"at {places[row + 1]}. {advice}"
        )
    regular = grid.times_from(times[0], count + 1)
    is_rounded = times.dtype.kind == "f"  # as a spreadsheet's day numbers are
    positions = regular.get_indexer(
        times, **({"method": "nearest", "tolerance": grid.step / 50} if is_rounded else {})
    )
    if (is_off := (positions < 0) | (np.diff(positions, prepend=-1) == 0)).any():
        row = int(is_off.argmax())
        raise DatasetError(
            f"{places[row]}: the time {times[row]} lies between the steps of the others. Resample the data. "
            f"{advice}"
        )
    if len(after := np.flatnonzero(np.diff(positions) > 1)):
        some = [
            f"{counted(int(positions[row + 1] - positions[row] - 1), 'step')} after {times[row]} at "
            f"{places[row]}"
            for row in after[:3]
        ]
        warn(
            f"{name} has {counted(len(after), 'gap')}: {'; '.join(some)}. Their values count as missing. "
            f"{advice}"
        )
    regular, rows = (
        regular[: positions[-1] + 1],
        np.searchsorted(positions, np.arange(positions[-1] + 1), "right") - 1,
    )
    return frame.set_axis(regular[positions]).reindex(regular), [places[row] for row in rows]
