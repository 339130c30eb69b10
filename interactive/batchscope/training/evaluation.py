"""Runs a task's evaluation, leaving the model as it was."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from numbers import Real
from typing import Any

import torch

from ..reading.feed import Feed
from ..reading.order import in_turn
from ..reading.reader import Part
from ..reading.seeds import derive, globals_kept
from .layers import Weights
from .learner import Learner
from .task import Task


class Batches:
    """A data set's batches in order, on the device. It can be gone through more than once."""

    def __init__(self, learner: Learner, feed: Feed | None, batch_size: int) -> None:
        self._learner, self._feed, self._batch_size = learner, feed, batch_size
        self.dataset = feed.reader.dataset if feed else ()

    def __len__(self) -> int:
        return math.ceil(len(self.dataset) / self._batch_size)

    def __iter__(self) -> Iterator[Any]:
        for part in self.parts():
            yield self._learner.task.to_device(part.data, self._learner.hardware.move)

    def parts(self) -> Iterator[Part]:
        if self._feed is None:
            return
        batches = self._feed.batches(in_turn(len(self.dataset), self._batch_size))
        for _ in range(len(self)):
            with globals_kept():  # as if workers had read it
                (part,) = next(batches)
            yield part


def evaluates(task: Task) -> bool:
    return task.val is not None or task.evaluate is not None


def criterion(task: Task) -> tuple[str, str] | None:
    """The score that says which evaluation is best, and in which direction."""
    if not evaluates(task):
        return None
    return task.best or (("val_loss", "min") if task.evaluate is None else None)


def evaluate(learner: Learner, batches: Batches, weights: Weights | None = None) -> dict[str, Any]:
    task = learner.task
    with _evaluating(learner, weights):
        if task.evaluate is None:
            return _mean_loss(learner, batches)
        with learner.hardware.autocast():
            results = task.evaluate(learner.model, batches)
    if not isinstance(results, Mapping):
        raise TypeError(
            f'`evaluate` must return a dict such as {{"mae": 0.3}}, not {type(results).__name__}.'
        )
    return {str(name): _number_if_one(value) for name, value in results.items()}


def preview(learner: Learner, batches: Batches) -> Mapping[str, Any]:
    if type(learner.task).preview is Task.preview:
        return {}
    with _evaluating(learner), learner.hardware.autocast():
        return learner.task.preview(batches)


@contextmanager
def _evaluating(learner: Learner, weights: Weights | None = None) -> Iterator[None]:
    if weights is None and learner.average:
        weights = learner.average.weights
    with learner.looking(weights), torch.no_grad():
        learner.model.eval()
        learner.hardware.seed(derive(learner.seed, "evaluation"))
        yield


def _mean_loss(learner: Learner, batches: Batches) -> dict[str, float]:
    sums: defaultdict[str, float] = defaultdict(float)
    counts: Counter[str] = Counter()
    for number, part in enumerate(batches.parts()):
        losses = learner.losses(part, derive(learner.seed, "evaluation", number))
        for name, value in {**losses.logged, "loss": losses.total}.items():
            sums[name] += float(value) * len(part.indices)
            counts[name] += len(part.indices)
    return {f"val_{name}": sums[name] / counts[name] for name in sums}


def _number_if_one(value: Any) -> Any:
    if isinstance(value, Real) or (hasattr(value, "item") and math.prod(getattr(value, "shape", (0,))) == 1):
        return float(value if isinstance(value, Real) else value.item())
    return value
