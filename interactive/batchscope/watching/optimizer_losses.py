"""Gives each optimizer of a loop such as a GAN's its own loss, learning rate and gradient norm."""

from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ..task.graph_values import inputs_of
from ..utils.torch_private import saved_by
from .step import WatchedStep


@dataclass
class _Update:
    """An optimizer's step, with the losses that have gone backward since the one before it."""

    name: str
    losses: list[tuple[Tensor, Tensor | None]]  # each with a `GradScaler`'s scale, if it has one
    lr: Any
    grad_norm: Any


class OptimizerLosses:
    """Names the optimizers after the parts of the model that they train, and notes their updates.

    Attributes:
        rivals: The names of those that have losses of their own, if there are several.
    """

    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self._names: WeakKeyDictionary[Optimizer, str] = WeakKeyDictionary()
        self._losses: list[tuple[Tensor, Tensor | None]] = []
        self._updates: list[_Update] = []
        self._fewest: dict[str, int] = {}  # passes in an update, by name
        self.rivals: list[str] = []

    def note_backward(self, loss: Tensor) -> None:
        root, scale = loss.grad_fn, None
        if root and root.name().startswith("Mul") and inputs_of(root)[1:] == [None]:
            scale = saved_by(root, "other")  # a number of Python's is saved with 64 bits
        self._losses.append((loss, scale if getattr(scale, "dtype", None) == torch.float32 else None))

    def note_update(self, optimizer: Optimizer, lr: Any, grad_norm: Any) -> str | None:
        """Returns the name of the optimizer's loss, if it has had a backward pass of its own."""
        if (name := self._names.get(optimizer)) is None:
            name = self._names[optimizer] = self._name_of(optimizer)
        losses, self._losses = self._losses, []
        if name not in self._fewest and losses:
            self._fewest[name] = len(losses)
            self.rivals = [f"loss/{each}" for each in self._fewest] if len(self._fewest) > 1 else []
        if losses and losses[0][1] is not None:  # the scale changes in place
            losses = [(loss, scale if scale is None else scale.clone()) for loss, scale in losses]
        self._updates.append(_Update(name, losses, lr, grad_norm))
        return f"loss/{name}" if losses else None

    def end_step(self, step: WatchedStep) -> None:
        updates, self._updates, self._losses = self._updates, [], []
        for place, update in enumerate(updates if self.rivals else ()):
            step.put(("rate", f"lr/{update.name}"), update.lr)
            step.put(("meter", f"grad_norm/{update.name}"), update.grad_norm)
            if losses := update.losses:
                fewest = self._fewest[update.name] = min(self._fewest[update.name], len(losses))
                # A `GradScaler` leaves out an update that overflows, whose losses then come with the next.
                if len(losses) == fewest or losses[0][1] is None:
                    later = updates[place + 1 :]
                    sharing = later[: next((n for n, each in enumerate(later) if each.losses), None)]
                    name = "+".join(dict.fromkeys(each.name for each in [update, *sharing]))
                    total = sum(loss.detach() / (1 if scale is None else scale) for loss, scale in losses)
                    step.put(("term", f"loss/{name}"), total)

    def _name_of(self, optimizer: Optimizer) -> str:
        """Names the model's children that it trains. Those of a `ModuleList` go by their classes."""
        weights = {weight for group in optimizer.param_groups for weight in group["params"]}
        children = dict(self._model.named_children())
        kinds = [type(child).__name__ for child in children.values()]
        return (
            "+".join(
                kind if name.isdigit() and kinds.count(kind) == 1 else name
                for (name, child), kind in zip(children.items(), kinds, strict=True)
                if not weights.isdisjoint(child.parameters())
            )
            or type(self._model).__name__
        )
