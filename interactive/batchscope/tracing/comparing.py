"""Marks how one trace's shapes differ from another's."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from .rows import Row, TensorInfo


def compared(rows: Sequence[Row], others: Sequence[Row]) -> list[Row]:
    counterparts = dict(zip(_places(others), others, strict=True))
    pairs = ((row, counterparts.get(place)) for row, place in zip(rows, _places(rows), strict=True))
    return [replace(row, other=other, change=_change(row, other)) for row, other in pairs]


def _places(rows: Sequence[Row]) -> list[tuple[object, ...]]:
    """Such as "the second `cat` in the first call of `neck`", which holds though other rows come and go."""
    places: list[tuple[object, ...]] = []
    calls: Counter[object] = Counter()
    for row in rows:
        calls[row.parent, row.name] += 1
        places.append(
            (None if row.parent is None else places[row.parent], row.name, calls[row.parent, row.name])
        )
    return places


def _change(row: Row, other: Row | None) -> str:
    if other is None:
        return "new"
    if _stayed_fixed(row, other):
        return "fixed"
    same = _shapes(row.inputs) == _shapes(other.inputs) and _shapes(row.outputs) == _shapes(other.outputs)
    return "" if same else "changed"


def _stayed_fixed(row: Row, other: Row) -> bool:
    """Also where only some axes did, as when a short batch meets a fixed height and width."""
    if not all((row.inputs, row.outputs, other.inputs, other.outputs)) or not row.outputs[0].shape:
        return False
    moved_in = axes_moved(row.inputs[0], other.inputs[0])
    moved_out = max(map(axes_moved, row.outputs, other.outputs))
    same_rank = len(row.inputs[0].shape) == len(row.outputs[0].shape)
    return moved_out < moved_in and (same_rank or not moved_out)


def axes_moved(tensor: TensorInfo, other: TensorInfo) -> int:
    if len(tensor.shape) != len(other.shape):
        return len(tensor.shape)
    return sum(size != other_size for size, other_size in zip(tensor.shape, other.shape, strict=True))


def _shapes(tensors: list[TensorInfo]) -> list[tuple[int, ...]]:
    return [tensor.shape for tensor in tensors]
