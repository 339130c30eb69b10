"""Detects a text file's format, and reads its rows. It needs no torch."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from ...utils.errors import DatasetError
from ...utils.messages import one_of
from . import chats, conll, frames, lines, tables
from .rows import Columns, TextRow, read_lines

_READERS: dict[str, Callable[[Path, list[str], Columns], Iterable[TextRow]]] = {
    "table": tables.read,
    "jsonl": lines.read_json,
    "fasttext": lines.read_fasttext,
    "conll": conll.read,
}


def read_rows(file: Path, columns: Columns, encoding: str, format: str | None) -> Iterable[TextRow]:
    if format is not None:
        one_of(format, [*_READERS, "chat"], "`format`")
    if file.suffix.lower() in frames.ENGINES and not file.is_dir():
        return frames.rows_of_file(file, columns)
    content = read_lines(file, encoding)
    return _READERS[format or _detect_format(file, content)](file, content, columns)


def holds_chats(file: Path, encoding: str) -> bool:
    """Tells whether a file is JSON whose first object is a chat or a bare text, and not a labelled text."""
    if file.suffix.lower() in frames.ENGINES:
        return False
    content = read_lines(file, encoding)
    if _detect_format(file, content) != "jsonl":
        return False
    _, first = next(lines.json_records(file, content), (0, dict[str, Any]()))
    is_labelled = not Columns().missing(Columns().find(list(first)))
    return not is_labelled and (chats.is_chat(first) or list(first) == ["text"])


def _detect_format(file: Path, content: list[str]) -> str:
    suffix, first = file.suffix.lower(), next((line.strip() for line in content if line.strip()), "")
    if not first:
        raise DatasetError(f"{file} is empty.")
    if suffix in (".jsonl", ".ndjson", ".json") or (first.startswith("{") and first.endswith("}")):
        return "jsonl"
    labels = [word for word in first.split() if word.startswith(lines.FASTTEXT)]
    if labels and not (suffix == ".csv" and "," in labels[0].rstrip(",")):
        return "fasttext"
    is_conll = suffix.startswith((".conll", ".iob", ".bio")) or (suffix != ".csv" and conll.has_tags(content))
    return "conll" if is_conll else "table"
