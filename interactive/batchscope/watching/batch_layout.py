"""Finds the axis of a cached batch that has its samples, which for sequences may be the second."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..utils.pytree import leaves, tree_map

Layout = list[tuple[bool, bool]]  # for each array: whether time comes first, and whether it is flattened


def arrays_of(batch: Any) -> list[Any]:
    return [leaf for _, leaf in leaves(batch) if _is_array(leaf)]


def is_time_first(batch: Any, batch_size: int | None) -> bool | None:
    """Tells that from the loader's batch size, and from the arrays' shapes and values, if they tell."""
    arrays = [each for each in arrays_of(batch) if each.ndim]
    if (inputs := next((each for each in arrays if each.ndim > 1), None)) is None:
        return False
    first, second = inputs.shape[:2]
    if batch_size in (first, second) and first != second:
        return bool(batch_size == second)
    for other in (each for each in arrays if each is not inputs and type(each) is type(inputs)):
        if np.prod(other.shape) == np.prod(inputs.shape):  # a language model's targets are its next inputs
            targets = other.reshape(inputs.shape)
            down, across = _equal(targets[:-1], inputs[1:]), _equal(targets[:, :-1], inputs[:, 1:])
            if down != across:
                return down
        if (len(other) == first) != (other.shape[: 2 if other.ndim > 1 else 1][-1] == second):
            return bool(len(other) != first)
    return None


class LayoutListener:
    """Sees how many samples the first RNN or attention layer gets, and calls `on_found` with that number."""

    def __init__(self, on_found: Callable[[int], object]) -> None:
        self._on_found = on_found

    def enter(self, module: nn.Module, args: Any, kwargs: Any) -> bool:
        if (
            isinstance(module, nn.RNNBase | nn.MultiheadAttention)
            and getattr(next(iter(args), 0), "ndim", 0) == 3
        ):
            self._on_found(args[0].shape[0 if module.batch_first else 1])
        return False

    def leave(self, result: Any) -> None:
        pass


def count_samples(arrays: list[Any], time_first: bool) -> int:
    return next((each.shape[time_first] for each in arrays if each.ndim > time_first), 1) or 1


def layout_of(batch: Any, count: int, time_first: bool) -> Layout:
    arrays = arrays_of(batch)
    tokens = next((each.shape[0] * each.shape[1] for each in arrays if each.ndim > 1), None)
    flattened = [each.ndim == 1 and len(each) == tokens != count for each in arrays]
    return [
        (time_first and (is_flat or each.shape[1:2] == (count,)), is_flat)
        for each, is_flat in zip(arrays, flattened, strict=True)
    ]


def samples_first(batch: Any, layout: Layout, count: int) -> Any:
    """Returns the batch with its samples on the first axis of every array."""

    def change(array: Any, time_first: bool, is_flat: bool) -> Any:
        array = array.reshape((-1, count) if time_first else (count, -1)) if is_flat else array
        return array.swapaxes(0, 1) if time_first else array

    return _mapped(change, batch, layout)


def as_laid_out(batch: Any, layout: Layout) -> Any:
    """Undoes `samples_first`."""

    def change(array: Tensor, time_first: bool, is_flat: bool) -> Tensor:
        array = array.transpose(0, 1).contiguous() if time_first else array
        return array.flatten() if is_flat else array

    return _mapped(change, batch, layout)


def _mapped(change: Callable[[Any, bool, bool], Any], batch: Any, layout: Layout) -> Any:
    if not any(map(any, layout)):
        return batch
    kinds = iter(layout)
    return tree_map(
        lambda leaf: change(leaf, *next(kinds, (False, False))) if _is_array(leaf) else leaf, batch
    )


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray) or (
        isinstance(leaf, Tensor) and not leaf.is_nested and leaf.layout == torch.strided
    )


def _equal(one: Any, other: Any) -> bool:
    return 0 not in one.shape and bool((one == other).all())
