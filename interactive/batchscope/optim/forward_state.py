"""Undoes what a forward pass did to a model, such as to BatchNorm's statistics or an EMA codebook."""

from collections.abc import Iterator
from operator import is_
from typing import Any

import torch
from torch import Tensor, nn

from ..task.layers import assign
from ..utils.pytree import leaves
from ..utils.reachable import is_users, layers_in, own_attributes
from ..utils.torch_private import is_shard

_WATCHED_PASSES = 3  # a momentum encoder begins as a copy, so its first update changes nothing
_SMALL = 2**20  # elements


class ForwardState:
    """A copy of the buffers, the tensor attributes and those parameters that a forward pass writes to.

    It is flattened by device and dtype, so that taking it costs a few calls. Copying every parameter in
    every step would be slow, so only the first passes do that, to find out which ones change.
    """

    def __init__(self, model: nn.Module, loss: object, watched_passes: int = _WATCHED_PASSES) -> None:
        self._written: set[tuple[nn.Module, str]] = set()
        self._passes_to_watch = watched_passes
        self._watched: list[tuple[nn.Module, str, Tensor]] = []
        self.find_layers(model, loss)

    def find_layers(self, model: nn.Module, loss: object) -> None:
        self._layers = layers = layers_in([model, loss])
        self._slots: list[tuple[Any, str]] = [
            (layer._buffers, name) for layer in layers for name, _ in layer._buffers.items()
        ]
        self._written |= {
            (layer, name)
            for layer, name, weight in _parameters_of(layers)
            if _is_likely_written(layer, weight)
        }
        self._slots += [(layer._parameters, name) for layer, name in self._written]
        # A recurrent state is often a plain attribute, which each pass replaces.
        self._attributes = [
            (vars(layer), name)
            for layer in layers
            if is_users(type(layer).__module__)
            for name, value in own_attributes(layer).items()
            if name != "_modules" and _may_be_state(value)
        ]
        self._values: list[Any] = []
        self._tensors: list[Tensor | None] = []
        self._groups: list[_Group] = []

    @property
    def holds_any(self) -> bool:
        return bool(self._slots)

    def take(self, watch_parameters: bool = False, unless: Tensor | None = None) -> None:
        """Takes the copy. If the flag `unless` on the device is set, the earlier one is kept."""
        self._watched = []
        if watch_parameters or self._passes_to_watch > 0:
            self._passes_to_watch -= 1
            self._watched = [
                (layer, name, weight.detach().to("cpu", copy=True))
                for layer, name, weight in _parameters_of(self._layers)
            ]
        self._values = [holder.get(name) for holder, name in self._attributes]
        if not self._slots:
            return
        # A scripted module's buffers have no `get`.
        tensors = [held[name] if name in held else None for held, name in self._slots]  # noqa: SIM401
        same = len(tensors) == len(self._tensors) and all(map(is_, tensors, self._tensors))
        if not same or not all(group.fits() for group in self._groups):
            self._lay_out(tensors)
            unless = None
        with torch.no_grad():
            for group in self._groups:
                if unless is None or group.flat.is_cpu:
                    torch._foreach_copy_(group.copies, group.live)
                else:
                    group.copy_unless(unless.to(group.flat.device))

    def find_written_parameters(self) -> None:
        """Keeps those of the parameters that `take` copied that have changed. Call it before an update."""
        if self._watched:
            self._watched = [
                (layer, name, old)
                for layer, name, old in self._watched
                if not _equal(old, layer._parameters[name])
            ]
            found = {(layer, name) for layer, name, _ in self._watched} - self._written
            self._written |= found
            self._slots += [(layer._parameters, name) for layer, name in found]

    @torch.no_grad()
    def restore(self) -> None:
        self.find_written_parameters()
        for layer, name, old in self._watched:
            assign(layer.get_parameter(name), old)
        for (holder, name), value in zip(self._attributes, self._values, strict=False):
            if name in holder and _may_be_state(holder[name]):
                holder[name] = value
        for (buffers, name), tensor in zip(self._slots, self._tensors, strict=False):
            buffers[name] = tensor  # a forward pass may have replaced it
        for group in self._groups:
            for live, copy in zip(group.live, group.copies, strict=True):
                # Through `data`, or a graph that is yet to go backward would refuse its buffers.
                assign(live.data if live.shape == copy.shape else live, copy)

    def copies(self) -> dict[int, Tensor]:
        """Returns the copy of each buffer, by the id of the tensor that is now in its place."""
        taken = {
            id(live): copy for each in self._groups for live, copy in zip(each.live, each.copies, strict=True)
        }
        pairs = zip(self._slots, self._tensors, strict=False)
        return {id(held[name]): taken[id(old)].clone() for (held, name), old in pairs if id(old) in taken}

    @torch.no_grad()
    def restore_if(self, flag: Tensor) -> None:
        """Restores the buffers if a flag on the device is set, without waiting for it."""
        for group in self._groups:
            if group.flat.device == flag.device:
                group.copy_unless(flag)
                torch._foreach_copy_(group.live, group.copies)

    def are_same_tensors(self) -> bool:
        """Tells whether the last forward pass replaced no buffer, which `restore_if` could not undo."""
        now = (holder.get(name) for holder, name in (*self._slots, *self._attributes))
        return (
            not self._watched
            and all(map(is_, now, [*self._tensors, *self._values]))
            and all(group.fits() for group in self._groups)
        )

    def _lay_out(self, tensors: list[Tensor | None]) -> None:
        kinds: dict[tuple[torch.device, torch.dtype], list[Tensor]] = {}
        for tensor in tensors:
            if tensor is not None and _can_be_written(tensor):
                kinds.setdefault((tensor.device, tensor.dtype), []).append(tensor)
        self._tensors, self._groups = tensors, [_Group(live) for live in kinds.values()]


class _Group:
    """The buffers of one device and dtype, with their flat copy."""

    def __init__(self, live: list[Tensor]) -> None:
        self.live = live
        self.shapes = [tensor.shape for tensor in live]
        with torch.inference_mode(False):
            self.flat = live[0].detach().new_empty(sum(tensor.numel() for tensor in live))
        pieces = self.flat.split([tensor.numel() for tensor in live])
        self.copies = [piece.view(shape) for piece, shape in zip(pieces, self.shapes, strict=True)]

    def copy_unless(self, flag: Tensor) -> None:
        torch.where(flag, self.flat, torch.cat([tensor.reshape(-1) for tensor in self.live]), out=self.flat)

    def fits(self) -> bool:
        return [tensor.shape for tensor in self.live] == self.shapes


def _parameters_of(layers: list[nn.Module]) -> Iterator[tuple[nn.Module, str, Tensor]]:
    for layer in layers:
        for name, weight in layer._parameters.items() if isinstance(layer._parameters, dict) else ():
            if weight is not None and _can_be_written(weight):
                yield layer, name, weight


def _is_likely_written(layer: nn.Module, weight: Tensor) -> bool:
    """Tells whether a parameter is of a kind that a pass may write to only now and then."""
    is_own_state = is_users(type(layer).__module__) and not weight.requires_grad and weight.numel() <= _SMALL
    return is_own_state or getattr(layer, "max_norm", None) is not None


def _equal(old: Tensor, new: Any) -> bool:
    new = new.detach().cpu()
    return old.shape == new.shape and (
        torch.equal(old, new) or torch.allclose(old, new.to(old.dtype), 0, 0, True)
    )


def _may_be_state(value: object) -> bool:
    parts = [part for _, part in leaves(value)] if isinstance(value, tuple) else [value]
    return all(part is None or isinstance(part, Tensor) for part in parts)


def _can_be_written(tensor: Tensor) -> bool:
    """Tells whether `copy_` can write to it, which it can't to an expanded row of position ids."""
    if nn.parameter.is_lazy(tensor) or is_shard(tensor) or tensor.layout != torch.strided:
        return False
    return not any(
        stride == 0 and size > 1 for stride, size in zip(tensor.stride(), tensor.shape, strict=True)
    )
