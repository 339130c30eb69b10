"""Reads a CSV file of numbers, as spreadsheets save it."""

import csv
import io
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ...utils.errors import DatasetError
from ..formats.rows import read_lines
from .times import Place

_DELIMITERS = ("\t", ";", ",", "|")
_MISSING = ("", "?", "-", ".", "#DIV/0!", "#VALUE!", "missing")  # besides pandas' own
_TITLE_LINES = 10


def read_table(file: Path, encoding: str) -> tuple[Any, list[int], bool]:
    """Returns a table, the line of each row, and whether a comma in a number is a decimal comma."""
    numbered = [
        (number, line) for number, line in enumerate(read_lines(file, encoding), 1) if line.strip(" \t,;")
    ]
    if not numbered:
        raise DatasetError(f"{file} is empty.")
    some = [line for _, line in numbered[:100]]
    delimiter = max(_DELIMITERS, key=lambda mark: sum(mark in line for line in some))
    titles = next(
        (place for place, line in enumerate(some[:_TITLE_LINES]) if delimiter in line.rstrip(delimiter)), 0
    )
    header, *rows = numbered[titles:]
    has_header = not _is_a_number(header[1].split(delimiter)[-1])
    rows = (
        [row for row in rows if row[1] != header[1]] if has_header else [header, *rows]
    )  # joined files repeat it
    if not rows:
        raise DatasetError(f"{file} has a header, but no rows.")
    width = len(next(csv.reader([header[1]], delimiter=delimiter)))
    if long := next(
        (
            number
            for number, line in rows
            if '"' not in line and line.rstrip(delimiter + " ").count(delimiter) >= width
        ),
        None,
    ):
        raise DatasetError(f"{file}, line {long}, has more cells than the {width} of the first line.")
    text = "\n".join([header[1]] * has_header + [line.rstrip(delimiter + " ") for _, line in rows])
    try:
        table = pd.read_csv(
            io.StringIO(text),
            sep=delimiter,
            header=0 if has_header else None,
            names=None if has_header else range(width),
            index_col=False,
            skipinitialspace=True,
            low_memory=False,
        )
    except ValueError as error:
        raise DatasetError(f"{file} is not a table: {error}") from None
    if len(table) != len(rows):
        raise DatasetError(f"{file} has a quote that is not closed on its line.")
    is_unnamed = table.columns.astype(str).str.startswith("Unnamed: ")
    is_spare = is_unnamed & (
        table.isna().all().to_numpy() | table.eq(np.arange(len(table)), axis=0).all().to_numpy()
    )
    return (
        table.loc[:, ~is_spare],
        [number for number, _ in rows],
        delimiter != ",",
    )  # without pandas' own index


def numbers_in(column: Any, has_decimal_commas: bool, place: Place) -> Any:
    """Returns a column as floats with NaN for what is missing, or `None` if it is a column of text."""
    if pd.api.types.is_numeric_dtype(column):
        values = column.to_numpy(float, na_value=np.nan)
    else:
        texts = column.astype(str).str.strip().where(column.notna(), "")
        is_missing = texts.isin(_MISSING).to_numpy()
        # With three digits after each, a comma may as well mark thousands.
        if has_decimal_commas and texts.str.fullmatch(r"[-+]?(\d*,(\d{1,2}|\d{4,})|(0|\d{4,}),\d+)").any():
            texts = texts.where(texts.str.contains(".", regex=False), texts.str.replace(",", "."))
        values = pd.to_numeric(texts, errors="coerce").to_numpy(float, na_value=np.nan)
        if (is_wrong := np.isnan(values) & ~is_missing).any():
            if texts[~is_missing].str.match(r"[-+$€£¥(]*\s*\.?\d").mean() < 0.5:
                return None
            row = int(is_wrong.argmax())
            raise DatasetError(
                f"{place(row)}: {column.name!r} has {texts.iloc[row]!r}, which is not a plain number. "
                "Write it with a decimal point, and with no unit or mark for thousands, or choose other "
                "`columns=`."
            )
    if (is_huge := np.abs(values) > np.finfo(np.float32).max).any():
        raise DatasetError(
            f"{place(row := int(is_huge.argmax()))}: {column.name!r} has {values[row]}, which is too large."
        )
    return values


def _is_a_number(cell: str) -> bool:
    return bool(pd.to_numeric(pd.Series([cell.strip(' "').replace(",", ".")]), errors="coerce").notna()[0])
