"""What a watched loop's checkpoint holds: the model, its optimizers, and the user's `checkpoint` dict."""

import copy
import gc
from collections import deque
from collections.abc import Iterator, Mapping, MutableMapping
from dataclasses import dataclass
from typing import Any
from weakref import WeakSet, WeakValueDictionary

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ..optim.forward_state import ForwardState
from ..store.checkpoints import State
from ..task.device import Hardware
from ..task.layers import assign, load_weights
from ..utils.generators import GENERATORS, generator_state, set_generator_state
from ..utils.messages import listed, warn
from .plain_values import decoded, encoded

_SMALL, _FEW = 2**16, 16  # elements of an array, and of a container


@dataclass
class Notes:
    """The parts of the state that a step can change before its update, as they were between two steps."""

    generators: list[Any]
    values: dict[str, Any]
    groups: dict[Optimizer, list[dict[str, Any]]]
    weights: list[Tensor]  # a few of them


class LoopState:
    """Saves and restores all that a loop needs to carry on.

    `note` is cheap enough for every step. As long as the weights stay the same, `state_dict` can then give
    the state as it was at that moment, also from the middle of a step that has failed.
    """

    def __init__(self, model: nn.Module, values: MutableMapping[str, Any]) -> None:
        self._model, self.values = model, values
        modules = {key: value for key, value in values.items() if isinstance(value, nn.Module)}
        self._everything = nn.ModuleList([model, *modules.values()])
        self._buffers = ForwardState(self._everything, None, watched_passes=0)
        self._optimizers: WeakValueDictionary[str, Optimizer] = WeakValueDictionary()
        self._seen: WeakSet[Optimizer] = WeakSet()
        self._keys: set[str] = set()
        self._sampled: list[nn.Parameter] = []
        self._hardware = Hardware.of(model)
        for key, value in values.items():
            encoded(_state_of(value), key)  # refuses now what can't be saved
            if isinstance(optimizer := getattr(value, "optimizer", None), Optimizer):
                self.see(optimizer)

    def see(self, optimizer: Optimizer) -> bool:
        """Has an optimizer saved from now on, and tells whether no checkpoint has had one of its kind."""
        if optimizer in self._seen:
            return False
        self._seen.add(optimizer)
        names = self._names()
        known = [weight in names for weight in _weights_of(optimizer)]
        if not all(known):
            warn(
                f"The loop's {type(optimizer).__name__} trains weights that are neither in the model nor in "
                "`checkpoint`, so a resumed loop won't have them. Put their module into `checkpoint`."
            )
        has_scheduler = "initial_lr" in optimizer.param_groups[0]
        if has_scheduler and not any(_may_schedule(each, optimizer) for each in self.values.values()):
            warn(
                f"The loop's {type(optimizer).__name__} has a scheduler that is not in `checkpoint`, so a "
                'resume would start its schedule again. Give the object: checkpoint={"scheduler": scheduler}.'
            )
        if any(known) and not any(each is optimizer for each in self.values.values()):
            key = _key_of(optimizer, names)
            self._optimizers[key], is_new = optimizer, key not in self._keys
            self._keys.add(key)
            return is_new
        return False

    def note(self) -> Notes:
        self._buffers.take()
        if not self._sampled:
            trained = [each for each in self._model.parameters() if each.requires_grad]
            self._sampled, self._hardware = trained[:1] + trained[1:][-1:], Hardware.of(self._model)
        return Notes(
            self._hardware.rng_states(),
            {key: _noted(value) for key, value in self.values.items()},
            {each: [{**group, "params": None} for group in each.param_groups] for each in self._seen},
            self._some_weights(),
        )

    def has_weights_of(self, notes: Notes) -> bool:
        """Tells whether the weights are as they were, which sees an update by hand too."""
        return all(map(torch.equal, notes.weights, self._some_weights()))

    def is_finite(self) -> bool:
        weights = (each for each in self._everything.parameters() if each.is_floating_point())
        return all(each.isfinite().all() for each in weights)

    def state_dict(self, notes: Notes) -> tuple[State, State]:
        """Returns the model's state dict and the rest, as they were when the notes were taken."""
        values = {}
        for key, noted in notes.values.items():
            if isinstance(noted, nn.Module | Optimizer):
                noted = (
                    self._of_module(noted) if isinstance(noted, nn.Module) else _of_optimizer(noted, notes)
                )
            values[key] = encoded(_state_of(noted), key)
        optimizers = {key: encoded(_of_optimizer(each, notes), key) for key, each in self._optimizers.items()}
        rest = {"generators": encoded(notes.generators), "values": values, "optimizers": optimizers}
        objects = [key for key, value in self.values.items() if hasattr(value, "load_state_dict")]
        rates = {key: encoded(each.defaults.get("lr")) for key, each in self._optimizers.items()}
        return self._of_module(self._model), rest | {"objects": objects, "given lr": rates}

    def load_state_dict(self, weights: State | None, rest: State, is_last: bool = False) -> None:
        """Loads a checkpoint. At the last time, it warns of an optimizer that the loop has not made."""
        if weights is not None:
            load_weights(self._model, weights)
        device = Hardware.of(self._model).device
        for key, saved in rest["values"].items():
            if weights is not None or not isinstance(self.values.get(key), nn.Module):
                self._load_value(key, decoded(saved, device))
        missing, given = set(rest["optimizers"]), {}
        for key, optimizer in self._live_optimizers() if missing else ():
            if key in rest["optimizers"]:
                optimizer.load_state_dict(decoded(rest["optimizers"][key], torch.device("cpu")))
                given[key] = optimizer.defaults.get("lr")
                missing.discard(key)
                self._optimizers.setdefault(key, optimizer)
                self._keys.add(key)
        if weights is not None:
            _warn_of_edited_rates(rest.pop("given lr", {}), given)
        if missing and is_last:
            kinds = listed([key.partition(" ")[0] for key in missing])
            warn(f"The checkpoint has the state of an optimizer ({kinds}) that this loop has not made.")
        Hardware.of(self._model).set_rng_states(decoded(rest["generators"], device))

    def _load_value(self, key: str, saved: Any) -> None:
        value = self.values.get(key)
        if hasattr(value, "load_state_dict"):
            value.load_state_dict(saved)  # type: ignore[union-attr]
        elif isinstance(value, GENERATORS):
            set_generator_state(value, saved)
        elif isinstance(value, Tensor) and value.is_leaf and value.requires_grad:
            assign(value.data, saved)
        # The loop may hold the same container under a name of its own.
        elif isinstance(value, list | deque | dict | set) and isinstance(saved, list | dict | set):
            value.clear()
            (value.update if isinstance(value, dict | set) else value.extend)(saved)
        else:
            self.values[key] = saved

    def _live_optimizers(self) -> Iterator[tuple[str, Optimizer]]:
        """Finds the optimizers among all objects, since they must be loaded before their first step."""
        names = self._names()
        for each in gc.get_objects():
            if issubclass(type(each), Optimizer) and hasattr(each, "param_groups"):
                yield _key_of(each, names), each

    def _names(self) -> dict[Tensor, str]:
        names: dict[Tensor, str] = {}
        for key, value in [*self.values.items(), ("", self._model)]:
            if isinstance(value, nn.Module):
                names |= {weight: name for name, weight in value.named_parameters(key)}
            elif isinstance(value, Tensor):
                names[value] = key
        return names

    def _of_module(self, module: nn.Module) -> State:
        state, earlier = module.state_dict(keep_vars=True), self._buffers.copies()
        for name, value in state.items():
            state[name] = earlier.get(id(value), value).detach() if isinstance(value, Tensor) else value
        return state

    def _some_weights(self) -> list[Tensor]:
        return [each.detach().flatten()[:: each.numel() // 64 + 1].clone() for each in self._sampled]


def _may_schedule(value: Any, optimizer: Optimizer) -> bool:
    """Tells whether a value is that optimizer's scheduler, or an object that may wrap one."""
    is_other = isinstance(value, nn.Module | Optimizer | torch.amp.GradScaler)
    is_stateful = hasattr(value, "load_state_dict") and not is_other
    return is_stateful and getattr(value, "optimizer", optimizer) is optimizer


def _warn_of_edited_rates(saved: Mapping[str, Any], given: Mapping[str, Any]) -> None:
    for key, lr in given.items():
        if isinstance(lr, float) and isinstance(saved.get(key), float) and lr != saved[key]:
            warn(
                f"The optimizer is made with lr={lr:g}, but a resume restores the run's own rate, which "
                f"began at {saved[key]:g}. To change it, call run.set(lr=…) inside the `with` block."
            )


def _weights_of(optimizer: Optimizer) -> list[Tensor]:
    return [weight for group in optimizer.param_groups for weight in group["params"]]


def _key_of(optimizer: Optimizer, names: Mapping[Tensor, str]) -> str:
    return " ".join([type(optimizer).__name__, *(names.get(each, "?") for each in _weights_of(optimizer))])


def _of_optimizer(optimizer: Optimizer, notes: Notes) -> State:
    state = optimizer.state_dict()
    for group, noted in zip(state["param_groups"], notes.groups.get(optimizer, ()), strict=False):
        group.update(noted, params=group["params"])
    return state


def _state_of(value: Any) -> Any:
    if isinstance(value, GENERATORS):
        return generator_state(value)
    return value.state_dict() if hasattr(value, "load_state_dict") else value


def _noted(value: Any) -> Any:
    """Copies a value as far as that is cheap. A `GradScaler`'s state would be a wait for the GPU."""
    if isinstance(value, nn.Module | Optimizer | torch.amp.GradScaler):
        return value
    value = _state_of(value)
    if isinstance(value, Tensor):
        return value.detach().clone() if value.numel() <= _SMALL else value
    if isinstance(value, np.ndarray):
        return value.copy() if value.size <= _SMALL else value
    if isinstance(value, dict) and len(value) <= _FEW:
        value = copy.copy(value)
        for key in value:
            value[key] = _noted(value[key])
        return value
    return copy.copy(value) if isinstance(value, list | deque | dict | set) else value
