"""All that is measured of the layers at one step, from the device to a `LayerRecord`."""

import math
from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.utils import parametrize
from torch.optim import Optimizer

from ...store.layers import STATISTICS, LayerKey, LayerRecord, merged
from ...task.layers import is_sharded
from ...utils.transfers import HostCopy
from .layer_outputs import LayerOutputs
from .layer_updates import LayerUpdates
from .layer_values import DeviceValues


class LayerStep:
    """Measures a step's forward pass, and each optimizer's first update from there on.

    A layer is a module that has no others inside it, or that has weights of its own.
    """

    def __init__(self, step: int, model: nn.Module, all_passes: bool = False) -> None:
        self.step, self.optimizers = step, set[Optimizer]()
        self.names = {module: name or type(module).__name__ for name, module in model.named_modules()}
        self._weights = _weights_by_layer(self.names)
        first = next((weights[0] for weights in self._weights.values() if weights), None)
        if is_sharded(model):  # whose weights are shards, or are gathered only for a moment
            self._weights = {layer: [] for layer in self._weights}
        self._values = DeviceValues()
        device = torch.device("cpu") if first is None else first.device
        self.outputs = LayerOutputs(self._weights, device, self._values, all_passes)
        self.updates = LayerUpdates(self._values)

    def before_update(self, optimizer: Optimizer, others: Iterable[Optimizer]) -> None:
        """Measures the optimizer's weights and, the first time, any that none of the `others` holds."""
        weights, own = {id(each): each for group in self._weights.values() for each in group}, _ids(optimizer)
        left_out = set() if self.optimizers else weights.keys() - set().union(*map(_ids, others))
        chosen = (weight for key, weight in weights.items() if key in own or key in left_out)
        self.updates.before(chosen, getattr(optimizer, "grad_scale", None))
        self.optimizers.add(optimizer)

    def send(self) -> HostCopy[Tensor]:
        return self._values.send()

    def record(self, values: NDArray[np.float32]) -> LayerRecord:
        """Works out the statistics, from the values that were sent to the host."""
        rows = {}
        with np.errstate(all="ignore"):
            for call in self.outputs.calls:
                rows[self._key(call.layer, call.number)] = self.outputs.statistics(call, values)
            keys = merged(list(rows), tuple(map(self._key, self._weights)))
            if not self.updates.has_overflowed(values):
                for layer, weights in self._weights.items():
                    rows.setdefault(self._key(layer), {}).update(self.updates.statistics(weights, values))
            table = [[rows.get(key, {}).get(name, math.nan) for name in STATISTICS] for key in keys]
            return LayerRecord(self.step, tuple(keys), np.array(table, np.float32))

    def _key(self, layer: nn.Module, call: int = 0) -> LayerKey:
        return LayerKey(self.names[layer], type(layer).__name__, call)


def _weights_by_layer(modules: Iterable[nn.Module]) -> dict[nn.Module, list[Tensor]]:
    """Finds the layers. The modules that compute a parametrized weight count as part of their layer."""
    layers, inside = dict[nn.Module, list[Tensor]](), set[nn.Module]()
    for module in modules:
        weights: list[Tensor] = [weight for weight in module._parameters.values() if weight is not None]
        if module._modules and parametrize.is_parametrized(module):
            parts = module.get_submodule("parametrizations")
            weights += parts.parameters()
            inside.update(parts.modules())
        if (weights or not module._modules) and module not in inside:
            layers[module] = weights
    return layers


def _ids(optimizer: Optimizer) -> set[int]:
    return {id(weight) for group in optimizer.param_groups for weight in group["params"]}
