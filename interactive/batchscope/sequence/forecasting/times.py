"""Parses a series' times, and finds the regular grid on which they lie."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ...utils.errors import DatasetError

Place = Callable[[int], str]  # names a row

_DAY = pd.Timedelta(days=1)


def parse_times(column: Any, time_format: str | None, place: Place) -> Any:
    """Returns a column as an index of times or of numbers. It reads 01/02 in the order that is regular."""
    if column.isna().any():
        raise DatasetError(f"{place(int(column.isna().to_numpy().argmax()))} has no time.")
    if pd.api.types.is_datetime64_any_dtype(column) or (
        pd.api.types.is_numeric_dtype(column) and not time_format
    ):
        return _dates_or_numbers(pd.Index(column))
    texts = column.astype(str).str.strip()
    readings = [
        _parsed(texts, each) for each in ([time_format] if time_format else _formats_of(texts.iloc[0]))
    ]
    whole = [times for times in readings if not times.isna().any()]
    if not whole:
        row = int(min(readings, key=lambda times: times.isna().sum()).isna().argmax())
        raise DatasetError(
            f"{place(row)}: {texts.iloc[row]!r} is not a time like the others. If it is one, give its "
            f"`time_format=`."
        )
    whole.sort(key=_irregularity)
    if (
        len(whole) > 1
        and not whole[0].equals(whole[1])
        and _irregularity(whole[0]) == _irregularity(whole[1])
    ):
        raise DatasetError(
            f"{place(0)}: the times, such as {texts.iloc[0]!r}, may have the day or the month first. "
            'Give `time_format=`, such as "%d/%m/%Y".'
        )
    return whole[0]


@dataclass(frozen=True)
class Grid:
    """Evenly spaced times. `step` is a number, or one of pandas' offsets."""

    step: Any
    season: int  # the steps in a day, a week or a year, whichever is the shortest of them

    @classmethod
    def of(cls, times: Any) -> "Grid":
        """Finds the commonest step of sorted, distinct times."""
        steps = pd.Series(times[1:] - times[:-1])
        if not isinstance(times, pd.DatetimeIndex):
            step = steps.round(9).mode()[0] if len(steps) else 1
            # Floats may have been rounded, which their mean undoes.
            return cls(
                steps[(steps - step).abs() < step / 50].mean()
                if times.dtype.kind == "f" and len(steps)
                else step,
                1,
            )
        step = steps.mode()[0] if len(steps) else _DAY
        if step >= 28 * _DAY and (times.is_month_end.all() or times.day.nunique() == 1):
            months = round(step / _DAY / 30.44)
            offset = pd.offsets.MonthEnd(months) if times.is_month_end.all() else pd.DateOffset(months=months)
            return cls(offset, max(12 // months, 1))
        if step == _DAY and len(times) > 10 and (times.day_of_week < 5).all():
            return cls(pd.offsets.BDay(), 5)
        period = _DAY if step < _DAY else 7 * _DAY if step < 7 * _DAY else 364 * _DAY
        return cls(pd.DateOffset(days=1) if step == _DAY else step, max(round(period / step), 1))

    def count_between(self, first: Any, last: Any) -> int:
        """Returns about how many steps it takes from one time to another, and never too few."""
        if not isinstance(first, pd.Timestamp):
            return round((last - first) / self.step)
        return (
            int((last - first) / (self.step if isinstance(self.step, pd.Timedelta) else _shortest(self.step)))
            + 1
        )

    def times_from(self, first: Any, count: int) -> Any:
        if isinstance(first, pd.Timestamp):
            return pd.date_range(first, periods=count, freq=self.step)
        return pd.Index(np.round(first + self.step * np.arange(count), 9))


def _shortest(offset: Any) -> Any:
    months = offset.n if isinstance(offset, pd.offsets.MonthEnd) else offset.kwds.get("months")
    return 28 * months * _DAY if months else _DAY


def _dates_or_numbers(times: Any) -> Any:
    """Reads 20240131 as a date, and leaves other numbers as they are."""
    if pd.api.types.is_integer_dtype(times) and 10**7 <= times.min() <= times.max() < 10**8:
        with suppress(ValueError):
            return pd.to_datetime(times.astype(str), format="%Y%m%d")
    return times if isinstance(times, pd.DatetimeIndex) else pd.Index(np.round(times.to_numpy(), 9))


def _formats_of(text: str) -> list[str]:
    if text[:4].isdecimal() and text[4:5] == "-" and text[5:6].isdecimal():
        return ["ISO8601"]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about the order, which is still to be chosen
        orders = (False,) if text[:4].isdecimal() else (False, True)
        guesses = [pd.tseries.api.guess_datetime_format(text, dayfirst=each) for each in orders]
    short_years = [
        f"{first}{mark}{second}{mark}%y{clock}"
        for first, second in (("%m", "%d"), ("%d", "%m"))
        for mark in "/.-"
        for clock in ("", " %H:%M", " %H:%M:%S")
    ]
    return list(dict.fromkeys(filter(None, guesses))) or short_years


def _parsed(texts: Any, time_format: str) -> Any:
    has_offsets = texts.str.contains(r":\d\d(?:\.\d+)? ?(?:Z|[-+]\d\d:?\d*)$").any()
    return pd.DatetimeIndex(pd.to_datetime(texts, format=time_format, errors="coerce", utc=bool(has_offsets)))


def _irregularity(times: Any) -> tuple[bool, int]:
    """Tells whether the times are out of order, and how many lie off their grid or are missing from it."""
    distinct = times.unique().sort_values()
    grid = Grid.of(distinct)
    if (count := grid.count_between(distinct[0], distinct[-1])) <= 100 * len(distinct):
        regular = grid.times_from(distinct[0], count + 1)
        count = len(distinct.symmetric_difference(regular[regular <= distinct[-1]]))
    return not (times.is_monotonic_increasing or times.is_monotonic_decreasing), count
