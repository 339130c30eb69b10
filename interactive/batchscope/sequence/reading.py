"""Decides what a dataset's rows are: texts or pairs, with classes, numbers, several classes or tags."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from ..utils.messages import listed, one_of, say, warn
from .examples import Example, is_missing, parse_example, parse_label, parse_text
from .formats.rows import Classes, TextRow
from .tags import marks_entities

LABEL_TYPES = ("class", "number", "multi_label", "tags")

_SPREADSHEET_ERROR = re.compile(r"#(N/A|NV|REF!|VALUE!|DIV/0!|NAME\?|NUM!|NULL!|SPILL!|CALC!|ERROR!)")
_MOST_GRADES = 20  # distinct decimal labels that may be classes, as half stars are
_LONGEST_TOKEN = 12  # characters


@dataclass(frozen=True)
class Reading:
    """How rows become `Example`s. What is `None` is still to be detected.

    Args:
        is_first: Reads as format 1 did, which knew only single texts with a class or tags.
    """

    pairs: bool | None = None
    label_type: str | None = None
    is_first: bool = False

    def __post_init__(self) -> None:
        if self.label_type is not None:
            one_of(self.label_type, LABEL_TYPES, "`label_type`")

    def for_rows(self, rows: Sequence[TextRow], name: str) -> "Reading":
        """Detects what has not been given, and warns where the rows could be read in another way."""
        if self.is_first:
            return self
        label_type = self.label_type or _label_type(rows, name)
        pairs = label_type != "tags" and _are_pairs(rows, name) if self.pairs is None else self.pairs
        return replace(self, pairs=pairs, label_type=label_type)

    def example(self, row: TextRow) -> Example:
        """Reads a row. It has no label if its cell is empty, or holds a spreadsheet's error."""
        if self.is_first:
            return parse_example(row.text, row.label, row.features)
        text, second = _pair_in(row) if self.pairs else (row.text, None)
        label = _plain(row.label)
        if is_missing(label) or (isinstance(label, str) and _SPREADSHEET_ERROR.fullmatch(label.strip())):
            label = None
        if self.label_type == "tags":
            return parse_example(
                text, label.split() if isinstance(label, str) and label else label, row.features
            )
        example = parse_example(text, None, row.features)
        example.second = second
        if self.label_type == "multi_label":
            example.labels = None if label is None else _classes_in(label)
        else:
            example.label = _number(label) if self.label_type == "number" else _class(label)
        return example


def _label_type(rows: Sequence[TextRow], name: str) -> str:
    labels = [_plain(row.label) for row in rows]
    if lists := [(row, each) for row, each in zip(rows, labels, strict=True) if isinstance(each, list)]:
        return _type_of_lists(lists, name)
    written = {str(each).strip() for each in labels if not is_missing(each)}
    written = {each for each in written if each and not _SPREADSHEET_ERROR.fullmatch(each)}
    try:
        numbers = {_number(each) or 0.0 for each in written}
    except ValueError:
        return "class"
    if all(each.is_integer() for each in numbers):
        return "class"
    are_halves = all((2 * each).is_integer() for each in numbers)
    if len(numbers) <= _MOST_GRADES and (are_halves or len(numbers) <= len(rows) / 2):
        warn(
            f"The labels of {name} are decimals ({listed(sorted(numbers))}), and are read as classes. "
            'For regression give label_type="number", and to keep them label_type="class".'
        )
        return "class"
    say(f'The labels of {name} are read as numbers, for regression. label_type="class" makes them classes.')
    return "number"


def _type_of_lists(lists: Sequence[tuple[TextRow, list[Any]]], name: str) -> str:
    def fits(row: TextRow, tags: list[Any]) -> bool:
        with suppress(ValueError):
            return bool(parse_example(row.text, tags))
        return False

    if any(isinstance(each, Classes) for _, each in lists):
        return "multi_label"
    items = [item for _, each in lists for item in each]
    if not all(isinstance(item, str | int) for item in items) or marks_entities(list(map(str, items))):
        return "tags"  # or spans, which that refuses
    fitting, longest = sum(fits(*each) for each in lists), max(len(each) for _, each in lists)
    if fitting == len(lists) and longest == 1:
        warn(
            f"Each text of {name} is one token with a list of one label, which is read as its tag. "
            'If they are classes, give label_type="class" or "multi_label", and otherwise label_type="tags".'
        )
    repeat = any(len(set(each)) < len(each) for _, each in lists)  # as a text's classes never do
    if fitting == len(lists) or repeat or (longest > 1 and fitting > 0.8 * len(lists)):
        return "tags"
    return "multi_label" if longest > 1 else "class"


def _are_pairs(rows: Sequence[TextRow], name: str) -> bool:
    if any(row.second is not None for row in rows):
        return True
    texts = [_plain(row.text) for row in rows]
    if not texts or not all(isinstance(each, list) and len(each) == 2 for each in texts):
        return False
    are_tokens = (
        all(len(str(part).split()) <= 1 and len(str(part)) <= _LONGEST_TOKEN for part in each)
        for each in texts
    )
    if sum(are_tokens) <= len(texts) / 2:
        return True
    warn(
        f"Each text of {name} is a list of two words, which are read as its tokens. "
        "If they are a pair of texts, give pairs=True, and otherwise pairs=False."
    )
    return False


def _pair_in(row: TextRow) -> tuple[Any, str]:
    pair = _plain(row.text)
    if row.second is not None or not isinstance(pair, list):
        pair = [row.text, row.second]
    if len(pair) != 2:
        raise ValueError(f"a pair must have two texts, not {len(pair)}")
    first, second = (each if isinstance(each, str) else " ".join(each) for each in map(parse_text, pair))
    return first, second


def _class(label: Any) -> Any:
    if isinstance(label, list) and len(label) > 1:
        raise ValueError(f'there are {len(label)} labels. For several classes, give label_type="multi_label"')
    return parse_label(next(iter(label), None) if isinstance(label, list) else label)


def _classes_in(label: Any) -> list[Any]:
    """Reads a list, a printed list, or names with commas, semicolons, bars or Doccano's # between them."""
    if isinstance(label, str):
        label = [each.strip(" '\"") for each in re.split(r"[,;|，；]|#(?=\w)", label.strip().strip("[]"))]  # noqa: RUF001
    parsed = map(parse_label, label if isinstance(label, list) else [label])
    return list(dict.fromkeys(each for each in parsed if each is not None))


def _number(label: Any) -> float | None:
    if label is None or label == "":
        return None
    # With three digits after it, a comma may as well mark thousands.
    written = re.sub(r"^(-?\d+),(\d{1,2}|\d{4,})$|^(-?0),(\d+)$", r"\1\3.\2\4", str(label).strip())
    with suppress(ValueError):
        if math.isfinite(number := float(written)) and "_" not in written:
            return number
    raise ValueError(f"the label {label!r} is not a plain number")


def _plain(value: Any) -> Any:
    """Makes an array or a tuple a list, and a NumPy scalar Python's."""
    return (
        value.tolist()
        if hasattr(value, "tolist")
        else list(value)
        if isinstance(value, tuple | set)
        else value
    )
