"""The checksum and the shapes that each step records of its batch."""

import re
from pathlib import PurePath
from typing import Any
from zlib import crc32

import numpy as np
import torch
from torch.nn.utils.rnn import PackedSequence

from ..utils.pytree import children
from ..utils.snapshot import attributes

Shapes = list[tuple[int, ...]]
_MOST_SHAPES = 8
_DEEPEST = 8
_USUAL = frozenset({torch.float32, torch.int64, torch.uint8, torch.bool})
_FOLDERS = re.compile(r"\A.{0,4096}[/\\](?=[^/\\]{1,255}\.\w{1,5}\Z)")


def checksum_and_shapes(data: Any) -> tuple[int, Shapes]:
    """A checksum of the values in `data`, and the shapes of its first arrays.

    Of a path only the file's name counts, since a dataset may move.
    """
    shapes: Shapes = []
    return _checksum(data, 0, shapes, 0), shapes[:_MOST_SHAPES]


def _checksum(value: Any, checksum: int, shapes: Shapes, depth: int) -> int:
    if type(value) is torch.Tensor and value.dtype in _USUAL and value.layout == torch.strided:
        if value.is_cpu and value.is_contiguous() and not (value.is_nested or value.requires_grad):
            shapes.append((array := value.numpy()).shape)
            return crc32(array, checksum)  # type: ignore[arg-type]
    elif type(value) in (list, tuple) and depth < _DEEPEST:
        for part in value:
            checksum = _checksum(part, checksum, shapes, depth + 1)
        return checksum
    return _checksum_of_any(value, checksum, shapes, depth)


def _checksum_of_any(value: Any, checksum: int, shapes: Shapes, depth: int) -> int:
    """The general case of `_checksum`, which has only the fast paths."""
    if isinstance(value, str | PurePath):
        return crc32(_FOLDERS.sub("", str(value)).encode(errors="replace"), checksum)
    if isinstance(value, bool | int | float | bytes | np.generic):
        return crc32(str(value).encode(), checksum)
    if (array := _as_array(value)) is not None:
        shapes.append(tuple(getattr(value, "shape", array.shape)))
        return crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data, checksum)
    if isinstance(value, PackedSequence):  # its shape would be that of all its steps end to end
        shapes.append((int(value.batch_sizes[0]), len(value.batch_sizes), *value.data.shape[1:]))
    if isinstance(value, np.ndarray):  # of text or of objects
        value = [value.tolist()]
    if depth < _DEEPEST:
        for _, part in children(value) or attributes(value).items():
            checksum = _checksum(part, checksum, shapes, depth + 1)
    return checksum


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
