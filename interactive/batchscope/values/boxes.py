"""Finds the bounding boxes in a sample, and works out their format."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..utils.pytree import children
from .field_types import BOX_FORMATS, FieldTypes
from .fields import as_array, parts_of

_UNKNOWN = (np.inf, np.inf)
_EACH = "[:]"  # in the path of a field that each annotation of a list has

Size = tuple[float, float]  # an image's width and height


@dataclass(frozen=True, eq=False)
class Boxes:
    """The bounding boxes that were found in one field of a sample."""

    field: str
    is_named: bool  # declared as boxes, or called so, and not only shaped like them
    corners: np.ndarray  # (N, 4), in the image's pixels
    written: np.ndarray  # (N, 4), as in the sample
    labels: list[Any] | None
    ignored: np.ndarray
    size: Size
    column: int = 0  # at which the four numbers start
    format: str = "xyxy"
    is_certain: bool = True  # no other format fits as well

    def __len__(self) -> int:
        return len(self.corners)

    def covers(self, name: str) -> bool:
        """Tells whether a field is these boxes or, in COCO's list of annotations, a part of one."""
        listed, is_in_a_list, _ = self.field.partition(_EACH)
        return name == self.field or bool(is_in_a_list and name.startswith(listed))


@dataclass
class _Candidate:
    """A field that may hold boxes, with the sample's `others`."""

    field: str
    rows: np.ndarray
    used: np.ndarray  # rows that are not padding
    size: Size
    format: str | None
    is_declared: bool
    others: dict[str, Any]


@dataclass(frozen=True)
class _Notation:
    """A way to write boxes in the rows of a table."""

    first: int  # the column at which the four numbers start
    format: str
    relative: bool

    def read(self, found: _Candidate) -> tuple[np.ndarray, np.ndarray, Size]:
        """Returns the boxes as they are written, their corners, and the image size for those corners."""
        size = (1, 1) if self.relative and found.size == _UNKNOWN else found.size
        written = found.rows[:, self.first : self.first + 4]
        corners = written * (np.array(size * 2) if self.relative else 1)
        if self.format != "xyxy":
            place, sides = corners[:, :2], corners[:, 2:]
            ends = [place, place + sides] if self.format == "xywh" else [place - sides / 2, place + sides / 2]
            corners = np.hstack(ends)
        return written, corners, size


def find_boxes(samples: Sequence[Any], types: FieldTypes, needs_image: bool = True) -> list[Boxes | None]:
    """Finds each sample's boxes, or `None` where it has none.

    The samples are judged together, so that one bad box doesn't pass for another format.
    """
    candidates = [_candidate(sample, types, needs_image) for sample in samples]
    notations: dict[int, list[_Notation]] = {}  # those that fit best, the likeliest first
    for width in {found.rows.shape[1] for found in candidates if found}:
        alike = [found for found in candidates if found and found.rows.shape[1] == width]
        fits = {notation: _fitting(notation, alike) for notation in _notations(alike)}
        notations[width] = [notation for notation in fits if fits[notation] == max(fits.values())]
    return [_boxes(found, notations[found.rows.shape[1]], types) if found else None for found in candidates]


def _columns(sample: Any) -> dict[str, Any]:
    """Returns a sample's fields, with a list of annotations like `CocoDetection`'s joined into columns."""
    columns = dict(parts_of(sample))
    for path, part in children(sample) or ():
        is_listed = isinstance(part, list) and part and all(isinstance(each, dict) for each in part)
        if is_listed and (keys := [key for key in part[0] if all(key in each for each in part)]):
            columns = {name: value for name, value in columns.items() if not name.startswith(path)}
            columns |= {f"{path}{_EACH}[{key!r}]": [each[key] for each in part] for key in keys}
    return columns


def _candidate(sample: Any, types: FieldTypes, needs_image: bool) -> _Candidate | None:
    parts, image = _columns(sample), types.first_image(sample)
    if image is None and needs_image:
        return None
    for name in sorted(parts, key=lambda name: not types.is_a("boxes", name)):
        if not types.may_be("boxes", name) or (rows := as_array(parts[name])) is None:
            continue
        if types.is_a("boxes", name) and rows.ndim == 1 and rows.size in (0, 4):
            rows = rows.reshape(-1, 4)
        if rows.ndim == 2 and rows.shape[1] in (4, 5, 6):
            format = types.box_format(name, parts[name], sample)
            used = ~((rows == 0) | (rows == -1) | (rows == -100)).all(axis=1)
            size = _UNKNOWN if image is None else (image.shape[1], image.shape[0])
            del parts[name]
            return _Candidate(
                name, rows[used].astype(float), used, size, format, ":" in (types.declared(name) or ""), parts
            )
    return None


def _notations(alike: list[_Candidate]) -> Iterator[_Notation]:
    """Yields the notations in which the boxes may be written, the likeliest first."""
    rows = np.vstack([found.rows for found in alike])
    extra = rows.shape[1] - 4
    label_leads = extra and (rows[:, :extra] % 1 == 0).all() and (rows[:, -1] % 1 != 0).any()
    for first in [extra] if label_leads else dict.fromkeys([0, extra]):
        relative = bool(len(rows) and np.median(np.abs(rows[:, first : first + 4]).max(axis=1)) <= 1)
        if format := alike[0].format:  # a sample that gives its own format is in pixels
            yield _Notation(first, format, relative and alike[0].is_declared)
            continue
        formats = BOX_FORMATS if relative else ("xyxy", "xywh", "cxcywh")
        if alike[0].field.endswith("['bbox']"):  # COCO's name
            formats = ("xywh", "xyxy", "cxcywh")
        if first:  # a label in front is YOLO's way
            formats = ("cxcywh", "xyxy", "xywh")
        yield from (_Notation(first, format, relative) for format in formats)


def _fitting(notation: _Notation, alike: list[_Candidate]) -> int:
    """Counts the boxes that lie inside their image, the right way round, and that have their `area`."""
    count = 0
    for found in alike:
        _, corners, size = notation.read(found)
        starts, ends = corners[:, :2], corners[:, 2:]
        slack = 0.01 if size == (1, 1) else 2
        fits = (starts >= -slack) & (ends >= starts) & (ends <= np.add(size, slack))
        count += int(fits.all(axis=1).sum())
        areas = next((as_array(part) for name, part in found.others.items() if "area" in name.lower()), None)
        if areas is not None and areas.shape == found.used.shape:  # a mask's area may be less than its box's
            count += int(((ends - starts).prod(axis=1) * 1.01 >= areas[found.used]).sum())
    return count


def _boxes(found: _Candidate, notations: list[_Notation], types: FieldTypes) -> Boxes:
    """Reads the boxes in the first notation, with the labels and ignore flags that other fields give them."""
    notation = notations[0]
    labels, ignored = None, np.zeros(len(found.rows), bool)
    if found.rows.shape[1] > 4:
        labels = found.rows[:, notation.first - 1 if notation.first else 4].tolist()
    for name, part in found.others.items():
        column = as_array(part) if not isinstance(part, list | tuple) else np.array(part, object)
        if column is None or column.shape != found.used.shape:
            continue
        if (is_weight := types.is_a("weights", name)) or types.is_a("ignore_flags", name):
            ignored |= column[found.used].astype(bool) != is_weight
        elif types.is_a("labels", name) or (
            labels is None and column.dtype.kind in "iu" and types.may_be_labels(name)
        ):
            labels = column[found.used].tolist()
    written, corners, size = notation.read(found)
    is_named = types.is_a("boxes", found.field)
    return Boxes(
        found.field,
        is_named,
        corners,
        written,
        labels,
        ignored,
        size,
        notation.first,
        notation.format,
        len(notations) == 1,
    )
