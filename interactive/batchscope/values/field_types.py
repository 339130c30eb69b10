"""What each field of a sample is: as its task declares, or else as its name and values suggest.

All guessing of a field's type is in this module.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..utils.messages import one_of
from .fields import FieldSummary, as_array, fields_of, parts_of
from .images import image_array

BOX_FORMATS = ("xyxy", "cxcywh", "xywh")
_TYPES = ("image", "boxes", *(f"boxes:{format}" for format in BOX_FORMATS), "labels", "token_ids", "other")
_NAMES = {
    "boxes": re.compile(r"(?<![a-z])(b|bounding)?box|Box|BOX"),  # but not "inbox"
    "labels": re.compile("label|class|categor", re.IGNORECASE),
    "ignore_flags": re.compile("crowd|difficult", re.IGNORECASE),
    "weights": re.compile("weight", re.IGNORECASE),
}
_TARGET = re.compile(r"target|(?<![a-z])(y|cls)(?![a-z])", re.IGNORECASE)
_PLACE = re.compile(r"\[(\d+)\]")
_LEAST_SIDE = 8
_LEAST_MATRIX_SIDE = 16  # a narrower matrix is a few sequences side by side


class FieldTypes:
    """A task's `field_types`. A field is named by its path in the sample, such as `[1]['boxes']`.

    A declaration's key is a whole path, or its last key, index or attribute.
    """

    def __init__(self, declared: Mapping[Any, str] | None = None) -> None:
        if not isinstance(declared, Mapping | None):
            raise TypeError(f'`field_types` must be a dict such as {{0: "image"}}, not {declared!r}.')
        self._declared = dict(declared or {})
        for key, given in self._declared.items():
            one_of(given, _TYPES, f"The type of field {key!r}")

    def declared(self, name: str) -> str | None:
        return next((given for key, given in self._declared.items() if _names(key, name)), None)

    def unmatched(self, names: set[str]) -> list[Any]:
        """Returns the declared keys that name none of these fields."""
        return [key for key in self._declared if not any(_names(key, name) for name in names)]

    def is_a(self, kind: str, name: str) -> bool:
        """Tells whether a field is declared to be of that kind, or is undeclared and is named so."""
        if (given := self.declared(name)) is not None:
            return given.partition(":")[0] == kind
        return kind in _NAMES and _NAMES[kind].search(name) is not None

    def may_be(self, kind: str, name: str) -> bool:
        """Tells whether a field is of that kind, or nothing is declared of it nor of the kind."""
        kinds = {given.partition(":")[0] for given in self._declared.values()}
        return self.is_a(kind, name) or (self.declared(name) is None and kind not in kinds)

    def may_be_labels(self, name: str) -> bool:
        """Tells whether whole numbers in that field may be classes, which those of an `image_id` are not."""
        is_unnamed = not re.search("[A-Za-z]", name)
        return self.is_a("labels", name) or (
            self.may_be("labels", name) and (is_unnamed or bool(_TARGET.search(name.rpartition("][")[2])))
        )

    def titles(self, sample: Any) -> dict[str, str]:
        """Returns what the views call each field: its key, or for a place in a tuple what it seems to be."""
        parts = dict(parts_of(sample))
        heads = list(dict.fromkeys(found[0] for name in parts if (found := _PLACE.match(name))))
        kinds = [self._kind(head, parts.get(head)) for head in heads]
        if len(heads) == 2 and kinds[1] != "image":
            kinds = [kinds[0] or "input", kinds[1] or "target"]
        named = {
            head: kind if kind and kinds.count(kind) == 1 else f"field {head[1:-1]}"
            for head, kind in zip(heads, kinds, strict=True)
        }
        if "label" in kinds and kinds.count("label") > 1 and heads[kinds.index("label")] == "[1]":
            named["[1]"] = "label"  # and then perhaps the sample's index

        def title(name: str) -> str:
            if parts[name] is sample and self.image(name, sample) is not None:  # as a `Compose` is given it
                return "image"
            if place := _PLACE.match(name):
                return named[place[0]] + name[place.end() :]
            return re.sub(r"^\['(.*?)'\]", r"\1", name)

        return {name: title(name) for name in parts}

    def _kind(self, name: str, value: Any) -> str:
        if (declared := self.declared(name)) not in (None, "other"):
            return str(declared).partition(":")[0]
        if self.image(name, value) is not None:
            return "image"
        array = as_array(value)
        if array is not None and array.ndim == 0 and array.dtype.kind in "iu" and self.may_be("labels", name):
            return "label"
        return "text" if isinstance(value, str) else ""

    def summaries(self, sample: Any) -> list[FieldSummary]:
        """Returns a summary of each field, under its title."""
        titles = self.titles(sample)
        return [replace(field, name=titles[field.name]) for field in fields_of(sample)]

    def image(self, name: str, value: Any) -> np.ndarray | None:
        """Returns the field as an H×W×C array, if it is an image."""
        if not self.may_be("image", name) or (array := image_array(value)) is None:
            return None
        is_float_matrix = getattr(value, "ndim", 3) == 2 and array.dtype != np.uint8
        is_large = min(array.shape[:2]) >= (_LEAST_MATRIX_SIDE if is_float_matrix else _LEAST_SIDE)
        return array if is_large or self.declared(name) or not hasattr(value, "ndim") else None

    def first_image(self, sample: Any) -> np.ndarray | None:
        images = (self.image(name, value) for name, value in parts_of(sample))
        return next((image for image in images if image is not None), None)

    def box_format(self, name: str, value: Any, sample: Any) -> str | None:
        """Returns the format that the task, the sample's `box_format` or the boxes' own `format` gives."""
        declared = (self.declared(name) or "").partition(":")[2]
        given = declared or getattr(sample, "box_format", None) or getattr(value, "format", None)
        format = str(getattr(given, "name", given)).lower()
        return format if format in BOX_FORMATS else None


def _names(key: Any, path: str) -> bool:
    if isinstance(key, int):  # of the sample itself, since every tuple inside has such an index too
        return path == f"[{key}]"
    return path == key or path.endswith((f"[{key!r}]", f".{key}"))
