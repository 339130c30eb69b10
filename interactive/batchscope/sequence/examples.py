"""`Example`, a text dataset's item, and the parsing of its text, label and features."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

Label = str | int

SEPARATOR = "[SEP]"  # the token between the texts of a pair

_DECIMAL_COMMA = re.compile(r":[-+]?\d+,\d+(?![^\s,;]*:)")


@dataclass
class Example:
    """An item of a text dataset.

    Args:
        text: A string, or its tokens ready-made.
        label: Its class, or a float to predict.
        tags: One for each token.
        features: Sparse side features: each one's value, by name.
        second: The second text of a pair.
        labels: Its classes, where a text may have several or none.
    """

    text: str | list[str]
    label: Label | float | None = None
    tags: list[str] | None = None
    features: dict[str, float] | None = None
    second: str | None = None
    labels: list[Label] | None = None


def whole_text(example: Example) -> str:
    """Returns an example's text, or both of a pair, as one string."""
    text = example.text if isinstance(example.text, str) else " ".join(example.text)
    return text if example.second is None else f"{text} {SEPARATOR} {example.second}"


def label_names(example: Example) -> list[str]:
    """Returns an example's tags, or else its classes or its label."""
    if example.tags is not None:
        return example.tags
    return list(map(str, [example.label] if example.labels is None else example.labels))


def parse_example(text: Any, label: Any, features: Any = None) -> Example:
    """Builds an `Example` from values as a file or a user gives them. A list as `label` holds the tags."""
    text, label = parse_text(text), label.tolist() if hasattr(label, "tolist") else label
    if not isinstance(label, list | tuple):
        return Example(text, parse_label(label), features=parse_features(features))
    for tag in label:
        if is_missing(tag) or isinstance(tag, list | tuple | Mapping):  # such as doccano's spans
            raise ValueError(f"each token needs a tag, such as 'B-PER' or 'O', not {tag!r}")
    tokens = text if isinstance(text, list) else text.split()
    if len(tokens) != len(label) == len(text):  # a tag for each character, as for Chinese
        tokens = list(text)
    if len(tokens) != len(label):
        raise ValueError(f"there are {len(tokens)} tokens but {len(label)} tags")
    return Example(tokens, None, [str(tag).strip() for tag in label])


def parse_features(given: Any) -> dict[str, float] | None:
    """Parses side features into each one's value, by name.

    They may be names or `name:value` pairs, as text or in a list; a dict; or a row of a SciPy matrix.
    """
    if given is None:
        return None
    if hasattr(given, "tocoo"):
        given = zip(given.tocoo().col.tolist(), given.tocoo().data.tolist(), strict=True)
    elif isinstance(given, str):
        if unclear := _DECIMAL_COMMA.search(given):
            raise ValueError(f"the feature value {unclear[0][1:]!r} must be written with a point")
        given = re.findall(r"[^\s,;]+", given)
    elif not isinstance(given, Iterable):
        raise ValueError(f"features must be names or name:value pairs, not {given!r}")
    features: dict[str, float] = {}
    for name, value in given.items() if isinstance(given, Mapping) else map(_parse_feature, given):
        if not isinstance(value, Real) or not math.isfinite(value):
            raise ValueError(f"the feature {name!r} has the value {value!r}, which is not a finite number")
        features[str(name)] = features.get(str(name), 0.0) + float(value)
    return features


def _parse_feature(feature: Any) -> tuple[Any, Any]:
    """Returns one feature's name and value. A bare name has the value 1."""
    if isinstance(feature, list | tuple) and len(feature) == 2:
        return tuple(feature)
    if isinstance(feature, float):
        raise ValueError(f"features must be names or name:value pairs, not a dense row with {feature}")
    name, _, value = str(feature).rpartition(":")
    is_number = re.fullmatch(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf)", value, re.IGNORECASE)
    return (name, float(value)) if name and is_number else (feature, 1.0)


def parse_text(text: Any) -> str | list[str]:
    if is_missing(text):
        return ""
    if isinstance(text, str | Real):
        return str(text).strip()
    if isinstance(text, Mapping | bytes) or not isinstance(text, Iterable):
        raise ValueError(f"a text must be a string or a list of tokens, not {type(text).__name__}")
    return [str(token) for token in (text.tolist() if hasattr(text, "tolist") else text)]


def parse_label(label: Any) -> Label | None:
    if is_missing(label):
        return None
    if isinstance(label, bool):
        return label
    if isinstance(label, Integral) or (isinstance(label, float) and label.is_integer()):
        return int(label)
    if not isinstance(label, str | float):
        raise ValueError(f"a label must be a string or a whole number, not {type(label).__name__}")
    # pandas writes 1 as 1.0 once a column has an empty cell.
    return re.sub(r"^(-?\d+)\.0$", r"\1", str(label).strip()) or None


def is_missing(value: Any) -> bool:
    """Returns whether a value is `None`, or the NaN or NA that pandas gives for an empty cell."""
    return (
        value is None
        or type(value).__name__ in ("NAType", "NaTType")
        or (isinstance(value, float) and math.isnan(value))
    )
