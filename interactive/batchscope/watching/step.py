"""Collects a watched step's batch, timings and logged numbers until the step ends."""

import time
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ..data.reader import ReadError
from ..data.sampler import BatchSpec
from ..optim.loss_accumulator import LOSS
from ..session.observer import StepRecord
from ..store.journal import StepDetails
from ..utils.torch_private import next_node_number
from .backward_losses import BackwardLosses, losses_as_logged


@dataclass
class WatchedStep:
    """A step of a watched loop that is not recorded yet.

    Args:
        started, read: When the loop began to wait for the batch, and when it got it.
        was_left: The loop has left its epoch, by a `break` or an error.
        spec: `None` where its samples can't be read again.
    """

    number: int
    batch: Any
    started: float
    read: float
    count: int = 0
    was_left: bool = False
    spec: BatchSpec | None = None
    error: ReadError | None = None
    checksums: list[int] = field(default_factory=list)
    shapes: list[tuple[int, ...]] = field(default_factory=list)
    numbers: dict[tuple[str, str], float] = field(default_factory=dict)
    sample_losses: NDArray[np.float32] | None = None
    backward_passes: list[BackwardLosses | None] = field(default_factory=list)  # `None` if it can't be split
    batch_to_check: Any = None
    expected_losses: list[float] = field(default_factory=list)  # from the captured loss, if it is checked
    first_node: int = field(default_factory=next_node_number)  # autograd's, which tells its graph from others
    has_modes: bool = False  # the journal has its layers' train and eval modes

    @property
    def loss(self) -> float:
        return self.numbers.get(LOSS, 0.0)

    def log(self, name: str, value: Any) -> None:
        self.numbers["loss" if name == "loss" else "logged", name] = as_number(name, value)
        if name == "loss" and getattr(value, "shape", None) == (self.count,):
            self.sample_losses = torch.as_tensor(value).float().numpy(force=True).copy()

    def record(self, previous_end: float) -> StepRecord:
        seconds = time.perf_counter() - max(self.started, previous_end)
        return StepRecord(self.numbers, self.details(), [self.count], self.read - self.started, seconds)

    def details(self) -> StepDetails:
        spec, samples = self.spec, None
        if spec is not None and spec.parts[0]:
            samples = spec.epoch, spec.parts[0][0][0], spec.indices
        details = StepDetails(self.checksums, [self.shapes], self.sample_losses, samples)
        if self.sample_losses is None and self.backward_passes:
            details.read_losses = partial(losses_as_logged, self.backward_passes, self.numbers.get(LOSS))
            details.losses_are_from_graph = True
        return details


def as_number(name: str, value: Any) -> float:
    """Converts a logged value to a float. A tensor, an array or a list is averaged."""
    if isinstance(value, int | float):
        return float(value)
    try:
        tensor = torch.as_tensor(value).detach()
        return float(tensor.item() if tensor.numel() == 1 else tensor.float().mean())
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(
            f"run.log takes numbers and tensors, but {name} is a {type(value).__name__}."
        ) from error
