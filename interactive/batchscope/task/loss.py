"""Calls a task's loss, and brings whatever it returns into one form."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any

import torch
from torch import Tensor

LOSS_EXAMPLE = "lambda model, batch: F.cross_entropy(model(batch[0]), batch[1])"

_logged: ContextVar[dict[str, Tensor] | None] = ContextVar("logged", default=None)
_noted: ContextVar[list[tuple[Tensor, Tensor]] | None] = ContextVar("noted", default=None)


def log(**values: float | Tensor) -> None:
    """Records numbers from inside a loss function without adding them to the loss. A tensor is averaged."""
    if (logged := _logged.get()) is not None:
        for name, value in values.items():
            logged[name] = torch.as_tensor(value).detach().float().mean()


def note_predictions(logits: Tensor, labels: Tensor) -> None:
    """Tells the run of a loss's (B, classes) or (B, T, classes) logits, where its graph doesn't."""
    if (noted := _noted.get()) is not None:
        noted.append((logits.detach(), labels))


@dataclass
class Losses:
    """What one forward pass gave: the total loss, its named terms, and the numbers logged beside it."""

    total: Tensor
    terms: dict[str, Tensor]
    logged: dict[str, Tensor]
    per_sample: Tensor | None
    scalars: list[Tensor]  # the terms that have one value for the whole batch
    noted: Sequence[tuple[Tensor, Tensor]] = ()  # by `note_predictions`

    @property
    def is_per_sample(self) -> bool:
        """Whether every term has a value for each sample, so that the total is their mean."""
        return not self.scalars


def call_loss(loss: Callable[[Any, Any], Any], model: Any, batch: Any, samples: int) -> Losses:
    logged: dict[str, Tensor] = {}
    noted: list[tuple[Tensor, Tensor]] = []
    tokens = _logged.set(logged), _noted.set(noted)
    try:
        result = loss(model, batch)
    finally:
        _logged.reset(tokens[0])
        _noted.reset(tokens[1])
    if not isinstance(result, Mapping):
        value = _checked(result, "The loss", samples)
        if value.ndim:
            return Losses(value.mean(), {}, logged, value.detach(), [], noted)
        return Losses(value, {}, logged, None, [value])
    if "loss" in result:
        raise ValueError(
            'The loss returned a dict with the key "loss". Its terms are summed, so leave the total out, '
            "and record what is not a loss with bs.log(name=value)."
        )
    if not result:
        raise ValueError("The loss returned an empty dict.")
    values = {str(name): _checked(term, f"The loss term {name!r}", samples) for name, term in result.items()}
    terms = {name: value.mean() if value.ndim else value for name, value in values.items()}
    each = reduce(add, (value.detach() for value in values.values()))
    scalars = [value for value in values.values() if not value.ndim]
    return Losses(reduce(add, terms.values()), terms, logged, each if each.ndim else None, scalars)


def _checked(value: Any, what: str, samples: int) -> Tensor:
    """Returns the value as a scalar, or as a vector with one value per sample."""
    if isinstance(value, int | float):
        return torch.tensor(float(value))
    if not isinstance(value, Tensor):
        raise TypeError(f"{what} must be a tensor, not {type(value).__name__}.")
    if value.ndim == 0:
        return value
    if len(value) == value.numel() == samples:
        return value.reshape(samples)
    if value.numel() == 1:
        return value.reshape(())
    raise ValueError(
        f"{what} has shape {tuple(value.shape)}. It must be a scalar, or one value for each of the "
        f"{samples} samples."
    )
