"""Undoes collate, by splitting a batch into one row for each sample."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from ..utils.pytree import children, leaves, with_children
from ..utils.snapshot import attributes
from .fields import as_array, parts_of


def rows_of(batch: Any, samples: Sequence[Any]) -> list[Any] | None:
    """Splits a batch into its rows, or returns `None` if nothing in it can be told apart.

    The rows have the batch's order and structure, with `None` for what belongs to no one sample. `samples`
    are those that were collated.
    """
    count = len(samples)
    if isinstance(batch, PackedSequence):
        padded, lengths = pad_packed_sequence(batch, batch_first=True)
        return [row[:length] for row, length in zip(padded, lengths, strict=True)]
    if isinstance(batch, Tensor | np.ndarray):
        return _rows_of_array(batch, samples)
    if isinstance(batch, list | tuple) and len(batch) == count and _is_one_each(batch, samples):
        return list(batch)
    inside = children(batch)
    if inside is None and attributes(batch):
        return rows_of(attributes(batch), samples)
    owners = next(filter(None, (_owners(name, part, count) for name, part in inside or ())), None)
    columns = [_rows_by_owner(part, owners, count) or rows_of(part, samples) for _, part in inside or ()]
    if {len(column) for column in columns if column} != {count}:
        return None
    return [
        with_children(batch, [column[row] if column else None for column in columns]) for row in range(count)
    ]


def row_order(rows: Sequence[Any], samples: Sequence[Any]) -> list[int] | None:
    """For each row, the sample that it holds, or `None` if their values don't tell.

    A collate function may sort the samples.
    """
    keys = [max(_arrays(sample), key=np.size, default=None) for sample in samples]
    waiting = sorted(range(len(samples)), key=lambda place: -np.size(keys[place]))  # type: ignore[arg-type]
    order = []
    for row in rows:
        arrays = _arrays(row)
        found = next((place for place in waiting if any(_starts(part, keys[place]) for part in arrays)), None)
        if found is None:
            return None
        order.append(found)
        waiting.remove(found)
    return order


def _rows_of_array(array: Any, samples: Sequence[Any]) -> list[Any] | None:
    count = len(samples)
    if not array.ndim or (numbers := as_array(array)) is None:
        return None
    if numbers.ndim == 2 and numbers.shape[1] in (5, 6) and _is_numbered(numbers, count):
        return _rows_by_owner(array[:, 1:], numbers[:, 0].tolist(), count)
    rows = list(array) if len(array) == count else None
    if array.ndim > 1 and array.shape[1] == count:
        time_first = [array[:, row] for row in range(count)]
        if rows is None or (_are_of(time_first, samples) and not _are_of(rows, samples)):
            return time_first
    if rows is None and array.ndim == 1 and len(array) and len(array) % count == 0:  # flattened targets
        ways = list(array.reshape(count, -1)), list(array.reshape(-1, count).T)
        return next((each for each in ways if _are_of(each, samples)), None)
    return rows


def _are_of(rows: Sequence[Any], samples: Sequence[Any]) -> bool:
    """Whether each row has one of its own sample's arrays, or the rows have the samples in some order."""
    pairs = zip(map(as_array, rows), samples, strict=True)
    in_order = all(any(row is not None and _starts(row, own) for own in _arrays(each)) for row, each in pairs)
    return in_order or bool(row_order(rows, samples))


def _is_numbered(table: np.ndarray, count: int) -> bool:
    """Whether the table holds all the batch's boxes, each after the number of its image."""
    numbers = table[:, 0]
    in_order = np.isin(numbers, range(count)).all() and (np.diff(numbers) >= 0).all()
    if len(table) != count:
        return bool(in_order)
    # It may as well be a row for each sample, of weights for instance.
    has_boxes = table.shape[1] == 6 and table[:, -2:].all() and not np.isin(table[:, -4:], (0, 1)).all()
    return bool(
        in_order and has_boxes and table.dtype.kind == "f" and (count == 1 or numbers[0] != numbers[-1])
    )


def _owners(name: str, column: Any, count: int) -> list[int] | None:
    """Each box's image, if this field, such as `batch_idx`, holds those numbers."""
    numbers = as_array(column) if "batch" in name else None
    if numbers is None or numbers.ndim not in (1, 2) or numbers.size != len(numbers):
        return None
    return numbers.reshape(-1).astype(int).tolist() if np.isin(numbers, range(count)).all() else None


def _rows_by_owner(part: Any, owners: list[int] | None, count: int) -> list[Any] | None:
    if owners is None or getattr(part, "ndim", 0) not in (1, 2) or len(part) != len(owners):
        return None
    return [part[np.flatnonzero(np.equal(owners, row))] for row in range(count)]


def _is_one_each(items: Sequence[Any], samples: Sequence[Any]) -> bool:
    """Whether a list has one item for each sample, and not one for each field.

    Two things in a batch of two may be one for each sample, or inputs and targets.
    """
    if all(_makeup(item) <= _makeup(sample) for item, sample in zip(items, samples, strict=True)):
        return True
    alike = len({type(item) for item in items}) == 1
    return alike and not any(_is_stacked(item, len(samples)) for item in items)


def _makeup(value: Any) -> Counter[object]:
    """Counts a value's leaves by their type and shape."""
    return Counter((type(leaf), str(getattr(leaf, "shape", ""))) for _, leaf in leaves(value))


def _is_stacked(value: Any, count: int) -> bool:
    if isinstance(value, Mapping):
        return all(_is_stacked(part, count) for part in value.values())
    if isinstance(value, list | tuple):
        return isinstance(value, PackedSequence) or len(value) == count
    return tuple(getattr(value, "shape", ()))[:1] == (count,)


def _arrays(value: Any) -> list[np.ndarray]:
    return [array for _, part in parts_of(value) if (array := as_array(part)) is not None]


def _starts(array: np.ndarray, start: np.ndarray | None) -> bool:
    """Whether `array` begins with `start`, as it does after padding."""
    if start is None or array.ndim != start.ndim:
        return False
    return np.array_equal(array[tuple(map(slice, start.shape))], start, equal_nan=True)
