"""Runs a task's evaluation on the validation batches."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Real
from typing import Any

import torch

from ..data.reader import MicroBatch
from ..data.rng import derive_seed, preserve_rng
from ..data.sampler import BatchSpec
from ..data.sources import source_of
from ..utils import heartbeat
from ..utils.sample_ref import SampleRef
from ..utils.transfers import to_host
from .forward import ForwardPass
from .task import Task


@dataclass
class Batches:
    """The validation batches that `evaluate` gets: in order, on the device, and iterable more than once."""

    dataset: Any
    specs: Sequence[BatchSpec]
    read: Callable[[Iterable[BatchSpec]], Iterator[list[MicroBatch]]]
    to_device: Callable[[Any], Any]
    on_batch: Callable[[int, int], object] = lambda _done, _batches: None
    current: BatchSpec | None = None

    def __len__(self) -> int:
        return len(self.specs)

    @property
    def samples(self) -> list[SampleRef]:
        """The samples of the batch that was yielded last."""
        indices = self.current.indices if self.current else ()
        return [SampleRef(index, source_of(self.dataset, index), "val") for index in indices]

    def __iter__(self) -> Iterator[Any]:
        batches = self.read(self.specs)
        for done, self.current in enumerate(self.specs):  # noqa: B020
            with preserve_rng():  # as if workers had read it
                self.on_batch(done, len(self))
                (part,) = next(batches)
            heartbeat.active().hold(part.indices)
            heartbeat.mark(-1, b"", "")
            yield self.to_device(part.data)
        self.current = None


def has_evaluation(task: Task) -> bool:
    return task.val is not None or task.evaluate is not None


def criterion(task: Task) -> tuple[str, str] | None:
    """Returns the name of the score that picks the best checkpoint, and "min" or "max"."""
    if not has_evaluation(task):
        return None
    return task.best or (("val_loss", "min") if task.evaluate is None else None)


@dataclass(frozen=True)
class Evaluator:
    """Computes a task's scores. The caller restores the model's mode and the RNGs afterwards."""

    forward: ForwardPass

    def scores(self, batches: Batches) -> dict[str, Any]:
        task = self.forward.task
        with self._evaluating():
            results = (
                self._mean_loss(batches) if task.evaluate is None else task.evaluate(task.model, batches)
            )
        if not isinstance(results, Mapping):
            raise TypeError(
                f'`evaluate` must return a dict such as {{"mae": 0.3}}, not {type(results).__name__}.'
            )
        return {str(name): _as_float_if_scalar(value) for name, value in results.items()}

    def scores_and_preview(self, batches: Batches) -> dict[str, Any]:
        """Evaluates as training does: it adds the preview, and needs the score that `best` names."""
        task, results = self.forward.task, self.scores(batches)
        if (best := criterion(task)) and not isinstance(results.get(best[0]), float):
            raise ValueError(f"`best` names {best[0]!r}, but the evaluation gave: {', '.join(results)}.")
        with self._evaluating():
            return {**results, **task.preview(batches)}

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        task, hardware = self.forward.task, self.forward.hardware
        task.model.eval()
        hardware.seed(derive_seed(self.forward.seed, "evaluation"))
        with torch.no_grad(), hardware.autocast():
            yield

    def _mean_loss(self, batches: Batches) -> dict[str, float]:
        sums: defaultdict[str, float] = defaultdict(float)
        counts: Counter[str] = Counter()
        for number, batch in enumerate(batches):
            samples = len(batches.specs[number].indices)
            losses = self.forward(batch, samples, derive_seed(self.forward.seed, "evaluation", number))
            for name, value in to_host({**losses.logged, "loss": losses.total}).items():
                sums[name] += float(value) * samples
                counts[name] += samples
        return {f"val_{name}": sums[name] / counts[name] for name in sums}


def _as_float_if_scalar(value: Any) -> Any:
    if isinstance(value, Real) or (hasattr(value, "item") and math.prod(getattr(value, "shape", (0,))) == 1):
        return float(value if isinstance(value, Real) else value.item())
    return value
