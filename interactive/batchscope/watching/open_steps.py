"""Pairs a watched loop's losses with their batches, also where the loop fetches ahead."""

import math
from collections import deque
from collections.abc import Collection
from typing import Any

from torch import nn

from ..diagnosis.incident import NonFiniteError
from ..optim.loss_accumulator import LOSS, LR
from .capture.captured_loss import CapturedLoss
from .step import WatchedStep

_MOST_AHEAD = 32  # batches


class OpenSteps(deque[WatchedStep]):
    """The steps whose batches have been fetched but that are not recorded yet, oldest first.

    Most loops have one. One that fetches the next batch before its backward pass, or that prefetches, has
    `ahead` more. That number is found from the first loss, by following it back to its batch.
    """

    def __init__(self, model: nn.Module, loss: CapturedLoss) -> None:
        super().__init__()
        self._model, self._loss, self._gradients = model, loss, _gradient_versions(model)
        self.ahead: int | None = None

    def done_before_fetch(self) -> int:
        """Counts the steps that are over, now that the loop asks for another batch."""
        if self.ahead is None and self:
            has_trained = {LOSS, LR} & self[0].numbers.keys() or _gradient_versions(
                self._model
            ) != self._gradients
            if not has_trained and len(self) <= _MOST_AHEAD:
                self._loss.follow([step.batch for step in self], self[0].number)
                return 0
            self.done_before_loss()
        return max(len(self) - (self.ahead or 0), 0)

    def done_before_loss(self) -> int:
        """Counts the steps that are over, now that the loop logs a loss or makes an update."""
        if self.ahead is None and self:
            source = self._loss.source_step()
            self.ahead = 0 if source is None else self[-1].number - source
        return max(len(self) - 1 - (self.ahead or 0), 0)

    def done_before_log(self, names: Collection[str], is_exhausted: bool, earlier: WatchedStep | None) -> int:
        """Counts the steps that are over before these numbers are logged. `earlier` is the last recorded."""
        if self and self[0].was_left:
            return len(self)
        if is_exhausted and self:  # no fetch will end the epoch's last steps
            if self.ahead is None and self._loss.source_step() is None:
                return len(self)
            usual = {name for _, name in earlier.numbers} if earlier else set()
            if LOSS in self[0].numbers and ("loss" in names or not usual.issuperset(names)):
                return 1
        # A loop that logs no loss has gone on to another step once it logs a name again.
        is_repeated = (
            self.ahead is None and self and any(("logged", name) in self[0].numbers for name in names)
        )
        return self.done_before_loss() if "loss" in names or is_repeated else 0

    def in_training(self, is_exhausted: bool) -> WatchedStep:
        """Returns the step whose loss the loop is taking backward."""
        if len(self) == 1:
            return self[0]
        source = self._loss.source_step() if self.ahead is None else None
        place = max(len(self) - 1 - (self.ahead or 0) if source is None else source - self[0].number, 0)
        while is_exhausted and place + 1 < len(self) and self[place].backward_passes:
            place += 1  # no fetch ends the epoch's last steps
        return self[place]

    def trained(self) -> int:
        """Counts the steps that are over at the end of an epoch. A batch that was only fetched is no step."""
        if not self.ahead:
            return len(self)
        return max((place for place, step in enumerate(self, 1) if step.numbers), default=0)

    def trained_before(self, error: BaseException) -> int:
        """Counts the steps that are over at an error, which with batches fetched ahead may be the next's."""
        is_over = self.ahead and self and self[0].numbers and not isinstance(error, NonFiniteError)
        return int(bool(is_over) and math.isfinite(self[0].loss))


def _gradient_versions(model: nn.Module) -> list[Any]:
    return [each.grad is not None and (id(each.grad), each.grad._version) for each in model.parameters()]
