"""The little that a step records of its batch."""

from typing import Any
from zlib import crc32

import numpy as np
import torch

from ..nested import leaves

Shapes = list[tuple[int, ...]]
_MOST_SHAPES = 8


def fingerprint(data: Any) -> tuple[int, Shapes]:
    """A checksum of the values in `data`, and the shapes of its first arrays.

    Strings are left out: they are often paths, and a data set may move.
    """
    checksum = 0
    shapes: Shapes = []
    for _, leaf in leaves(data):
        if isinstance(leaf, bool | int | float | np.generic):
            checksum = crc32(str(leaf).encode(), checksum)
        elif (array := _as_array(leaf)) is not None:
            checksum = crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data, checksum)
            shapes.append(tuple(getattr(leaf, "shape", array.shape)))
    return checksum, shapes[:_MOST_SHAPES]


def _as_array(leaf: object) -> np.ndarray | None:
    if isinstance(leaf, torch.Tensor):
        if leaf.is_nested:
            return None
        dense = leaf if leaf.layout == torch.strided else leaf.to_sparse_coo().coalesce().values()
        return (dense.view(torch.int16) if dense.dtype == torch.bfloat16 else dense).numpy(force=True)
    if hasattr(leaf, "__array_interface__"):  # NumPy arrays and PIL images
        array = np.asarray(leaf)
        return None if array.dtype.hasobject or array.dtype.kind in "SU" else array
    return None
