"""Copies a task, so that the copy can train while the original stays as it is."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from ..task.options import MakeOptimizer
from ..task.task import Task
from ..utils.reachable import reachable


class TaskCopy:
    """A task with its own model and loss, which shares the original's data and transforms.

    Args:
        outside: The weights outside the model that the optimizer trains.
    """

    def __init__(self, original: Task, outside: Iterable[Tensor]) -> None:
        shared = [original.train, original.val, original.sampler, original.tokenizer, original.collate]
        shared += [*original.transforms, *original.val_transforms, *original.batch_transforms]
        copies: dict[int, Any] = {id(each): each for each in shared}
        self.task = copy.deepcopy(original, copies)
        trained = [*original.model.parameters(), *outside]
        self._weights = {each: copies.get(id(each), each) for each in trained}
        originals = {id(each) for each in (*original.model.modules(), *trained)}
        for name in ("loss", "evaluate"):
            if any(
                id(each) in originals for each in reachable([getattr(self.task, name)], until=_has_weights)
            ):
                raise ValueError(
                    f"The task's `{name}` names the model or a trained weight as a variable, so a copy of "
                    "the run would train the original. Use the `model` that it is given, and keep every "
                    "weight in the model or in a loss that is an nn.Module."
                )

    def optimizer(self, make: MakeOptimizer) -> MakeOptimizer:
        """Returns `make` for the copy. It may name the original's layers, as for parameter groups."""
        return _Rebound(make, self._weights)


@dataclass
class _Rebound:
    """Builds an optimizer, and gives it the copies of any original weights that it holds."""

    make: MakeOptimizer
    copies: dict[Tensor, Tensor]

    def __call__(self, parameters: Iterable[nn.Parameter]) -> Optimizer:
        originals = {each: original for original, each in self.copies.items()}
        optimizer = self.make([originals.get(each, each) for each in parameters])  # type: ignore[misc]
        if not isinstance(optimizer, Optimizer):
            return optimizer
        weights = (weight for group in optimizer.param_groups for weight in group["params"])
        return copy.deepcopy(optimizer, {id(each): self.copies.get(each, each) for each in weights})


def _has_weights(value: object) -> bool:
    return isinstance(value, nn.Module) and type(value).__module__.startswith("torch.")
