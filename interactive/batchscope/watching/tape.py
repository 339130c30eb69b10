"""Learns a loop's loss function, by noting the calls that lead from one batch to its loss.

A call of the model, or of a layer of it, is one entry, so it is made afresh for any batch. What lies
around those calls is replayed op by op.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import reduce
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ..nested import children, leaves, mapped, remade
from ..tracing.guard import eagerly

Path = tuple[int, ...]  # places among a container's children, and theirs

_MOST_CALLS = 20_000
_MOVES = frozenset({"to", "cuda", "cpu"})
_SCALINGS = frozenset({"mul", "div", "true_divide", "__truediv__", "mul_", "div_", "__itruediv__"})
_BATCH = -1


class _Value:
    """A part of the batch, or of a call's result. Not a dataclass, which `mapped` would go into."""

    def __init__(self, call: int, path: Path, device: torch.device | None = None) -> None:
        self.call, self.path, self.device = call, path, device

    def among(self, results: dict[int, Any]) -> Any:
        value = reduce(lambda part, place: (children(part) or [])[place][1], self.path, results[self.call])
        if self.device is None:
            return value
        return mapped(lambda leaf: leaf.to(self.device) if isinstance(leaf, Tensor) else leaf, value)


@dataclass
class _Call:
    function: Any
    arguments: tuple[tuple[Any, ...], dict[str, Any]]
    autocast: tuple[str, torch.dtype] | None
    keeps_the_rows: bool = False  # a `view` whose first size was its input's

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", "")

    @property
    def values(self) -> list[_Value]:
        return [leaf for _, leaf in leaves(self.arguments) if isinstance(leaf, _Value)]

    def again(self, results: dict[int, Any]) -> Any:
        def filled(leaf: Any) -> Any:
            if isinstance(leaf, _Value):
                return leaf.among(results)
            return leaf.clone() if type(leaf) is Tensor else leaf  # the call may write to it

        args, kwargs = mapped(filled, self.arguments)
        if sizes := _sizes_in(self.name, args):  # they were worked out for another batch
            first = len(args[0]) if self.keeps_the_rows else sizes[0] if -1 in sizes else -1
            args = (args[0], (first, *sizes[1:]))
        with torch.autocast(*self.autocast) if self.autocast else ExitStack():
            result = self.function(*args, **kwargs)
        return args[0] if self.name == "__setitem__" else result


@dataclass
class Tape:
    """A `loss(model, batch)`. `carries_state`: the model also got tensors that were not from the batch."""

    step: int
    calls: dict[int, _Call]
    end: _Value
    carries_state: bool
    _is_opaque = True

    def __call__(self, _model: nn.Module, batch: Any) -> Any:
        results = {_BATCH: batch}
        for number, call in self.calls.items():
            results[number] = call.again(results)
        loss = self.end.among(results)
        return loss if isinstance(loss, Tensor) else 0.0


class Recording(TorchFunctionMode):
    def __init__(self, model: nn.Module, batch: Any, step: int) -> None:
        super().__init__()
        self._model, self._step = model, step
        self._own = {id(tensor) for tensor in chain(model.parameters(), model.buffers())}
        self._known: dict[int, tuple[_Value, Any]] = {}  # by id, with the object so that the id stays its own
        self._calls: list[_Call] = []
        self._open: list[bool] = []  # for each layer that is running, whether its call is an entry
        self._end: _Value | None = None
        self._learn(batch, _BATCH)
        self._groups = {
            tuple(path + inner for inner, _ in _parts(group)): (path, type(group))
            for path, group in _groups(batch)
        }
        self.modes: dict[nn.Module, bool] = {}

    @contextmanager
    def running(self) -> Iterator[None]:
        with ExitStack() as stack:
            for layer in self._model.modules():
                if not isinstance(layer, torch.jit.ScriptModule):
                    before = layer.register_forward_pre_hook(self._enter, with_kwargs=True, prepend=True)
                    stack.enter_context(before)
                    stack.enter_context(layer.register_forward_hook(self._leave, always_call=True))
            stack.enter_context(eagerly())
            stack.enter_context(self)
            yield

    def end_at(self, loss: object) -> None:
        self._end = self._end or self._value_of(loss)

    def tape(self, has_failed: bool = False) -> Tape | None:
        """`None` if no way from the batch through the model was seen."""
        end = self._end or (_Value(len(self._calls) - 1, ()) if has_failed and self._calls else None)
        if end is None:
            return None
        end = self._unscaled(end)
        needed = {end.call}
        for number in range(end.call, -1, -1):
            needed.update(value.call for value in self._calls[number].values if number in needed)
        calls = {number: self._calls[number] for number in sorted(needed - {_BATCH})}
        layers = [call for call in calls.values() if isinstance(call.function, nn.Module)]
        if not any(call.values for call in layers) and (layers or not has_failed):
            return None
        state = any(type(leaf) is Tensor for call in layers for _, leaf in leaves(call.arguments))
        return Tape(self._step, calls, end, state)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        if name == "backward":
            self.end_at(args[0])
        if not self._is_listening or not any(id(leaf) in self._known for _, leaf in leaves((args, kwargs))):
            return func(*args, **kwargs)
        self._calls.append(call := self._noted(func, args, kwargs))  # first, for it may raise
        result = func(*args, **kwargs)
        source = self._value_of(args[0]) if name in _MOVES else None
        if source and source.call == _BATCH and result.dtype == args[0].dtype:
            self._known[id(result)] = _Value(_BATCH, source.path, result.device), result
        elif isinstance(made := args[0] if name == "__setitem__" else result, Tensor | tuple | list):
            call.keeps_the_rows = bool(_sizes_in(name, args)) and result.shape[:1] == args[0].shape[:1]
            self._learn(made, len(self._calls) - 1)
        return result

    @property
    def _is_listening(self) -> bool:
        return not self._open and self._end is None and len(self._calls) < _MOST_CALLS

    def _enter(self, layer: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._open.append(is_outermost := self._is_listening)
        if is_outermost:
            self._calls.append(self._noted(layer, args, kwargs))
            self.modes = self.modes or {each: each.training for each in self._model.modules()}

    def _leave(self, _layer: nn.Module, _args: object, result: Any) -> None:
        if self._open and self._open[-1]:
            self._learn(result, len(self._calls) - 1)
        del self._open[-1:]

    def _noted(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> _Call:
        devices = (kind for kind in ("cuda", "cpu") if torch.is_autocast_enabled(kind))
        autocast = next(((kind, torch.get_autocast_dtype(kind)) for kind in devices), None)
        named = {name: self._template(value) for name, value in kwargs.items()}
        return _Call(function, (tuple(map(self._template, args)), named), autocast)

    def _template(self, value: Any) -> Any:
        if found := self._value_of(value) or self._group_of(value):
            return found
        if (inside := children(value)) is not None and not isinstance(value, torch.Size):
            return remade(value, [self._template(part) for _, part in inside])
        return value.detach() if isinstance(value, Tensor) and id(value) not in self._own else value

    def _group_of(self, value: Any) -> _Value | None:
        """A list of the batch's, moved item by item, is that list, however long it is next time."""
        if children(value) is None or not (found := [self._value_of(leaf) for _, leaf in _parts(value)]):
            return None
        known = [each for each in found if each and each.call == _BATCH]
        path, kind = self._groups.get(tuple(each.path for each in known), ((), None))
        is_alike = kind is type(value) or (kind in (tuple, list) and type(value) in (tuple, list))
        if len(known) < len(found) or not is_alike:
            return None
        return _Value(_BATCH, path, next(filter(None, (each.device for each in known)), None))

    def _value_of(self, value: object) -> _Value | None:
        return self._known[id(value)][0] if id(value) in self._known else None

    def _learn(self, result: Any, call: int) -> None:
        for path, leaf in _parts(result):
            if isinstance(leaf, Tensor):
                self._known[id(leaf)] = _Value(call, path, leaf.device if call == _BATCH else None), leaf
            elif call == _BATCH and not isinstance(leaf, int | float | None):
                self._known[id(leaf)] = _Value(call, path), leaf

    def _unscaled(self, loss: _Value) -> _Value:
        """Before a gradient scaler's factor, or accumulation's."""
        with suppress(ValueError, TypeError, RuntimeError):
            while self._end and loss.call != _BATCH and (call := self._calls[loss.call]).name in _SCALINGS:
                given, factor = call.arguments[0]
                if not isinstance(given, _Value) or not float(factor) > 0:
                    break
                loss = given
        return loss


def _parts(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if (inside := children(value)) is None:
        yield path, value
    for place, (_, part) in enumerate(inside or ()):
        yield from _parts(part, (*path, place))


def _groups(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if (inside := children(value)) is not None:
        yield path, value
        for place, (_, part) in enumerate(inside):
            yield from _groups(part, (*path, place))


def _sizes_in(name: str, args: tuple[Any, ...]) -> tuple[int, ...]:
    sizes = args[1:] if name in ("view", "reshape") else ()
    sizes = tuple(sizes[0]) if len(sizes) == 1 and isinstance(sizes[0], tuple | list) else sizes
    return sizes if all(isinstance(size, int) for size in sizes) else ()
