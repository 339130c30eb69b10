"""Measures the layers' outputs and forward times in one step."""

import math
import time
from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ...utils.pytree import children
from ...utils.torch_private import is_in_backward
from .layer_values import DeviceValues, is_measurable

_MOST_CALLS = 32  # of one layer in one forward pass
_MARK = "batchscope"  # the key in an autograd node's `metadata`

# Activation functions go by their autograd nodes. torch's own layers are known also where there is no graph.
_NODES = {f"{name}Backward0": name for name in ("Relu", "Gelu", "Silu", "Tanh", "Sigmoid")}
_LAYERS = {
    nn.ReLU: "Relu",
    nn.ReLU6: "Relu",
    nn.GELU: "Gelu",
    nn.SiLU: "Silu",
    nn.Tanh: "Tanh",
    nn.Sigmoid: "Sigmoid",
}
# A unit is dead if it never gives more than 0 or less than this, which is so if its input stays below that.
_LEAST_DEAD_OUTPUT = -1e-3
_DEAD_INPUT = {"Relu": 0.0, "Gelu": -3.5, "Silu": -9.0}
# A value is saturated within half a percent of either end of the function's range.
_UNSATURATED_OUTPUT = {"Tanh": (-0.99, 0.99), "Sigmoid": (0.005, 0.995)}
_UNSATURATED_INPUT = {"Tanh": (-2.65, 2.65), "Sigmoid": (-5.3, 5.3)}


class _Clock:
    """Marks moments in a device's work, without waiting for it."""

    def __init__(self, device: torch.device) -> None:
        self.device, self._is_cuda = device, device.type == "cuda"

    def mark(self) -> Any:
        if self._is_cuda:
            return torch.cuda.current_stream(self.device).record_event(torch.cuda.Event(enable_timing=True))
        return time.perf_counter() if self.device.type == "cpu" else math.nan

    def between(self, start: Any, end: Any) -> float:
        if self._is_cuda:
            end.synchronize()
            return start.elapsed_time(end) / 1000
        return end - start


@dataclass(eq=False)
class LayerCall:
    """One call of a layer. Its slices are of the step's `DeviceValues`."""

    layer: nn.Module
    number: int
    start: Any
    end: Any = None
    inner: list[tuple[Any, Any]] = field(default_factory=list)  # the times that belong to other layers
    sample: slice | None = None
    highest: slice | None = None  # of each unit
    lowest: slice | None = None
    has_rows: bool = False  # each unit gave more than one value
    activation: str = ""  # that the layer ends with
    next_activation: str = ""  # that a function such as `F.relu` applies to its output


@dataclass(eq=False)
class _Pass:
    """A call of the model, or of a part of it, from outside the model."""

    has_grad: bool


class LayerOutputs:
    """Is told of each call of a module in the model, and measures those of the `layers`.

    A layer is measured in the first forward pass that reaches it. So further micro-batches, an evaluation and
    the recomputation of activation checkpoints are left out. With `all_passes`, as for a GAN, every pass with
    gradients counts as further calls.
    """

    def __init__(
        self, layers: Container[nn.Module], device: torch.device, values: DeviceValues, all_passes: bool
    ) -> None:
        self._all_passes = all_passes
        self._layers, self._clock, self._values = layers, _Clock(device), values
        self._pass, self._open = _Pass(False), list[LayerCall | None]()
        self._calls: dict[nn.Module, tuple[_Pass, list[LayerCall]]] = {}
        self._finished: list[LayerCall] = []
        self._has_channels: bool | None = None  # whether the units are on axis 1, as after a convolution

    def enter(self, module: nn.Module) -> None:
        if not self._open:
            self._pass = _Pass(torch.is_grad_enabled())
        self._open.append(self._new_call(module) if module in self._layers else None)

    def leave(self) -> LayerCall | None:
        """Ends the innermost call, and returns it if its output is to be measured."""
        if (call := self._open.pop()) is not None:
            call.end = self._clock.mark()
        return call

    def measure(self, call: LayerCall, result: Any) -> None:
        self._finished.append(call)
        if (output := _first_tensor(result)) is not None:
            call.activation = _follow_graph(call, output.grad_fn) or _LAYERS.get(type(call.layer), "")
            self._take_values(call, output.detach())
        if outer := next(filter(None, reversed(self._open)), None):
            outer.inner.append((call.start, self._clock.mark()))
        if output is not None and output.device != self._clock.device:
            call.end = None

    @property
    def calls(self) -> list[LayerCall]:
        """The calls that were measured, in the order of their outputs."""
        return [call for call in self._finished if call in self._calls[call.layer][1]]

    def statistics(self, call: LayerCall, values: NDArray[np.float32]) -> dict[str, float]:
        found = {}
        if call.end is not None:
            between = self._clock.between
            found["seconds"] = between(call.start, call.end) - sum(between(*span) for span in call.inner)
        if call.sample is None or call.highest is None:
            return found
        sample, highest = values[call.sample].astype(float), values[call.highest]
        sample = sample[sample != -np.inf]  # which is how a mask leaves a score out
        if not highest.max() < np.inf or not len(sample):
            return found | {"std": math.inf}
        sample_less_mean = sample - sample.sum() / len(sample)
        found["std"] = math.sqrt(np.square(sample_less_mean).sum() / len(sample))
        if call.has_rows and (call.activation or call.next_activation) in _DEAD_INPUT:
            is_dead = highest <= (0.0 if call.activation else _DEAD_INPUT[call.next_activation])
            if call.lowest is not None:
                is_dead &= values[call.lowest] >= _LEAST_DEAD_OUTPUT
            found["dead"] = np.count_nonzero(is_dead) / len(is_dead)
        limits = _UNSATURATED_OUTPUT if call.activation else _UNSATURATED_INPUT
        if limit := limits.get(call.activation or call.next_activation):
            found["saturated"] = np.count_nonzero((sample < limit[0]) | (sample > limit[1])) / len(sample)
        return found

    def _new_call(self, layer: nn.Module) -> LayerCall | None:
        first_pass, calls = self._calls.get(layer, (None, []))
        if first_pass is None or (self._pass.has_grad and not first_pass.has_grad):
            first_pass, calls = self._calls[layer] = self._pass, []
        counts = first_pass is self._pass or (
            self._all_passes and self._pass.has_grad and not is_in_backward()
        )
        if not counts or len(calls) == _MOST_CALLS:
            return None
        calls.append(LayerCall(layer, len(calls), self._clock.mark()))
        return calls[-1]

    def _take_values(self, call: LayerCall, output: Tensor) -> None:
        # A convolution's weight has more than two axes. Layers without a matrix keep their input's layout.
        weights = [weight for weight in call.layer._parameters.values() if weight is not None]
        if (axes := max((weight.ndim for weight in weights), default=0)) >= 2:
            self._has_channels = axes > 2
        has_channels = output.ndim > 3 if self._has_channels is None else self._has_channels
        if output.ndim < 2:
            output = output.reshape(-1, 1)
        units = 1 if has_channels else output.ndim - 1
        others = [axis for axis in range(output.ndim) if axis != units]
        call.has_rows = output.numel() > output.shape[units]
        call.sample, call.highest = self._values.add_sample(output), self._values.add(output.amax(others))
        if call.activation in ("Gelu", "Silu"):
            call.lowest = self._values.add(output.amin(others))


def _first_tensor(result: Any) -> Tensor | None:
    """Returns the first tensor of floats in what a layer gave, such as the data of a packed sequence."""
    if isinstance(result, Tensor):
        return result if is_measurable(result) else None
    tensors = (_first_tensor(part) for _, part in children(result) or ())
    return next((tensor for tensor in tensors if tensor is not None), None)


def _follow_graph(call: LayerCall, last: Any) -> str:
    """Walks the graph back to earlier layers' outputs, and notes the activation functions that took those.

    It returns the one that made this layer's output, if one did. The nodes are marked, and not kept in a set,
    so that no graph stays in memory for longer than it would have.
    """
    if last is None or _MARK in last.metadata:  # the layer has passed its input on
        return ""
    last.metadata[_MARK], nodes = call, [last]
    while nodes:
        node = nodes.pop()
        for earlier, _ in node.next_functions:
            if earlier is None:
                continue
            if _MARK not in (marks := earlier.metadata):
                marks[_MARK] = None
                nodes.append(earlier)
            elif marks[_MARK] is not None and node is not last and node.name() in _NODES:
                marks[_MARK].next_activation = _NODES[node.name()]
    return _NODES.get(last.name(), "")
