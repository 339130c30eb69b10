"""Splits a sample or a batch into its fields, and summarises each in a few numbers."""

import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from numbers import Real
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from ..utils.messages import number_text, shape_text, shortened
from ..utils.pytree import children
from ..utils.snapshot import attributes

_MOST_FIELDS = 64
_DEEPEST = 8
_MOST_SPELT_OUT = 8  # elements


@dataclass(frozen=True)
class FieldSummary:
    """A summary of one field. `low` and `high` are those of its finite values."""

    name: str
    kind: str
    shape: tuple[int, ...] | None = None
    low: float | None = None
    high: float | None = None
    non_finite: int = 0
    text: str = ""
    checksum: int = 0

    @property
    def is_empty(self) -> bool:
        return 0 in self.shape if self.shape else self.text == "''"

    @property
    def span(self) -> str:
        return " to ".join(number_text(end) for end in (self.low, self.high) if end is not None)

    @property
    def summary(self) -> str:
        if not self.shape:
            return self.text
        flaws = f"{self.non_finite:,} not finite" if self.non_finite else ""
        pieces = [f"{shape_text(self.shape)} {self.kind}", self.text or self.span, flaws]
        return ", ".join(filter(None, pieces))

    def __str__(self) -> str:
        return f"{self.name}: {self.summary}"


def parts_of(value: Any) -> list[tuple[str, Any]]:
    """The name and the value of each field.

    Unlike in `leaves`, a list of numbers or of words is one field, and a user's own record is opened.
    """
    return list(islice(_parts(value, "", 0), _MOST_FIELDS))


def fields_of(value: Any) -> list[FieldSummary]:
    """A summary of each field."""
    return [_field(name, part) for name, part in parts_of(value)]


def as_array(value: Any) -> np.ndarray | None:
    """The numbers in a tensor, an array, an image or a list; `None` for anything else."""
    if isinstance(value, PackedSequence):
        value = value.data
    if isinstance(value, Tensor):
        if value.layout != torch.strided or value.is_nested or value.is_meta or value.is_complex():
            return None
        return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
    if isinstance(value, np.ndarray | np.generic | Real | Image.Image) or _is_plain_list(value):
        with suppress(ValueError):  # rows of unequal length
            array = np.asarray(value)
            return array if array.dtype.kind in "biuf" else None
    return None


def _parts(value: Any, path: str, depth: int) -> Iterator[tuple[str, Any]]:
    # A sample that is a tuple, such as ("some text", "label"), has fields whatever it holds.
    is_whole = _is_plain_list(value) and (depth or len(value) > 3 or not value)
    inside = None
    if not (is_whole or isinstance(value, PackedSequence) or depth > _DEEPEST):
        inside = children(value) or [(f".{name}", part) for name, part in attributes(value).items()]
    if not inside:
        yield path.removeprefix(".") or ("image" if isinstance(value, Image.Image) else "the sample"), value
    for step, part in inside or ():
        if part is not None:
            yield from _parts(part, path + step, depth + 1)


def _is_plain_list(value: Any) -> bool:
    """Whether it is a list of strings, of numbers or of rows of numbers."""
    if not isinstance(value, list | tuple) or hasattr(value, "_fields"):
        return False
    rows = value if value and all(isinstance(row, list | tuple) for row in value) else [value]
    return all(isinstance(item, str) for item in value) or all(
        isinstance(item, Real) for row in rows for item in row
    )


def _field(name: str, value: Any) -> FieldSummary:
    array = as_array(value)
    if array is None:
        shape = (len(value),) if isinstance(value, list | tuple) else getattr(value, "shape", None)
        text = repr(value)
        return FieldSummary(
            name,
            type(value).__name__,
            tuple(shape) if isinstance(shape, tuple) and not getattr(value, "is_nested", False) else None,
            text=shortened(text, 300),
            checksum=zlib.crc32(text.encode(errors="replace")),
        )
    finite = array[np.isfinite(array)] if array.dtype.kind == "f" else array
    return FieldSummary(
        name,
        _kind(value, array),
        array.shape,
        float(finite.min()) if finite.size else None,
        float(finite.max()) if finite.size else None,
        array.size - finite.size,
        _spelt_out(array),
        zlib.crc32(array.tobytes()),
    )


def _kind(value: Any, array: np.ndarray) -> str:
    if isinstance(value, Image.Image):
        return f"PIL {value.mode}"
    if isinstance(value, PackedSequence):
        return f"packed {value.data.dtype}"
    if isinstance(value, Tensor):
        return str(value.dtype)
    return str(array.dtype) if isinstance(value, np.ndarray | np.generic) else type(value).__name__


def _spelt_out(array: np.ndarray) -> str:
    """The values as text, where they say more than their range: a few numbers, or a row of ids."""
    if array.ndim > 1 or not array.size or (array.size > _MOST_SPELT_OUT and array.dtype.kind == "f"):
        return ""
    values = array.reshape(-1)[:100].tolist()
    text = " ".join(number_text(value) if isinstance(value, float) else str(value) for value in values)
    return f"[{shortened(text, 200)}]" if array.ndim else text
