"""Reads JSON Lines, a JSON array, and fastText's lines."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...utils.errors import DatasetError
from .rows import Classes, Columns, TextRow

FASTTEXT = "__label__"

_NEXT_ITEM = re.compile(r"[^\s,]")


def json_records(file: Path, lines: list[str]) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yields the objects of JSON Lines or of a JSON array, each with the line on which it starts."""
    is_array = next(filter(str.strip, lines), "").lstrip().startswith("[")
    for number, record in _items(file, "\n".join(lines)) if is_array else _values(lines):
        if not isinstance(record, dict):
            why = f" ({record})" if isinstance(record, str) else ""
            raise DatasetError(f"{file}, line {number}, is not a JSON object{why}. Each line must hold one.")
        yield number, record


def _values(lines: list[str]) -> Iterator[tuple[int, Any]]:
    """Yields each line's value, or else why it has none."""
    for number, line in enumerate(lines, 1):
        if line.strip():
            try:
                yield number, json.loads(line)
            except (ValueError, RecursionError) as error:
                yield number, getattr(error, "msg", error)


def _items(file: Path, text: str) -> Iterator[tuple[int, Any]]:
    decoder, number, counted_to, place = json.JSONDecoder(), 1, 0, text.index("[") + 1
    while (found := _NEXT_ITEM.search(text, place)) and found[0] != "]":
        number, counted_to = number + text.count("\n", counted_to, found.start()), found.start()
        try:
            item, place = decoder.raw_decode(text, found.start())
        except (ValueError, RecursionError) as error:
            line, why = getattr(error, "lineno", number), getattr(error, "msg", error)
            raise DatasetError(f"{file}, line {line}, is not valid JSON ({why}).") from None
        yield number, item
    if found is None or text[found.end() :].strip():
        raise DatasetError(
            f"{file} does not end with its JSON array. It may have been cut, or joined to another."
        )


def read_json(file: Path, lines: list[str], columns: Columns) -> Iterator[TextRow]:
    keys: dict[str, str] = {}
    for number, record in json_records(file, lines):
        found = columns.find(names := list(record))
        if not keys and set(columns.missing(found)) - {"features"}:
            raise columns.not_found(f"{file}, line {number},", names)
        keys = {role: names[place] for role, place in found.items()} | keys  # features may first come later
        if keys["text"] not in record:
            raise DatasetError(f"{file}, line {number}, has no {keys['text']!r}.")
        yield TextRow.of(number, {role: record.get(key) for role, key in keys.items()})
    if columns.features is not None and keys and "features" not in keys:
        raise columns.not_found(file, names)


def read_fasttext(file: Path, lines: list[str], _columns: Columns) -> Iterator[TextRow]:
    for number, line in enumerate(lines, 1):
        words = line.split()
        labels = [word.removeprefix(FASTTEXT) for word in words if word.startswith(FASTTEXT)]
        if words:
            text = " ".join(word for word in words if not word.startswith(FASTTEXT))
            yield TextRow(number, text, Classes(labels) if len(labels) > 1 else next(iter(labels), None))
