"""Observers, through which anything that follows a run is told of its steps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..store.journal import StepDetails

if TYPE_CHECKING:  # `batchscope status` does without torch
    from torch.optim import Optimizer


@dataclass
class StepRecord:
    """What is known of a step that is done.

    Args:
        numbers: By kind and name, such as `("loss", "loss")`, `("term", "box")` or `("rate", "lr")`.
        sizes: The number of samples in each micro-batch.
    """

    numbers: dict[tuple[str, str], float]
    details: StepDetails
    sizes: list[int]
    wait_seconds: float
    step_seconds: float
    predictions: Sequence[Any] = ()  # each micro-batch's `Predictions`, or `None`
    has_rivals: bool = False  # several optimizers each have their own passes, as in a GAN


class Observer:
    """The hooks that a session calls, for `Run`, `watch` and the callbacks alike. Each does nothing here."""

    def before_step(self, step: int) -> None:
        """Is called before the forward pass."""

    def before_update(self, step: int, optimizer: "Optimizer") -> None:
        """Is called between the backward pass and an optimizer's step, while the gradients are there."""

    def after_update(self, step: int, optimizer: "Optimizer") -> None:
        """Is called after an optimizer's step. A watched step may have several, or none."""

    def after_step(self, step: int, record: StepRecord) -> None:
        """Is called once the step's numbers are on the host, which on a GPU may be some steps later."""

    def after_evaluation(self, step: int, scores: Mapping[str, float], seconds: float | None) -> None:
        """Is called with the scores that the model had after that step."""

    def on_poll(self) -> None:
        """Is called about every 50 ms between steps, and during a pause or a diagnosis."""

    def during_evaluation(self) -> None:
        """Is called about every 50 ms between an evaluation's batches, while the model is not free."""

    def on_change(self) -> None:
        """Is called when a call such as `run.set` has changed the run, whether or not it is training."""

    def on_relocate(self, lost: Path) -> None:
        """Is called when the run has gone to a new folder, since `lost` was deleted, moved or replaced."""

    def on_stop(self) -> None:
        """Is called when training has stopped, for whatever reason."""
