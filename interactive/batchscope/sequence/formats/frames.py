"""Reads the tables that a library opens: DataFrames, Hugging Face datasets, Parquet and Excel."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from ...utils.errors import DatasetError
from ...utils.extras import require
from ...utils.messages import listed, warn
from .rows import Columns, TextRow

ENGINES = {".parquet": "pyarrow", ".xlsx": "openpyxl", ".xlsm": "openpyxl", ".xls": "xlrd"}

_HEADER_SEARCH_ROWS = 10


def is_a_table(data: object) -> bool:
    return hasattr(data, "itertuples") or hasattr(data, "column_names")


def rows_of_table(table: Any, columns: Columns) -> Iterator[TextRow]:
    """Reads a DataFrame or a Hugging Face dataset, whose class ids become their names."""
    if hasattr(table, "itertuples"):
        return _rows("The DataFrame", list(table.columns), enumerate(table.itertuples(False, None)), columns)
    if isinstance(table.column_names, dict):
        raise DatasetError(f"This has several splits. Give one of them: {listed(list(map(repr, table)))}.")
    header = list(table.column_names)
    places = _places("The dataset", header, columns)
    wanted = [header[place] for place in places.values()]
    feature = (table.features or {}).get(header[places["label"]])
    names = getattr(getattr(feature, "feature", feature), "names", None)

    def named(label: Any) -> Any:
        if isinstance(label, list):
            return list(map(named, label))
        return label if names is None or label is None else names[label] if label >= 0 else None

    records = (
        dict(zip(places, map(each.get, wanted), strict=True))
        for each in table.with_format(None).select_columns(list(set(wanted)))
    )
    return (TextRow.of(number, each | {"label": named(each["label"])}) for number, each in enumerate(records))


def rows_of_file(file: Path, columns: Columns) -> Iterator[TextRow]:
    """Reads Parquet, whose rows count from 1, or a workbook's first sheet."""
    import pandas as pd

    require(engine := ENGINES[file.suffix.lower()], f"A {file.suffix} file")
    file.stat()  # raises if there is none
    try:
        if engine == "pyarrow":
            table = pd.read_parquet(file, engine)
            return _rows(file, list(table.columns), enumerate(table.itertuples(False, None), 1), columns)
        sheets = pd.read_excel(file, None, header=None, dtype=object, keep_default_na=False, engine=engine)
    except DatasetError:
        raise
    except Exception as error:  # each engine has errors of its own
        raise DatasetError(f"{file} can't be read as {file.suffix}: {error}") from None
    if not (filled := {name: sheet for name, sheet in sheets.items() if not sheet.empty}):
        raise DatasetError(f"{file} is empty.")
    (name, sheet), *others = filled.items()
    if others:
        warn(
            f"{file} has several sheets, and only {name!r} is read. For another, give load a "
            f"pandas.read_excel of it."
        )
    numbered = enumerate(sheet.itertuples(False, None), 1)
    rows = (
        (number, [_cell(each) for each in cells])
        for number, cells in numbered
        if any(str(each).strip() for each in cells)
    )
    top = list(islice(rows, _HEADER_SEARCH_ROWS))
    if columns.are_numbered:
        return _rows(file, range(sheet.shape[1]), chain(top, rows), columns)
    first = next(
        (
            place
            for place, (_, cells) in enumerate(top)
            if not columns.missing(columns.find(list(map(str, cells))))
        ),
        0,
    )
    return _rows(file, top[first][1] if top else [], chain(top[first + 1 :], rows), columns)


def _cell(value: Any) -> Any:
    """Makes text of what a spreadsheet has taken for a date."""
    return str(value).removesuffix(" 00:00:00") if hasattr(value, "isoformat") else value


def _rows(
    name: object, header: Sequence[Any], rows: Iterable[tuple[int, Sequence[Any]]], columns: Columns
) -> Iterator[TextRow]:
    places = _places(name, header, columns)
    return (
        TextRow.of(number, {role: cells[place] for role, place in places.items()}) for number, cells in rows
    )


def _places(name: object, header: Sequence[Any], columns: Columns) -> dict[str, int]:
    names = list(map(str, header))
    numbers = {
        role: given
        for role, given in columns.by_role.items()
        if isinstance(given, int) and -len(names) <= given < len(names)
    }
    if columns.missing(places := columns.find(names) | numbers):
        raise columns.not_found(name, names)
    return places
