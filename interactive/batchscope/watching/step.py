"""Collects a watched step's batch, timings and logged numbers until the step ends."""

import math
import time
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..data.reader import ReadError
from ..data.sampler import BatchSpec
from ..optim.loss_accumulator import LOSS
from ..session.observer import StepRecord
from ..store.journal import StepDetails
from ..task.predictions import PlainCrossEntropy, StepPredictions, read_plain_cross_entropy, read_predictions
from ..task.sample_losses import as_float32
from ..utils.torch_private import is_shard, next_node_number
from ..utils.transfers import HostCopy
from .backward_losses import BackwardLosses, losses_as_logged, read_backward


@dataclass
class WatchedStep:
    """A step of a watched loop that is not recorded yet.

    Args:
        started, read: When the loop began to wait for the batch, and when it got it.
        was_left: The loop has left its epoch, by a `break` or an error.
        epoch, taken: Its epoch, and how many of that epoch's batches the loop had taken before it.
        is_dropped: Its loss or gradient was not finite, and the loop has gone on without its update.
        spec: `None` where its samples can't be read again.
    """

    number: int
    batch: Any
    started: float
    read: float
    count: int = 0
    epoch: int = 0
    taken: int = 0
    was_left: bool = False
    is_dropped: bool = False
    spec: BatchSpec | None = None
    error: ReadError | None = None
    checksums: list[int] = field(default_factory=list)
    shapes: list[tuple[int, ...]] = field(default_factory=list)
    numbers: dict[tuple[str, str], Any] = field(default_factory=dict)  # floats, or scalars on a GPU
    sample_losses: Tensor | None = None
    backward_passes: list[BackwardLosses | None] = field(default_factory=list)  # `None` if it can't be split
    predictions: StepPredictions = field(default_factory=list)
    batch_to_check: Any = None
    expected_losses: list[float] = field(default_factory=list)  # from the captured loss, if it is checked
    first_node: int = field(default_factory=next_node_number)  # autograd's, which tells its graph from others
    has_modes: bool = False  # the journal has its layers' train and eval modes
    has_device_values: bool = False
    seconds: float = 0.0
    copy: HostCopy[Any] | None = None  # of its values, from its end until they are on the host
    is_poisoned: bool = False  # a gradient has been found, on the device, not to be finite

    @property
    def loss(self) -> float:
        return float(self.numbers.get(LOSS, 0.0))

    def log(self, name: str, value: Any) -> None:
        key = "loss" if name == "loss" else "logged", name
        if isinstance(value, Tensor) and not value.is_cpu and not is_shard(value):
            wide = torch.promote_types(value.dtype, torch.float32)
            self.numbers[key], self.has_device_values = value.detach().mean(dtype=wide), True
        else:
            self.numbers[key] = as_number(name, value)
        if name == "loss" and getattr(value, "shape", None) == (self.count,):
            self.sample_losses = torch.as_tensor(value).detach().to(torch.float32, copy=True)

    def read_loss(self, loss: Tensor) -> None:
        """Notes each sample's loss and prediction, from the graph that is about to go backward."""
        plain = read_plain_cross_entropy(loss, self.count)
        self.backward_passes.append(None if plain else read_backward(loss, self.count))
        self.predictions.append(plain or read_predictions(loss, self.count))
        self.has_device_values |= not (plain or loss.is_cpu)

    def put(self, key: tuple[str, str], value: Any) -> None:
        """Takes one of batchscope's own numbers, which stays on its GPU until the step has ended."""
        if isinstance(value, Tensor) and not value.is_cpu:
            self.numbers[key], self.has_device_values = value, True
        else:
            self.numbers[key] = float(value)

    def drop_non_finite(self) -> None:
        self.numbers = {key: float(value) for key, value in self.numbers.items() if math.isfinite(value)}
        self.sample_losses, self.backward_passes, self.predictions = None, [], []

    def end(self, previous_end: float, poison: Tensor | None) -> None:
        """Notes its time, and starts to copy any values from a GPU."""
        self.seconds = time.perf_counter() - max(self.started, previous_end)
        self.batch = self.batch_to_check = None
        if self.has_device_values or poison is not None:
            self.copy = HostCopy(
                (self.numbers, self.sample_losses, self.backward_passes, self.predictions, poison)
            )

    def wait(self) -> None:
        """Brings its values to the host."""
        if self.copy is not None:
            numbers, self.sample_losses, self.backward_passes, self.predictions, poison = self.copy.wait()
            self.numbers = {key: float(value) for key, value in numbers.items()}
            self.copy, self.has_device_values = None, False
            self.is_poisoned = poison is not None and bool(poison.isnan())

    def drop_values(self) -> None:
        """Gives up the values that are on a GPU which has failed."""
        self.numbers = {key: value for key, value in self.numbers.items() if isinstance(value, float)}
        self.sample_losses, self.backward_passes, self.predictions, self.copy = None, [], [], None

    def record(self, has_rivals: bool = False) -> StepRecord:
        only = self.predictions if len(self.predictions) == 1 else []  # a GAN's several are not of labels
        return StepRecord(
            self.numbers,
            self.details(),
            [self.count],
            self.read - self.started,
            self.seconds,
            only,
            has_rivals,
        )

    def details(self) -> StepDetails:
        spec, samples = self.spec, None
        if spec is not None and spec.parts[0]:
            samples = spec.epoch, spec.parts[0][0][0], spec.indices
        details = StepDetails(self.checksums, [self.shapes], None, samples)
        if self.sample_losses is not None:
            details.sample_losses = as_float32(self.sample_losses)
        elif len(self.backward_passes) > 1 or any(self.backward_passes):
            passes = [
                BackwardLosses(plain.losses(), [], None) if isinstance(plain, PlainCrossEntropy) else read
                for read, plain in zip(self.backward_passes, self.predictions, strict=True)
            ]
            details.read_losses = partial(losses_as_logged, passes, self.numbers.get(LOSS))
            details.losses_are_from_graph = True
        return details


def as_number(name: str, value: Any) -> float:
    """Converts a logged value to a float. A tensor, an array or a list is averaged."""
    if isinstance(value, int | float):
        return float(value)
    if type(value) is Tensor and not value.ndim:
        return float(value.item())
    try:
        tensor = torch.as_tensor(value).detach()
        return float(tensor.item() if tensor.numel() == 1 else tensor.float().mean())
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(
            f"run.log takes numbers and tensors, but {name} is a {type(value).__name__}."
        ) from error
