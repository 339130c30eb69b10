"""Freezes layers, keeps track of their train and eval modes, and swaps and compares their weights."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from ..utils.messages import listed
from ..utils.pytree import tree_map
from ..utils.reachable import layers_in
from .device import Hardware
from .spans import Span, in_steps

Weights = Mapping[str, Tensor]


class Freezer:
    """Keeps named layers' weights frozen, each until its step."""

    def __init__(self, model: nn.Module, unfreeze: Mapping[str, Span], steps_per_epoch: int) -> None:
        self._unfreeze_at: dict[nn.Parameter, int] = {}
        self._stage: int | None = None
        for layer in sorted(unfreeze, key=len):  # the more particular name wins
            inside = [value for name, value in model.named_parameters() if f"{name}.".startswith(f"{layer}.")]
            if not inside:
                layers = listed([name for name, _ in model.named_children()], 12)
                raise ValueError(f"There are no weights in {layer!r} to unfreeze. The model has: {layers}.")
            self._unfreeze_at.update(dict.fromkeys(inside, in_steps(unfreeze[layer], steps_per_epoch)))
        self._steps = set(self._unfreeze_at.values())

    def apply(self, step: int) -> None:
        if self._steps and (stage := sum(step >= first for first in self._steps)) != self._stage:
            self._stage = stage
            for parameter, first in self._unfreeze_at.items():
                parameter.requires_grad_(step >= first)


class Modes:
    """Remembers which layers train in eval mode, so that they still do after `model.eval()` is undone."""

    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self._training: dict[nn.Module, bool] = {}
        if model.training:
            self.enter_training()

    def enter_training(self) -> None:
        if not self._model.training:
            self._model.train()
            for module, training in self._training.items():
                module.training = training
        self._training = {module: module.training for module in self._model.modules()}


def modules_of_loss(loss: object, trained: Collection[Any]) -> list[nn.Module]:
    """Returns the modules outside a model that must be on its device, given the `trained` weights outside it.

    Those are the loss itself, its criteria, and what holds those weights. Any other, such as a teacher, may
    be on its device for a reason.
    """
    own, weights = getattr(loss, "__self__", loss), set(trained)
    layers = [
        layer
        for layer in layers_in([loss])
        if layer is own
        or isinstance(layer, nn.modules.loss._Loss)
        or not weights.isdisjoint(layer.parameters())
    ]
    return [*layers, nn.ParameterList(each for each in trained if isinstance(each, nn.Parameter))]


def is_sharded(model: nn.Module) -> bool:
    """Tells whether ranks share out the model's weights, as under FSDP, so that a pass needs them all."""
    kinds = {kind.__name__ for each in (*model.modules(), *model.parameters()) for kind in type(each).__mro__}
    is_deepspeeds = any(hasattr(weight, "ds_id") for weight in model.parameters())
    return is_deepspeeds or not kinds.isdisjoint(("FSDPModule", "FullyShardedDataParallel", "DTensor"))


def cpu_copy(weights: Mapping[str, Any]) -> dict[str, Any]:
    """Copies a state dict to the CPU, in the contiguous layout."""

    def copied(value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        layout = torch.contiguous_format if value.layout == torch.strided else torch.preserve_format
        return value.detach().to("cpu", copy=True, memory_format=layout)

    return tree_map(copied, weights)


def mode_switches(model: nn.Module, modes: Sequence[bool]) -> list[str]:
    """Names the layers whose mode is not their parent's, given each layer's. "" is a model in eval mode."""
    by_name = {name: mode for (name, _), mode in zip(model.named_modules(), modes, strict=False)}
    return [
        name
        for name, mode in by_name.items()
        if mode != (by_name.get(name.rpartition(".")[0]) if name else True)
    ]


def set_modes(model: nn.Module, switches: Collection[str]) -> None:
    """Puts the layers in the modes that `mode_switches` has described."""
    modes: dict[str, bool] = {}
    for name, layer in model.named_modules():
        layer.training = modes[name] = modes.get(name.rpartition(".")[0], True) != (name in switches)


@contextmanager
def preserve_modes(model: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    try:
        yield
    finally:
        for module, training in modes.items():
            module.training = training


@contextmanager
def swap_weights(model: nn.Module, weights: Weights) -> Iterator[None]:
    """Loads other weights for the length of the block, in place so that the optimizer stays valid."""
    state, slots = model.state_dict(keep_vars=True), _buffer_slots(model)
    live = {name: state[name] for name in weights if isinstance(state.get(name), Tensor)}
    kept = {name: value.detach().clone() for name, value in live.items()}
    unset = [name for name in weights if name in slots and name not in state]
    try:
        for name, value in live.items():
            assign(value, weights[name])
        for name in unset:
            slots[name][0][slots[name][1]] = weights[name].to(Hardware.of(model).device)
        yield
    finally:
        for name, value in live.items():
            assign(value, kept[name])
        for name in unset:
            slots[name][0][slots[name][1]] = None


def load_weights(model: nn.Module, weights: Weights) -> None:
    """Loads a state dict whose buffers may have other shapes, as in quantisation-aware training."""
    state = model.state_dict()
    for name, (buffers, key) in _buffer_slots(model).items():
        if name in state and name not in weights:
            buffers[key] = None
        elif name in weights and buffers[key] is None:
            buffers[key] = weights[name].to(Hardware.of(model).device, copy=True)
        elif name in weights and buffers[key].shape != weights[name].shape:
            assign(buffers[key], weights[name])
    model.load_state_dict(weights)


def assign(tensor: Tensor, values: Tensor) -> None:
    """Gives a tensor these values, in place unless their shape is another."""
    if tensor.shape == values.shape:
        tensor.detach().copy_(values)
    else:
        tensor.data = values.to(tensor, copy=True)


def _buffer_slots(model: nn.Module) -> dict[str, tuple[Any, str]]:
    """Returns the dict and the key of each buffer by name, also of those that are still `None`."""
    layers = model.named_modules(remove_duplicate=False)
    return {
        f"{path}.{key}".lstrip("."): (layer._buffers, key)
        for path, layer in layers
        for key, _ in layer._buffers.items()
    }


def state_dict_differences(
    saved: Mapping[str, Any], model: nn.Module, first: Mapping[str, Any] | None = None
) -> Iterator[str]:
    """Yields the reasons why a checkpoint's weights don't fit the model.

    A buffer may change its shape as it trains, so it counts only if it has not since the weights `first`.
    """

    def shape_in(weights: Mapping[str, Any], name: str) -> Any:
        return getattr(weights.get(name), "shape", None)

    free = {
        name
        for name in _buffer_slots(model)
        if first is None or shape_in(first, name) != shape_in(saved, name)
    }
    saved, given = (
        {name: each[name] for name in each if name not in free} for each in (saved, model.state_dict())
    )
    if missing := [name for name in saved if name not in given]:
        yield f"the model lacks the checkpoint's {listed(missing, 3)}"
    if extra := [name for name in given if name not in saved]:
        yield f"the checkpoint lacks the model's {listed(extra, 3)}"
    resized = [
        f"{name} is {tuple(saved[name].shape)} in the checkpoint, but {tuple(value.shape)} in the model"
        for name, value in given.items()
        if isinstance(value, Tensor) and name in saved and saved[name].shape != value.shape
    ]
    yield from resized[:3]
