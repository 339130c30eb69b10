"""Describes in words what a transform did to a sample."""

from dataclasses import replace
from typing import Any

from ..utils.messages import counted, shape_text
from .boxes import find_boxes
from .field_types import FieldTypes
from .fields import FieldSummary, fields_of


def changes(before: Any, after: Any, types: FieldTypes) -> list[str]:
    """One line for each field that differs, after one for the number of boxes if that does."""
    old, new = (
        {field.name: titled for field, titled in zip(fields_of(value), types.summaries(value), strict=True)}
        for value in (before, after)
    )
    if not old.keys() & new.keys():  # a dataset gives its own transform the image alone
        old, new = ({field.name: field for field in fields.values()} for fields in (old, new))
    lines = [_change(old[name], field) if name in old else f"new {field}" for name, field in new.items()]
    lines += [f"{field.name} is gone" for name, field in old.items() if name not in new]
    old_boxes, new_boxes = (find_boxes([value], types)[0] for value in (before, after))
    if old_boxes is not None and new_boxes is not None and len(old_boxes) != len(new_boxes):
        lines.insert(0, box_count_change(len(old_boxes), len(new_boxes)))
    return list(filter(None, lines))


def _change(old: FieldSummary, new: FieldSummary) -> str:
    if replace(old, name=new.name) == new:
        return ""
    if not old.shape or not new.shape:
        return f"{new.name}: {old.summary} → {new.summary}"
    aspects = [
        ("shape ", shape_text(old.shape), shape_text(new.shape)),
        ("", old.kind, new.kind),
        ("range ", old.span or "none", new.span or "none"),
        ("not finite ", old.non_finite, new.non_finite),
    ]
    lines = [f"{aspect}{was} → {now}" for aspect, was, now in aspects if was != now]
    return f"{new.name}: {', '.join(lines) or 'other values'}"


def box_count_change(old: int, new: int) -> str:
    """Describes a change in the number of boxes."""
    return f"{'lost' if new < old else 'gained'} {counted(abs(new - old), 'box', 'boxes')}: {old} → {new}"
