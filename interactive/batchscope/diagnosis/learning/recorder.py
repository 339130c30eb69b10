"""Records a forward pass as a `Graph`, and runs one with some of its ops replaced."""

import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ...tracing.module_patch import intercept_module_calls
from ...utils.pytree import leaves
from ...utils.snapshot import attributes
from ...utils.source_lines import users_line
from .graph import LOSSES, NORMS, REGRESSION_LOSSES, Graph, Op, OpKey, Value

Edit = Callable[..., Any]  # is called as `edit(function, *args, **kwargs)`, in place of the op
Edits = Mapping[OpKey, Edit]
OnOp = Callable[[Op, Tensor], None]  # is shown each op with its first output

TO_PYTHON = frozenset({"item", "tolist", "numpy", "array", "float_of"})  # their results leave torch
_NAMES = {"__getitem__": "index", "__setitem__": "assign", "__float__": "float_of", "__rsub__": "sub"}
_OPERATORS = {"iadd": "add", "isub": "sub", "imul": "mul", "itruediv": "div", "truediv": "div"}
_WITHOUT_NUMBERS = frozenset(
    {"shape", "size", "dim", "dtype", "device", "requires_grad", "ndim", "numel", "grad"}
)
_CALLERS = ("batchscope.task.", "batchscope.watching.", "batchscope.diagnosis.learning.passes")


class Recorder(TorchFunctionMode):
    """Records every op that runs on this thread, given the batch that the pass begins with."""

    def __init__(self, model: nn.Module, batch: Any, on_op: OnOp | None = None) -> None:
        super().__init__()
        self._names = {layer: name for name, layer in model.named_modules()}
        self._on_op, self._thread = on_op, threading.get_ident()
        self._layers: list[str | None] = [None]
        self._counts: Counter[str] = Counter()
        self._values: dict[int, tuple[weakref.ref[Tensor], Value]] = {}
        self._norms: dict[Value, Tensor] = {}
        self._graph = Graph([], None, {})
        for _, leaf in leaves(batch):
            for tensor in [leaf, *attributes(leaf).values()]:
                if isinstance(tensor, Tensor):
                    self._note(tensor, Value(_shape_of(tensor), tensor.requires_grad, True, False))

    @contextmanager
    def recording(self) -> Iterator[None]:
        with intercept_module_calls(self._wants, self._call_layer), self:
            yield

    def graph(self, loss: Tensor | None = None, backward: bool = False) -> Graph:
        """Ends the graph at that loss. With `backward`, it measures the gradients, and stores none."""
        graph = self._graph
        if loss is not None:
            graph.loss = self._value_of(loss)
            graph.loss.tensor = loss.detach()
        weights = [weight for weight in graph.leaves if weight.requires_grad]
        if backward and loss is not None and loss.requires_grad and weights:
            found = zip(weights, gradients_of(loss, weights), strict=True)
            graph.gradient_norms = {each: float(_norm(grad)) for each, grad in found if grad is not None}
            for value, norm in self._norms.items():
                value.gradient_norm = float(norm)
        return graph

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, name_of(func)
        self._counts[name] += 1
        if name in _WITHOUT_NUMBERS or name.endswith("_like") or name.startswith("new_"):
            return func(*args, **kwargs)
        inputs: list[Value] = []
        tensors: list[Tensor] = []

        def template(given: Any) -> Any:
            if isinstance(given, Tensor):
                tensors.append(given)
                inputs.append(self._value_of(given))
                return inputs[-1]
            return type(given)(map(template, given)) if type(given) in (list, tuple) else given

        # Before the call, which may work in place.
        given, named = template(tuple(args)), {key: template(value) for key, value in kwargs.items()}
        result = func(*args, **kwargs)
        made = args[0] if name == "assign" else result
        outputs = [
            each for each in (made if isinstance(made, tuple | list) else [made]) if isinstance(each, Tensor)
        ]
        if inputs and (outputs or name in TO_PYTHON):
            key, is_on = (name, self._counts[name] - 1), torch.is_grad_enabled()
            op = Op(key, func, given, named, inputs, self._layers[-1], users_line(_CALLERS), is_on)
            self._keep_numbers(op, tensors)
            self._add(op, outputs)
        return result

    def _add(self, op: Op, outputs: Sequence[Tensor]) -> None:
        if op.name.endswith("_as") or op.name == "to":  # the other tensor gives only a shape or a dtype
            del op.inputs[1:]
        from_batch = any(each.from_batch for each in op.inputs)
        weighted = [each for each in op.inputs if each.from_weights]
        is_weight = bool(weighted) and weighted == op.weights and not (from_batch or op.is_layer)
        for tensor in outputs:
            value = Value(_shape_of(tensor), tensor.requires_grad, from_batch, bool(weighted), is_weight, op)
            op.outputs.append(self._note(tensor, value))
            if tensor.grad_fn is not None:
                tensor.register_hook(lambda grad, value=value: self._note_gradient(value, grad))
        self._graph.ops.append(op)
        if outputs and self._on_op:
            self._on_op(op, outputs[0].detach())

    def _note_gradient(self, value: Value, gradient: Tensor | None) -> None:
        if gradient is not None:
            self._norms[value] = _norm(gradient)

    def _keep_numbers(self, op: Op, tensors: Sequence[Tensor]) -> None:
        """Keeps what the checks read. To keep every tensor would take more memory than training does."""
        is_raw = [not each.from_weights for each in op.inputs]
        is_loss = op.name in LOSSES and (op.name != "sub" or sorted(is_raw) == [False, True])
        weights_errors = op.name == "mul" and any(
            each.op and each.op.name in REGRESSION_LOSSES for each in op.inputs
        )
        keeps_raw = op.is_layer or op.name in NORMS or weights_errors
        for value, tensor, raw in zip(op.inputs, tensors, is_raw, strict=True):
            if value.tensor is None and (is_loss or (raw and keeps_raw)):
                value.tensor = tensor.detach()

    def _value_of(self, tensor: Tensor) -> Value:
        if (known := self._values.get(id(tensor))) and known[0]() is tensor:
            # An autograd function runs its ops with no gradient, and then gives their result one.
            known[1].requires_grad |= tensor.grad_fn is not None
            return known[1]
        value = Value(_shape_of(tensor), tensor.requires_grad, False, False)
        if tensor.requires_grad or isinstance(tensor, nn.Parameter):
            value.from_weights = True
            if (leaf := leaf_behind(tensor)) is None:  # TorchScript, say, has made it out of sight
                value.from_batch = True
            else:
                value.is_weight, value.tensor = True, leaf
                self._graph.leaves.setdefault(leaf, value)
        return self._note(tensor, value)

    def _note(self, tensor: Tensor, value: Value) -> Value:
        self._values[id(tensor)] = weakref.ref(tensor), value
        return value

    def _wants(self, layer: nn.Module) -> bool:
        return threading.get_ident() == self._thread and layer in self._names

    def _call_layer(self, layer: nn.Module, _args: Any, _kwargs: Any, call: Callable[[], Any]) -> Any:
        self._layers.append(self._names[layer] or None)
        try:
            return call()
        finally:
            self._layers.pop()


class Editing(TorchFunctionMode):
    """Replaces some ops of one pass, which are named as a `Recorder` names them."""

    def __init__(self, edits: Edits) -> None:
        super().__init__()
        self._edits, self._counts = edits, Counter[str]()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = name_of(func)
        edit = self._edits.get((name, self._counts[name]))
        self._counts[name] += 1
        return edit(func, *args, **kwargs or {}) if edit else func(*args, **kwargs or {})


def skip(_function: Any, given: Tensor, *_args: Any, **_kwargs: Any) -> Tensor:
    """The edit that leaves an op out."""
    return given


def on_input(change: Callable[[Tensor], Tensor]) -> Edit:
    """Returns the edit that changes an op's first argument."""
    return lambda function, given, *args, **kwargs: function(change(given), *args, **kwargs)


def on_output(change: Callable[[Tensor], Tensor]) -> Edit:
    """Returns the edit that changes an op's result."""
    return lambda function, *args, **kwargs: change(function(*args, **kwargs))


def leaf_behind(tensor: Tensor) -> Tensor | None:
    """Returns the leaf of which a tensor is only a copy or a multiple, as `nn.Parameter(x).to(device)` is."""
    node: Any = tensor.grad_fn
    if node is None:
        return tensor
    while len(inputs := [each for each, _ in node.next_functions if each]) == 1:
        node = inputs[0]
    leaf = getattr(node, "variable", None)
    return leaf if leaf is not None and leaf.numel() == tensor.numel() else None


def gradients_of(loss: Tensor, weights: Sequence[Tensor]) -> Sequence[Tensor | None]:
    """Returns the gradients. Where it can, it writes to no `.grad`, and so sets off no hook such as DDP's."""
    seen, pending = {loss.grad_fn}, [loss.grad_fn]
    while pending and (node := pending.pop()) is not None:
        if node.name() == "CheckpointFunctionBackward":  # a reentrant checkpoint, which needs `backward`
            return _by_backward(loss, weights)
        pending += (fresh := {each for each, _ in node.next_functions if each} - seen)
        seen |= fresh
    return torch.autograd.grad(loss, weights, allow_unused=True)


def _by_backward(loss: Tensor, weights: Sequence[Tensor]) -> list[Tensor | None]:
    kept = [weight.grad for weight in weights]
    try:
        for weight in weights:
            weight.grad = None
        loss.backward()
        return [weight.grad for weight in weights]
    finally:
        for weight, gradient in zip(weights, kept, strict=True):
            weight.grad = gradient


def name_of(function: Any) -> str:
    """Names a torch function alike in all its forms: as a method, as an operator and in place."""
    name = getattr(function, "__name__", "")
    return _plain(getattr(function.__self__, "__name__", "") if name == "__get__" else name)


@lru_cache(maxsize=2048)
def _plain(name: str) -> str:
    name = _NAMES.get(name, name).strip("_")
    return _OPERATORS.get(name, name)


def _shape_of(tensor: Tensor) -> tuple[int, ...]:
    return () if tensor.is_nested else tuple(tensor.shape)


def _norm(gradient: Tensor) -> Tensor:
    values = gradient.coalesce().values() if gradient.is_sparse else gradient.detach()
    return torch.linalg.vector_norm(values.float() if values.is_floating_point() else values)
