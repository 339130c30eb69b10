"""Records a forward pass.

Module hooks miss `torch.cat` and fire on every thread. A `TorchFunctionMode` sees each op, and only
on its own thread, but knows nothing of modules. So this is both.
"""

import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.overrides import TorchFunctionMode

from ..utils.messages import error_text, shortened
from ..utils.pytree import children, leaves
from ..utils.source_lines import SourceLine, replayed_line
from ..utils.torch_private import disable_torch_function
from .measures import Measures, info_of
from .rows import TensorInfo, TraceRow

OnOutput = Callable[[TraceRow, list[Tensor]], None]

_SKIPPED_MODULES = ("torch.", "batchscope.tracing.", "batchscope.utils.torch_private.")
_BUILT_IN_MODELS = ("batchscope.detection.", "batchscope.sequence.")


class Tracer(TorchFunctionMode):
    """Records a row for each module and op that runs on this thread.

    Args:
        inputs: The model's inputs by name, from which their tensors get their names.
        measures: Takes values and gradients, which costs time.
        on_output: Is shown each row's outputs, before a later op can change them in place.
    """

    def __init__(
        self,
        model: nn.Module,
        inputs: dict[str, Any],
        measures: Measures | None,
        on_output: OnOutput | None,
    ) -> None:
        super().__init__()
        self.rows: list[TraceRow] = []
        self.failure: OpFailure | None = None
        self._measures, self._on_output = measures, on_output
        self._names = {module: name or type(module).__name__ for name, module in model.named_modules()}
        self._origins: dict[int, tuple[weakref.ref[Tensor], int | None, str]] = {}
        self._open: list[tuple[TraceRow, nn.Module]] = []
        self._sizes: dict[nn.Module, dict[int, int]] = {}
        self._thread = threading.get_ident()
        given = (leaf for name, value in inputs.items() for leaf in leaves(value, name))
        for name, tensor in (*model.named_parameters(), *model.named_buffers(), *given):
            if isinstance(tensor, Tensor):
                self._note_origin(tensor, None, name)

    @contextmanager
    def recording(self) -> Iterator[None]:
        with ExitStack() as hooks:
            for module in self._names:
                if not isinstance(module, torch.jit.ScriptModule):  # which takes no hooks
                    hooks.enter_context(module.register_forward_pre_hook(self._enter, with_kwargs=True))
                    hooks.enter_context(module.register_forward_hook(self._leave, always_call=True))
            with self:
                yield

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        # Measured first, since the op may work in place.
        inputs = None if self._is_in_a_layer() else self._infos((args, kwargs))
        try:
            result = func(*args, **kwargs)
        except Exception as error:
            row = self._add_op(func, args, kwargs, inputs or self._infos((args, kwargs)))
            self.failure = OpFailure(row, error, func, args, kwargs)
            raise
        if outputs := _tensors_in(args[0] if func is Tensor.__setitem__ else result):
            row = self._open[-1][0] if inputs is None else self._add_op(func, args, kwargs, inputs)
            for tensor in outputs:
                self._note_origin(tensor, row.number)
            if self._measures:
                self._measures.claim_nodes(row, outputs)
            if inputs is not None:
                self._finish(row, outputs)
        return result

    def _enter(self, module: nn.Module, args: Any, kwargs: Any) -> None:
        if threading.get_ident() != self._thread:
            return
        with disable_torch_function():  # a hook runs under the mode, but its own ops are no part of the pass
            row = self._add(self._names[module], type(module).__name__, self._infos((args, kwargs)))
            own = {name: weight for name, weight in module._parameters.items() if weight is not None}
            row.weights = [info_of(weight, None, name, bool(self._measures)) for name, weight in own.items()]
            row.settings = module.extra_repr()
            if self._measures:
                self._measures.weights += zip(row.weights, own.values(), strict=True)
            self._open.append((row, module))

    def _leave(self, module: nn.Module, _args: Any, result: Any) -> None:
        if threading.get_ident() == self._thread and self._open and self._open[-1][1] is module:
            with disable_torch_function():
                row, outputs = self._open.pop()[0], _tensors_in(result)
                row.parameters = sum(self._sizes_in(module).values())
                if (error := sys.exc_info()[1]) is not None and result is None:
                    row.error = error_text(error)
                for tensor in outputs:
                    if self._origin(tensor) == (None, ""):
                        self._note_origin(tensor, row.number)
                self._finish(row, outputs)

    def _sizes_in(self, module: nn.Module) -> dict[int, int]:
        """The size of each parameter in a module, by id, so that one which is shared counts once."""
        if module not in self._sizes:
            own = module.parameters(recurse=False)
            self._sizes[module] = {id(weight): weight.numel() for weight in own if not is_lazy(weight)}
            for child in module.children():
                self._sizes[module] |= self._sizes_in(child)
        return self._sizes[module]

    def _is_in_a_layer(self) -> bool:
        """Whether one of torch's own layers is running, whose ops get no rows.

        A `conv2d` beneath each `Conv2d` would say nothing.
        """
        if not self._open or self._open[-1][1]._modules:
            return False
        return type(self._open[-1][1]).forward.__module__.startswith("torch.nn.")

    def _add_op(self, func: Any, args: Any, kwargs: Any, inputs: list[TensorInfo]) -> TraceRow:
        row = self._add(op_name(func), "op", inputs)
        given = [repr(value) for value in args if _is_plain(value)]
        given += [
            f"{name}={value!r}" for name, value in kwargs.items() if _is_plain(value) and value is not False
        ]
        row.settings = shortened(", ".join(given), 120)
        return row

    def _add(self, name: str, kind: str, inputs: list[TensorInfo]) -> TraceRow:
        parent = self._open[-1][0].number if self._open else None
        self.rows.append(
            TraceRow(
                len(self.rows), parent, len(self._open), name, kind, calling_line(sys._getframe()), inputs
            )
        )
        return self.rows[-1]

    def _finish(self, row: TraceRow, outputs: list[Tensor]) -> None:
        row.outputs = self._infos(outputs)
        if self._measures:
            self._measures.watch_gradients(row.outputs, outputs)
        if self._on_output:
            self._on_output(row, outputs)

    def _infos(self, value: Any) -> list[TensorInfo]:
        with disable_torch_function():
            return [info_of(each, *self._origin(each), bool(self._measures)) for each in _tensors_in(value)]

    def _note_origin(self, tensor: Tensor, producer: int | None, name: str = "") -> None:
        self._origins[id(tensor)] = weakref.ref(tensor), producer, name

    def _origin(self, tensor: Tensor) -> tuple[int | None, str]:
        """The number of the row that made a tensor, and its name if it is an input or a weight."""
        found = self._origins.get(id(tensor))
        return found[1:] if found and found[0]() is tensor else (None, "")


@dataclass
class OpFailure:
    """An op that raised, with what it was given."""

    row: TraceRow
    error: Exception
    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def _tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, Tensor):
        return [] if is_lazy(value) else [value]
    parts = value if type(value) in (tuple, list) else [part for _, part in children(value) or ()]
    return [tensor for part in parts if not isinstance(part, int | float) for tensor in _tensors_in(part)]


def _is_plain(value: Any) -> bool:
    """Whether an op's argument is simple enough to show as one of its settings."""
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value[:8]))
    return isinstance(value, int | float | str | slice | torch.dtype | type(...))


def op_name(func: Any) -> str:
    name = getattr(func, "__name__", str(func))
    if name == "__get__":  # an attribute, such as `.T`
        return getattr(func.__self__, "__name__", "attribute")
    name = name.removeprefix("__").removesuffix("__")
    return {"getitem": "index", "setitem": "assign"}.get(name, name)


def calling_line(frame: FrameType | None) -> SourceLine | None:
    """The line of the model or the loss that led to this frame, also in a watched loop's replay."""
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        if module == "torch.nn.modules.transformer" or not f"{module}.".startswith(_SKIPPED_MODULES):
            line = SourceLine(frame.f_code.co_filename, frame.f_lineno)
            is_ours = module.startswith("batchscope.") and not module.startswith(_BUILT_IN_MODELS)
            return replayed_line.get() if is_ours else line
        frame = frame.f_back
    return None
