"""Records the calls of one step of a user's loop, and makes a `LossGraph` of them."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import accumulate, chain
from operator import mul
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence
from torch.overrides import TorchFunctionMode

from ...tracing.autograd_log import AutogradLog
from ...tracing.model_state import force_eager
from ...tracing.module_patch import intercept_module_calls
from ...utils.errors import try_user_code
from ...utils.pytree import children, leaves, with_children
from ...utils.snapshot import attributes
from ...utils.source_lines import users_line
from ...utils.torch_private import is_in_backward, suspend_function_mode
from .loss_graph import ASSIGNMENTS, BATCH, LossGraph, RecordedCall, ValueRef
from .origins import OriginTracker
from .sizes import SizeTracker

_MOST_CALLS = 20_000
_MOVES = frozenset({"to", "cuda", "cpu"})
_SCALINGS = frozenset({"mul", "div", "true_divide", "__truediv__", "mul_", "div_", "__itruediv__"})


class GraphRecorder(TorchFunctionMode):
    """Records every call of a layer, and every op outside the layers that depends on the batch."""

    def __init__(self, model: nn.Module, step: int, log: AutogradLog) -> None:
        super().__init__()
        self._log = log
        self._step, self._thread, self._layers = step, threading.get_ident(), set(model.modules())
        self._own = {id(tensor) for tensor in chain(model.parameters(), model.buffers())}
        self._origins, self._sizes = OriginTracker(), SizeTracker()
        self._calls: list[RecordedCall] = []
        self._end: ValueRef | None = None
        self._unclaimed: list[ValueRef] = []  # the losses that have gone backward since the last update
        self._passes: dict[str, list[ValueRef]] = {}
        self._constants: dict[int, list[Tensor]] = {}  # by the id of the loop's tensor that they share
        self._is_in_a_layer = self._has_given_up = False
        self.modes: dict[nn.Module, bool] = {}
        self._batches, self._loss_value = 0, math.nan

    def add_batch(self, batch: Any) -> None:
        """Follows the batch of the next step too, since a loop may fetch it before it uses this one."""
        self._origins.add_batch(batch, self._batches)
        self._batches += 1
        for _, record in leaves(batch):
            for name, part in attributes(record).items():
                if isinstance(part, Tensor):
                    access = RecordedCall(getattr, (self._origins.of(record), name), {})
                    self._origins.add(part, self._append(access))

    @contextmanager
    def running(self) -> Iterator[None]:
        with intercept_module_calls(self.wants, self.record_layer_call), force_eager(), self:
            yield

    @property
    def _is_recording(self) -> bool:
        # What follows the loss may be another optimizer's pass, unless it has no gradients.
        is_over = self._has_given_up or len(self._calls) >= _MOST_CALLS
        is_over |= self._end is not None and (not torch.is_grad_enabled() or is_in_backward())
        return not (is_over or self._is_in_a_layer) and threading.get_ident() == self._thread

    def end_at(self, loss: object) -> None:
        """Ends the recording at that tensor, if it comes from a recorded call."""
        if self._end is None and (end := self._origins.of(loss)):
            self._end, self._loss_value = end, float(torch.as_tensor(loss).detach().float().mean())

    def claim(self, name: str) -> None:
        """Gives that name to the losses that have gone backward since the last update."""
        if self._unclaimed:
            self._passes[name], self._unclaimed = self._unclaimed, []

    @property
    def has_ended(self) -> bool:
        return self._end is not None

    def source_step(self) -> int | None:
        """The newest step from whose batch the loss has been computed, if that was seen."""
        values = (
            (value for call in self._calls_for(self._end).values() for value in call.values)
            if self._end
            else ()
        )
        return max((self._step + value.path[0] for value in values if value.call == BATCH), default=None)

    def factor_of(self, logged: float) -> float | None:
        """How many times the graph's loss the logged loss is, or `None` if it is some other number."""
        factors = (
            list(accumulate(map(float, self._unscaled(self._end)[1][::-1]), mul, initial=1.0))
            if self._end
            else []
        )
        fitting = (
            each
            for each in factors
            if math.isclose(logged, self._loss_value / factors[-1] * each, rel_tol=1e-3)
        )
        return next(fitting, None)

    @property
    def python_factor(self) -> float:
        """The product of the Python numbers that scale the loss, which the graph leaves out."""
        factors = self._unscaled(self._end)[1] if self._end else []
        return math.prod(each for each in factors if not isinstance(each, Tensor))

    def _calls_for(self, *ends: ValueRef) -> dict[int, RecordedCall]:
        needed = {end.call for end in ends}
        for number in range(max(needed), -1, -1):
            if number in needed:
                needed.update(value.call for value in self._calls[number].values)
        return {number: self._calls[number] for number in sorted(needed - {BATCH})}

    def graph(self, has_failed: bool = False) -> LossGraph | None:
        """The calls that the loss depends on, or `None` if none led from the batch through the model."""
        last = ValueRef(len(self._calls) - 1) if has_failed and self._calls else None
        end = self._unscaled(self._end)[0] if self._end else last
        if end is None or self._has_given_up:
            return None
        passes = self._passes if len(self._passes) > 1 else {}
        calls = self._calls_for(end, *chain(*passes.values()))
        layers = [call for call in calls.values() if isinstance(call.function, nn.Module)]
        failed_before_the_model = has_failed and not layers
        uses_the_batch = failed_before_the_model or any(call.values for call in layers)
        step = self.source_step() or self._step
        return (
            LossGraph(step, calls, end, not self.has_ended, self._batches, passes) if uses_the_batch else None
        )

    def wants(self, layer: nn.Module) -> bool:
        """Whether a call of this layer is to be recorded."""
        return self._is_recording and layer in self._layers

    def record_layer_call(self, layer: nn.Module, args: Any, kwargs: Any, call: Callable[[], Any]) -> Any:
        """Makes a layer's call, and records it as one call, without the ops inside it."""
        self.modes = self.modes or {each: each.training for each in self._layers}
        self._is_in_a_layer = True
        try:
            with self._giving_up_on_error():
                self._append(self._make_call(layer, args, kwargs))
            # Under any such mode, torch's attention layers leave their fast path, and give other numbers.
            with suspend_function_mode(self):
                result = call()
            with self._giving_up_on_error():
                self._origins.add_result(result, len(self._calls) - 1)
            return result
        finally:
            self._is_in_a_layer = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name, is_recorded = kwargs or {}, getattr(func, "__name__", ""), False
        first = args[0] if args else None
        if name == "backward" and args:
            self.end_at(first)
            if loss := self._origins.of(first):
                self._unclaimed.append(self._unscaled(loss, only_tensors=True)[0])
        elif name == "fill_":  # as DCGAN does with its labels, between its passes
            for constant in self._constants.pop(id(first), ()):
                constant.data = constant.clone()
        if self._is_recording:
            with self._giving_up_on_error():  # before the op, which may raise
                origins = (self._origins.of(leaf) for _, leaf in leaves((args, kwargs)))
                if self._sizes.may_shape(name) or any(origins):
                    self._append(self._sizes.with_size_refs(self._make_call(func, args, kwargs), first))
                    is_recorded = True
        result = self._log.call(func, args, kwargs)
        if is_recorded:
            with self._giving_up_on_error():
                self._track_result(name, first, result)
        return result

    @contextmanager
    def _giving_up_on_error(self) -> Iterator[None]:
        """Gives up the recording, and not the user's training, if their objects can't be taken apart."""
        with try_user_code():
            try:
                yield
            except Exception:
                self._has_given_up = True
                raise

    def _track_result(self, name: str, first: Any, result: Any) -> None:
        """Tracks the result of the op that was just recorded, whose first argument was `first`."""
        source = self._origins.of(first)
        if source and (isinstance(result, torch.Size) or name in ("size", "__len__", "numel")):
            self._sizes.add(first, source)
        elif source and source.call == BATCH and name in _MOVES and result.dtype == first.dtype:
            self._origins.add(result, ValueRef(BATCH, source.path, result.device))
        elif name != "tolist":
            self._origins.add_result(first if name in ASSIGNMENTS else result, len(self._calls) - 1)
        elif isinstance(result, list):  # lengths, say
            self._origins.add(result, ValueRef(len(self._calls) - 1))

    def _append(self, call: RecordedCall) -> ValueRef:
        self._calls.append(call)
        return ValueRef(len(self._calls) - 1)

    def _make_call(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> RecordedCall:
        devices = (kind for kind in ("cuda", "cpu") if torch.is_autocast_enabled(kind))
        autocast = next(((kind, torch.get_autocast_dtype(kind)) for kind in devices), None)
        named = {name: self._template(value) for name, value in kwargs.items()}
        given = tuple(map(self._template, args))
        return RecordedCall(
            function, given, named, autocast, users_line(), torch.is_grad_enabled(), self.has_ended
        )

    def _template(self, value: Any) -> Any:
        """A copy of `value`, with a `ValueRef` for each part that a replay has to compute again."""
        if found := self._origins.of(value):
            return found
        if isinstance(value, torch.Generator):  # a replay must not advance it
            return None
        if (inside := children(value)) is None:
            if not isinstance(value, Tensor) or id(value) in self._own:
                return value
            self._constants.setdefault(id(value), []).append(constant := value.detach())
            return constant
        if found := self._origins.of_group(value):
            return found
        parts = [self._template(part) for _, part in inside]
        if isinstance(value, PackedSequence):  # which holds nothing but tensors
            return self._append(RecordedCall(PackedSequence, tuple(parts), {}))
        return tuple(parts) if isinstance(value, torch.Size) else with_children(value, parts)

    def _unscaled(self, loss: ValueRef, only_tensors: bool = False) -> tuple[ValueRef, list[Any]]:
        """The loss before it was scaled by a `GradScaler` or for accumulation, and the factors."""
        factors = []
        with suppress(ValueError, TypeError, RuntimeError):
            while loss.call != BATCH and (call := self._calls[loss.call]).name in _SCALINGS:
                given, factor = call.args
                if not isinstance(given, ValueRef) or not float(factor) > 0:
                    break
                if only_tensors and not isinstance(factor, Tensor):
                    break
                factors.append(factor if call.name.startswith("mul") else 1 / factor)
                loss = given
        return loss, factors
