"""Wraps a torch optimizer, so that its state goes by parameter name."""

import copy
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ..task.options import MakeOptimizer
from ..utils.messages import warn
from ..utils.pytree import tree_map

_IMPLEMENTATION = {"params", "param_names", "lr", "fused", "foreach", "capturable", "differentiable"}


class NamedOptimizer:
    """A torch optimizer whose parameter groups keep fixed ratios to one learning rate."""

    def __init__(self, make: MakeOptimizer, model: nn.Module, fuse: bool) -> None:
        self.torch = _build(make, model)
        groups = self.torch.param_groups
        names = {id(parameter): name for name, parameter in model.named_parameters()}
        self.parameters: dict[str, Tensor] = {
            names.get(id(parameter), f"#{group_number}.{number}"): parameter  # "#": one outside the model
            for group_number, group in enumerate(groups)
            for number, parameter in enumerate(group["params"])
        }
        if all(name.startswith("#") for name in self.parameters):
            raise ValueError("The optimizer holds none of the model's parameters. Is it another model's?")
        rates = [float(group["lr"]) for group in groups]
        self.main_group = next((number for number, rate in enumerate(rates) if rate), 0)
        self.lr = rates[self.main_group]
        self._ratios = [rate / self.lr if self.lr else 1.0 for rate in rates]
        self._settings = [_settings(group) for group in groups]
        if fuse and _can_fuse(self.torch, model):
            for group in groups:
                group["fused"] = True
        self._written: list[Any] | None = [group["lr"] for group in groups]  # `None` once it has warned
        if any("initial_lr" in group for group in groups):
            self._warn(
                "A torch lr_scheduler has been built on this optimizer, but Run neither steps nor follows it."
            )
        self.is_fused = all(group.get("fused") for group in groups)

    def describe(self) -> dict[str, Any]:
        """Returns the settings that a resumed run must match."""
        groups = zip(self._ratios, self._settings, strict=True)
        return {
            "optimizer": type(self.torch).__name__,
            "optimizer groups": [{"share of lr": ratio, **settings} for ratio, settings in groups],
        }

    def groups_at(self, lr: float) -> list[dict[str, Any]]:
        """Returns each group's own settings, with its share of that learning rate."""
        groups = zip(self._ratios, self._settings, strict=True)
        return [{**settings, "lr": lr * ratio} for ratio, settings in groups]

    def step(self, lr: float, scheduled: list[dict[str, Any]] | None, unless: Tensor | None = None) -> None:
        """Updates the weights. A fused optimizer skips that if the flag `unless` on the device is set.

        Args:
            scheduled: What a torch scheduler sets for each group, in place of its share of `lr`.
        """
        groups = self.torch.param_groups
        if self._written is not None and self._written != [group["lr"] for group in groups]:
            self._warn(
                "Something has changed the optimizer's learning rate, but Run sets it anew in each step."
            )
        for number, group in enumerate(groups):
            group.update(scheduled[number] if scheduled else {"lr": lr * self._ratios[number]})
        vars(self.torch)["found_inf"] = None if unless is None else unless.float()
        if self.is_fused and isinstance(self.torch, torch.optim.SGD):
            self._start_momentum()
        self.torch.step()
        if self._written is not None:
            self._written = [group["lr"] for group in groups]

    def _start_momentum(self) -> None:
        """Gives each weight a momentum buffer, since fused SGD takes only all weights with one or none."""
        for group in self.torch.param_groups:
            # With dampening, a start from zero is not torch's own first step.
            is_needed = group["momentum"] and (self.torch.state or not group["dampening"])
            for weight in group["params"] if is_needed else ():
                if weight.grad is not None and self.torch.state[weight].get("momentum_buffer") is None:
                    self.torch.state[weight]["momentum_buffer"] = torch.zeros_like(weight)

    def forget_state(self) -> None:
        """Drops the moments, without changing an optimizer that the user may still hold."""
        self.torch = copy.copy(self.torch)
        self.torch.state = defaultdict(dict)

    def _warn(self, message: str) -> None:
        self._written = None
        warn(
            f"{message} Give Run schedule=bs.schedules.Torch(lambda optimizer: YourScheduler(optimizer), "
            'every="1 epoch"), or call run.set(lr=…).'
        )

    def state_dict(self) -> dict[str, Any]:
        state = self.torch.state
        return {
            "state": {
                name: without_numpy(state[value]) for name, value in self.parameters.items() if value in state
            },
            "groups": [_settings(group) for group in self.torch.param_groups],
            "outside": {name: value.detach() for name, value in self.parameters.items() if name[0] == "#"},
        }

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        """Loads a saved state. Parameters that it doesn't name start afresh."""
        packed = self.torch.state_dict()
        packed["state"] = {
            number: saved["state"][name]
            for number, name in enumerate(self.parameters)
            if name in saved["state"]
        }
        if len(saved["groups"]) == len(packed["param_groups"]):  # some optimizers count steps in them
            for group, settings in zip(packed["param_groups"], saved["groups"], strict=True):
                group.update(settings)
        self.torch.load_state_dict(packed)
        for name, parameter in self.parameters.items():
            if name in saved["outside"]:
                parameter.detach().copy_(saved["outside"][name])
            state = self.torch.state.get(parameter, {})
            for key, value in state.items():
                # A fused kernel walks memory blindly, and the layout may have been another.
                dense = isinstance(value, Tensor) and value.layout == torch.strided
                if dense and value.ndim > 1 and value.shape == parameter.shape:
                    state[key] = torch.empty_like(parameter, dtype=value.dtype).copy_(value)


def _build(make: MakeOptimizer, model: nn.Module) -> Optimizer:
    example = "such as lambda parameters: torch.optim.SGD(parameters, lr=0.1)"
    if not callable(make):
        raise TypeError(f"`optimizer` must be a function from parameters to an optimizer, {example}.")
    optimizer = make(list(model.parameters()))
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"`optimizer` returned {type(optimizer).__name__}. It must be a function {example}.")
    return optimizer


def _can_fuse(optimizer: Optimizer, model: nn.Module) -> bool:
    groups = optimizer.param_groups
    return (
        type(optimizer) in (torch.optim.Adam, torch.optim.AdamW, torch.optim.SGD)
        and not any(
            group["fused"] is not None or group["foreach"] or group.get("dampening") for group in groups
        )
        and all(parameter.is_floating_point() for group in groups for parameter in group["params"])
        and not any(getattr(module, "sparse", False) is True for module in model.modules())
    )


def _settings(group: Mapping[str, Any]) -> dict[str, Any]:
    simple = (bool, int, float, tuple, list, str, Tensor, np.generic, type(None))
    return without_numpy(
        {
            key: value
            for key, value in group.items()
            if key not in _IMPLEMENTATION and isinstance(value, simple)
        }
    )


def without_numpy(value: Any) -> Any:
    """Converts NumPy's scalars, which `weights_only=True` refuses, to Python's."""
    return tree_map(lambda leaf: leaf.item() if isinstance(leaf, np.generic) else leaf, value)
