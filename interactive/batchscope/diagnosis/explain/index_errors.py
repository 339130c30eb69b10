"""Finds which index was out of range, from the values that the failing code held."""

import ast
import dis
import linecache
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from types import TracebackType
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ...tracing.tracer import OpFailure, Tracer, op_name
from ...utils.messages import shape_text
from ...utils.source_lines import frames_of, line_of
from ...values.field_types import FieldTypes
from ...values.fields import as_array, parts_of
from ..wording import Evidence, Record
from .expressions import UnknownValueError, value_of


@dataclass(frozen=True)
class BadIndex:
    """An index that is out of range.

    Args:
        axis: Describes the axis that it indexes, whose `role` may be "embedding" or "class".
        terms: The numbers from which the index was worked out, such as a label to which 5 is added.
        ignored: The value that the op passes over.
    """

    value: int
    size: int
    axis: str
    role: str = ""
    written: str = "an index"
    terms: tuple[int, ...] = ()
    ignored: int = -100

    @property
    def evidence(self) -> Record:
        return Evidence.INDEX_OUT_OF_RANGE(
            index=self.written, value=self.value, axis=self.axis, last=self.size - 1
        )


def holders_of(sample: Any, value: int, peers: Sequence[Any], types: FieldTypes) -> list[str]:
    """Returns the sample's fields that hold this whole number, where the peers' all fall short of it."""
    usual = [whole_numbers(peer, types) for peer in peers]
    return [
        name
        for name, numbers in whole_numbers(sample, types).items()
        if (numbers == value).any()
        and all(
            ((fields[name] < value) if value > 0 else (fields[name] != value)).all()
            for fields in usual
            if name in fields
        )
    ]


def whole_numbers(sample: Any, types: FieldTypes) -> dict[str, np.ndarray]:
    """Returns the fields, or columns of a table of boxes, that may hold labels or ids."""
    found = {}
    for name, part in parts_of(sample):
        if (
            (array := as_array(part)) is None
            or array.dtype == bool
            or (array.dtype == np.uint8 and array.ndim > 2)
        ):
            continue
        if (
            array.ndim == 2 and array.shape[1] in (5, 6) and types.may_be("boxes", name)
        ):  # boxes, with their labels at one end
            ends = {f"{name}[:, {end}]": array[:, end] for end in (0, array.shape[1] - 1)}
            found.update({end: column for end, column in ends.items() if (column % 1 == 0).all()})
        elif array.dtype.kind in "iu" and not (types.is_a("boxes", name) or types.is_a("image", name)):
            found[name] = array
    return found


class IndexGuard(TorchFunctionMode):
    """Raises `IndexError` for an index that would trip a CUDA assert, after which the GPU is unusable.

    It is for experiments on batches that training has not met.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        is_on_gpu = any(isinstance(given, Tensor) and given.is_cuda for given in args)
        if is_on_gpu and (found := _in_call(op_name(func), args, kwargs)):
            raise IndexError(str(found.evidence))
        return func(*args, **kwargs)


def in_op(failure: OpFailure) -> BadIndex | None:
    """Finds the bad index among the arguments of a torch op that takes indices."""
    return _in_call(failure.row.name, failure.args, failure.kwargs)


def _in_call(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> BadIndex | None:
    name, given = name.removesuffix("_"), [*args, *kwargs.values()]
    with suppress(LookupError, AttributeError, TypeError):
        if name in ("embedding", "embedding_bag"):
            ids, table = sorted(given[:2], key=lambda tensor: tensor.is_floating_point())
            return _out_of_range(ids, len(table), f"an embedding of {len(table):,} rows", "embedding")
        if name in ("cross_entropy", "nll_loss"):
            ignored, classes = (
                kwargs.get("ignore_index", -100),
                given[0].shape[min(1, given[0].ndim - 1)],
            )
            axis = f"the class axis of {classes:,} logits"
            found = _out_of_range(given[1][given[1] != ignored], classes, axis, "class")
            return found and replace(found, ignored=ignored)
        if name == "one_hot" and given[1] > 0:
            return _out_of_range(given[0], given[1], f"the class axis of size {given[1]:,}", "class")
        if name in ("gather", "scatter", "scatter_add", "index_select", "index_add"):
            return _out_of_range(
                given[2],
                given[0].shape[given[1]],
                f"axis {given[1]} of a tensor ({shape_text(given[0].shape)})",
            )
        if name in ("index", "assign"):
            return next((found for _, found in _in_subscript(given[0], given[1], "a tensor")), None)
    return None


def in_stage(read: Callable[[], BaseException | None]) -> BadIndex | None:
    """Finds the bad index of a torch op in the data's stages. `read` runs them, and returns their error."""
    tracer = Tracer(nn.Identity(), {}, None, None)
    with tracer.recording():
        error = read()
    return (
        in_op(tracer.failure)
        if error and tracer.failure and tracer.failure.error is error.__cause__
        else None
    )


def in_source(error: BaseException) -> BadIndex | None:
    """Finds the bad index of an `array[…]`, by looking its parts up in the frame that raised."""
    frames = frames_of(error)
    if not isinstance(error, IndexError) or not frames:
        return None
    for frame in frames[::-1]:
        # There may be no source, or the values may have changed since.
        with suppress(
            UnknownValueError, SyntaxError, LookupError, TypeError, ValueError, RuntimeError, AttributeError
        ):
            if nodes := _subscripts_at(frame):
                code = frame.tb_frame
                scope = ChainMap(dict(code.f_locals), code.f_globals, code.f_builtins)
                return next(filter(None, (_in_node(node, scope) for node in nodes)), None)
    return None


def _in_node(node: ast.Subscript, scope: Mapping[str, Any]) -> BadIndex | None:
    def known(part: ast.expr) -> Any:
        """Stands in a whole slice for a part whose value is not known, so that the others are checked."""
        try:
            return value_of(part, scope)
        except UnknownValueError:
            return slice(None)

    array, written = value_of(node.value, scope), getattr(node.slice, "elts", [node.slice])
    key = tuple(map(known, written)) if isinstance(node.slice, ast.Tuple) else known(node.slice)
    if not isinstance(array, list | tuple | np.ndarray | Tensor):
        return None
    for place, found in _in_subscript(array, key, ast.unparse(node.value)):
        index = written[min(place, len(written) - 1)]
        sides = (index.left, index.right) if isinstance(index, ast.BinOp) else ()
        terms = [as_array(known(side)) for side in sides if not isinstance(side, ast.Constant)]
        largest = tuple(int(term.max()) for term in terms if term is not None and term.size)
        return replace(found, written=f"`{ast.unparse(index)}`", terms=largest)
    return None


def _subscripts_at(frame: TracebackType) -> list[ast.Subscript]:
    """Returns the subscript at which a frame has failed or, under Python 3.10, all those on its line."""
    code = frame.tb_frame.f_code
    before = (dis.opname[op] for op in code.co_code[frame.tb_lasti :: -2])
    if not next(name for name in before if name != "CACHE").startswith(("BINARY", "STORE")):
        return []  # as for most frames, and parsing a file takes time
    tree = ast.parse("".join(linecache.getlines(line_of(frame).file)))
    nodes = [node for node in ast.walk(tree) if isinstance(node, ast.Subscript)]
    if not hasattr(code, "co_positions"):
        return sorted((node for node in nodes if node.lineno == frame.tb_lineno), key=_end_of)
    place = next(islice(code.co_positions(), frame.tb_lasti // 2, None))
    return [n for n in nodes if (n.lineno, n.end_lineno, n.col_offset, n.end_col_offset) == place]


def _end_of(node: ast.expr) -> tuple[int, int]:
    return node.end_lineno or 0, node.end_col_offset or 0


def _in_subscript(array: Any, key: Any, name: str) -> Iterator[tuple[int, BadIndex]]:
    shape = tuple(array.shape) if hasattr(array, "shape") else (len(array),)
    parts, axis = key if isinstance(key, tuple) else (key,), 0
    for place, part in enumerate(parts):
        if part is ...:
            axis = len(shape) - sum(later is not None for later in parts[place + 1 :])
        elif part is not None and axis < len(shape):
            where = f"axis {axis} of {name} ({shape_text(shape)})"
            if found := _out_of_range(part, shape[axis], where, lowest=-shape[axis]):
                yield place, found
            numbers = as_array(part)
            axis += numbers.ndim if numbers is not None and numbers.dtype == bool else 1


def _out_of_range(indices: Any, size: int, axis: str, role: str = "", lowest: int = 0) -> BadIndex | None:
    numbers = as_array(indices)
    if numbers is None or numbers.dtype.kind not in "iu":
        return None
    wrong = numbers[(numbers < lowest) | (numbers >= size)]
    return BadIndex(int(wrong.max()), size, axis, role) if wrong.size else None
