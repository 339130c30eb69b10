"""Reads CSV and TSV, with a header or without."""

import csv
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from statistics import mode
from typing import Any

from ...utils.errors import DatasetError
from ...utils.messages import warn
from .rows import Columns, TextRow

Record = tuple[int, list[str]]  # the line on which it starts, and its cells

_DELIMITERS = ("\t", ",", ";", "|")
_HEADER_SEARCH_ROWS = 10  # the header is among this many first rows
_MAX_CELL = 2**24


def read(file: Path, lines: list[str], columns: Columns) -> Iterator[TextRow]:
    header = None if columns.are_numbered else _find_header(lines, columns)
    if header is None:
        delimiter = _likeliest_delimiter(lines)
        records = _records(file, lines, delimiter)
        places, width = _headerless_columns(file, records, delimiter, columns)
    else:
        delimiter, first, names = header
        places, width = columns.find(names), len(names)
        if columns.missing(places):
            raise columns.not_found(file, names)
        records = _drop_repeated_headers(file, _records(file, lines, delimiter, first), names)
    _check_stray_quotes(file, records, delimiter, places["label"])
    for line, cells in records:
        if len(cells) > width:
            raise DatasetError(
                f"{file}, line {line}, has {len(cells)} cells where there are {width} columns. "
                f"A text that holds {delimiter!r} must be in quotes."
            )
        cells += [""] * (width - len(cells))
        yield TextRow.of(line, {role: cells[place] for role, place in places.items()})


def _find_header(lines: list[str], columns: Columns) -> tuple[str, int, list[str]] | None:
    """Returns the header's delimiter, line number and column names. The lines above it are a title."""
    filled = ((number, line) for number, line in enumerate(lines, 1) if line.strip(" \t,;"))
    for number, line in islice(filled, _HEADER_SEARCH_ROWS):
        for delimiter in _DELIMITERS:
            names = _trimmed(_first_record(line, delimiter))
            if {"text", "label"} <= columns.find(names).keys():
                return delimiter, number, names
    return None


def _likeliest_delimiter(lines: list[str]) -> str:
    some = list(islice(filter(str.strip, lines), 100))
    return max(
        _DELIMITERS, key=lambda delimiter: sum(len(_first_record(line, delimiter)) > 1 for line in some)
    )


def _headerless_columns(
    file: Path, records: list[Record], delimiter: str, columns: Columns
) -> tuple[dict[str, int], int]:
    """Returns each column's index and the number of columns, for a file with no known header."""
    width = mode([len(cells) for _, cells in records if len(cells) > 1] or [1])
    if columns.are_numbered:
        return _numbered_columns(file, records, width, columns)
    rows = [cells for _, cells in records if len(cells) == width]
    if width == 1:
        raise DatasetError(
            f"{file} has neither columns, nor JSON, nor `__label__`, nor CoNLL tags. Its first line is "
            f"{records[0][1][0][:80]!r}. Split it yourself, and call bs.sequence.dataset(texts, labels)."
        )
    if delimiter != "\t" or width != 2 or columns != Columns() or _is_header(rows, columns):
        raise columns.not_found(file, rows[0], ". If that is not a header, give numbers: text=0, label=1")
    if len(rows) >= 10 and len({text for text, _ in rows}) * 2 < len({label for _, label in rows}):
        raise DatasetError(
            f"{file} seems to have its labels first. If so, give text=1, label=0; if not, text=0, label=1."
        )
    return {"text": 0, "label": 1}, 2


def _numbered_columns(
    file: Path, records: list[Record], width: int, columns: Columns
) -> tuple[dict[str, int], int]:
    """Returns each column's index and the number of columns, when the user gave columns by number."""
    usual = {"text": 1, "label": 0} if columns.text == 1 or columns.label == 0 else {"text": 0, "label": 1}
    given: dict[str, Any] = usual | {
        role: place for role, place in columns.by_role.items() if place is not None
    }
    if "features" in given:  # which many rows may lack
        width = max([width, *(len(cells) for _, cells in records)])
    if not all(isinstance(place, int) and -width <= place < width for place in given.values()):
        raise DatasetError(f"{file} has {width} columns. Give each by its number, from 0 to {width - 1}.")
    if given["text"] % width == given["label"] % width:
        raise DatasetError(f"`text` and `label` both mean column {given['text'] % width} of {file}.")
    rows = [[cells[given["text"]], cells[given["label"]]] for _, cells in records if len(cells) == width]
    if len(rows) > 1 and _is_header(rows, Columns()):
        warn(f"{file} is read with no header, but {rows[0]} looks like one. If it is, give those names.")
    return given, width


def _is_header(rows: list[list[str]], columns: Columns) -> bool:
    """Returns whether the first row looks like a header.

    It does if it has a usual name, or a label that never comes again among labels that all do.
    """
    labels = Counter(label for _, label in rows[1:])
    text, label = rows[0]
    is_odd_one_out = min(labels.values(), default=0) > 2 and len(text.split()) <= 2
    return label not in labels and (is_odd_one_out or bool(columns.find(rows[0])))


def _drop_repeated_headers(file: Path, records: list[Record], names: list[str]) -> list[Record]:
    """Drops repeats of the header, which concatenated files have."""
    if repeat := next((line for line, cells in records if cells == names), None):
        warn(f"{file} repeats its header, first on line {repeat}. That is left out.")
    return [(line, cells) for line, cells in records if cells != names]


def _records(file: Path, lines: list[str], delimiter: str, skipped: int = 0) -> list[Record]:
    """Parses the lines after the first `skipped` into records, and leaves out the empty ones."""
    records, last = [], skipped
    reader = csv.reader(
        (f"{line}\n" for line in lines[skipped:]), delimiter=delimiter, strict=True, skipinitialspace=True
    )
    usual_limit = csv.field_size_limit(_MAX_CELL)
    try:
        for cells in reader:
            records.append((last + 1, _trimmed(cells)))
            last = skipped + reader.line_num
    except csv.Error as error:
        if delimiter != "\t":
            raise DatasetError(
                f'{file}, line {last + 1}: a quote is out of place ({error}). Inside quotes, write it as "".'
            ) from None
        records = []
    finally:
        csv.field_size_limit(usual_limit)
    # Most TSV files don't quote their cells, so a stray quote would join lines.
    if delimiter == "\t" and (
        not records or any("\t" in cell and "\n" in cell for _, cells in records for cell in cells)
    ):
        numbered = enumerate(lines[skipped:], skipped + 1)
        records = [(number, _trimmed(line.split("\t"))) for number, line in numbered]
    return [record for record in records if record[1]]


def _check_stray_quotes(file: Path, records: list[Record], delimiter: str, place: int) -> None:
    """Raises if two stray quotes made one cell of the rows between them, which is still valid CSV."""
    labels = {cells[place].strip() for _, cells in records if -len(cells) <= place < len(cells)}
    for line, cells in records:
        for cell in (cell for cell in cells if "\n" in cell):
            first, *_, last = (part.split(delimiter) for part in cell.split("\n"))
            if (len(first) > 1 and first[-1] in labels) or (
                len(last) > 1 and last[0] in labels and place == 0
            ):
                raise DatasetError(
                    f"{file}, line {line}: a quote opens here and takes in the rows that follow. "
                    'If it is part of the text, put the text in quotes and write it as "".'
                )


def _first_record(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), [])


def _trimmed(cells: list[str]) -> list[str]:
    """Removes the empty cells at a row's end."""
    while cells and not cells[-1].strip():
        cells.pop()
    return cells
