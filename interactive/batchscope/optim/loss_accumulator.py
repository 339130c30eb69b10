"""Weights and adds up a step's micro-batches, so that together they give the whole batch's loss."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from ..task.gradients import multiply
from ..task.loss import Losses
from ..task.normaliser import Normaliser, normaliser_of
from ..task.predictions import Predictions, StepPredictions, read_plain_cross_entropy, read_predictions
from ..task.sample_losses import losses_by_sample
from ..utils.pytree import tree_map

Key = tuple[str, str]  # a kind, and a name
LOSS, GRAD_NORM, LR = ("loss", "loss"), ("meter", "grad_norm"), ("rate", "lr")


@dataclass
class LossAccumulator:
    """The weighted sums of a step's numbers. A term that a micro-batch lacks counts as 0 there.

    The whole batch's normaliser, such as its number of tokens, is known only after the last micro-batch.
    So each is weighted by its own count over the batch's `samples`, and `finish` gives the correction.
    """

    samples: int
    numbers: dict[Key, Tensor] = field(default_factory=dict)
    sample_losses: list[Tensor | None] = field(default_factory=list)  # for each micro-batch
    predictions: StepPredictions = field(default_factory=list)  # likewise
    are_from_graph: bool = False  # some of those were read from a scalar's graph
    count: Any = 0
    is_certain: bool = True  # that the weights are right

    @classmethod
    def joined(cls, ranks: Sequence["LossAccumulator"]) -> "LossAccumulator":
        whole = cls(ranks[0].samples, is_certain=all(each.is_certain for each in ranks))
        for each in ranks:
            whole.count += each.count
            whole.sample_losses += each.sample_losses
            whole.predictions += each.predictions
            whole.are_from_graph |= each.are_from_graph
            for key, value in each.numbers.items():
                whole.numbers[key] = whole.numbers.get(key, 0) + value.float()
        return whole

    def add(self, losses: Losses, samples: int, by_samples: bool = False) -> Tensor:
        """Adds a micro-batch of that many samples, and returns its weighted loss for the backward pass.

        Args:
            by_samples: Whether to take the loss for a mean over samples, without reading its graph.
        """
        self._read_samples(losses, samples)
        terms, logged = {LOSS: losses.total.detach()}, {}
        for name, value in losses.terms.items():
            terms["term", name] = value.detach()
        for name, value in losses.logged.items():
            logged["logged", name] = value
        if samples == self.samples:
            self.numbers, self.count = terms | logged, samples
            return losses.total
        by_samples |= losses.is_per_sample
        normaliser = Normaliser(samples) if by_samples else normaliser_of(losses.total, samples)
        self.is_certain &= normaliser.is_certain
        count = normaliser.count
        self.count += samples if count is None else count
        weight = 1 if count is None else count / self.samples
        for key, value in terms.items():
            self.numbers[key] = self.numbers.get(key, 0) + _weighted(value.float(), weight)
        for key, value in logged.items():
            self.numbers[key] = self.numbers.get(key, 0) + value * (samples / self.samples)
        return losses.total * weight

    def _read_samples(self, losses: Losses, samples: int) -> None:
        """Notes each sample's loss and prediction."""
        if samples == self.samples and (plain := read_plain_cross_entropy(losses.total, samples)):
            self.sample_losses.append(None)
            self.predictions.append(plain)
            return
        self.sample_losses.append(losses_by_sample(losses, samples))
        noted = (Predictions.of(logits.log_softmax(dim=-1), labels) for logits, labels in losses.noted)
        self.predictions.append(next(noted) if losses.noted else read_predictions(losses.total, samples))
        self.are_from_graph |= not losses.is_per_sample

    def finish(self, gradients: list[Tensor]) -> None:
        """Corrects the losses and their gradients, now that the whole batch's normaliser is known."""
        if not isinstance(self.count, Tensor) and self.count == self.samples:
            return
        # A batch with nothing to count has no mean, as it would have none in one pass.
        factor = self.samples / self.count if isinstance(self.count, Tensor) or self.count else math.nan
        self.numbers = {
            key: value if key[0] == "logged" else value * factor for key, value in self.numbers.items()
        }
        multiply(gradients, factor)

    def per_sample(self) -> Tensor | None:
        if len(self.sample_losses) == 1:
            return self.sample_losses[0]
        known = [losses for losses in self.sample_losses if losses is not None]
        if len(known) < len(self.sample_losses):
            return None
        return torch.cat(known)

    def is_finite(self) -> bool:
        return LOSS not in self.numbers or bool(self.numbers[LOSS].isfinite())

    def to(self, device: torch.device | str) -> "LossAccumulator":
        """Copies the numbers to a device. Pickle would send the whole of a tensor that one is a view of."""
        return tree_map(lambda leaf: leaf.to(device, copy=True) if isinstance(leaf, Tensor) else leaf, self)


def _weighted(value: Tensor, weight: Any) -> Tensor:
    """Multiplies a loss by its weight. The mean over no tokens is NaN, but its share of the batch's is 0."""
    if isinstance(weight, Tensor):
        return (value * weight).masked_fill(weight == 0, 0)
    return value * weight if weight else torch.zeros_like(value)
