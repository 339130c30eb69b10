"""Gathers what a run has recorded of each sample, over all its steps."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..data.rebuild import rebuild
from ..data.sampler import BatchSpec, indices_of
from ..inspecting.losses import loses_the_order
from ..inspecting.rows import BatchRows
from ..replay.replay import Replay
from ..store.predictions import NO_CLASS, PREDICTION
from ..utils.display import views

_STEPS_CHECKED = 3  # for the order of their rows


@dataclass(frozen=True)
class Records:
    """A row for each time that a sample has trained, in the order of the steps."""

    indices: np.ndarray
    steps: np.ndarray
    losses: np.ndarray  # NaN where there is none
    predictions: np.ndarray  # with the label `NO_CLASS` where there is none

    def of_sample(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the steps at which a sample had a loss, and those losses."""
        rows = self._by_sample[
            slice(*np.searchsorted(self.indices, [index, index + 1], sorter=self._by_sample))
        ]
        rows = rows[~np.isnan(self.losses[rows])]
        return self.steps[rows], self.losses[rows]

    @cached_property
    def _by_sample(self) -> np.ndarray:
        return np.argsort(self.indices, kind="stable")


def read_records(replay: Replay, only: int | None = None) -> Records:
    """Reads the records of all steps, or of those with `only` that sample."""
    replay.source.require_dataset()
    blank = np.zeros(1, PREDICTION)
    blank["label"] = NO_CLASS
    rows: list[tuple[np.ndarray, ...]] = [
        (np.zeros(0, int), np.zeros(0, int), np.zeros(0, np.float32), blank[:0])
    ]
    steps, is_sorted = range(replay.newest + 1), False
    with replay.hold_model(), views().progress("Reading", len(steps), "steps") as advance:
        for step in steps:
            advance(1)
            spec = _spec(replay, step)
            if spec is None or (only is not None and only not in spec.indices):
                continue
            details, count = replay.source.recorded(step), len(spec.indices)
            if details is None:
                continue
            indices = spec.indices
            if is_sorted or len(rows) <= _STEPS_CHECKED:
                indices = _in_row_order(
                    replay, spec, is_first=len(rows) == 1 and details.losses_are_from_graph
                )
                is_sorted |= indices != spec.indices
            losses, predictions = (
                each if each is not None and len(each) == count else None
                for each in (details.sample_losses, details.predictions)
            )
            rows.append(
                (
                    np.array(indices),
                    np.full(count, step),
                    np.full(count, np.nan, np.float32) if losses is None else losses,
                    blank.repeat(count) if predictions is None else predictions,
                )
            )
    return Records(*map(np.concatenate, zip(*rows, strict=True)))


def _spec(replay: Replay, step: int) -> BatchSpec | None:
    with suppress(IndexError):  # a watched step may not know its samples
        return replay.spec(step) if replay.sampler.torch_sampler is not None else replay.source.spec(step)
    return None


def _in_row_order(replay: Replay, spec: BatchSpec, is_first: bool) -> list[int]:
    """Returns a step's samples in the order of its rows, which a collate function may have sorted."""
    reader, indices = replay.reader(), []
    for slots in spec.parts:
        with replay.reading():
            rebuilt = rebuild(reader, spec, slots)
        if is_first and loses_the_order(replay, reader, spec, rebuilt):
            raise ValueError(
                "The loss doesn't keep the batch's order, so what it recorded can't be told apart by sample."
            )
        indices += indices_of(slots if rebuilt.error else BatchRows(replay, reader, rebuilt).in_order(slots))
    return indices
