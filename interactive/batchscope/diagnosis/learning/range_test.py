"""`run.find_lr()`: a range test, which trains a copy while its learning rate rises."""

import math
from collections.abc import Callable, Iterator
from itertools import chain, cycle
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ...data.reader import MicroBatch
from ...data.rebuild import rebuild
from ...inspecting.inspector import Inspector
from ...replay.replay import Replay
from ...task.forward import model_seed
from ...utils.display import views
from ...utils.torch_private import disable_torch_function
from .record import TrainingRecord, are_rivals
from .retraining import Updater, gradients_off_the_device, restoring_weights

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DIVERGED = 4  # times the first loss
_DIVERGED_STEPS = 3
_SMOOTHED_OVER = 0.5  # decades of the learning rate
_BELOW_THE_MINIMUM = 10  # at which the loss is about to diverge
_LEAST_FALL = 3  # standard errors


class RangeTest(Inspector):
    """The loss at each learning rate of a range test.

    Attributes:
        lrs, losses: One value for each step. The test ends early once the loss diverges.
        smoothed: The moving average of the losses.
        suggestion: A tenth of the learning rate at which that is lowest, or `None` if it never clearly fell.
    """

    def __init__(self, lrs: NDArray[np.float64], losses: NDArray[np.float64]) -> None:
        self.lrs, self.losses = lrs, losses
        reach = round(_SMOOTHED_OVER / 2 / math.log10(lrs[1] / lrs[0])) if len(lrs) > 1 else 0
        self.smoothed = np.array([losses[max(n - reach, 0) : n + reach + 1].mean() for n in range(len(lrs))])
        self.suggestion: float | None = None
        if len(lrs) > 2 and (lowest := int(self.smoothed.argmin())) > 1:
            noise = math.sqrt(np.mean(np.diff(losses[: lowest + reach + 1]) ** 2) / 2)  # of one batch's loss
            before = losses[: lowest // 2 + 1]
            error = noise * math.sqrt(1 / len(before) + 1 / (2 * reach + 1))
            if before.mean() - self.smoothed[lowest] > _LEAST_FALL * error + 1e-3 * abs(losses[0]):
                self.suggestion = float(f"{lrs[lowest] / _BELOW_THE_MINIMUM:.2g}")

    def plot(self) -> "Figure":
        """Draws the loss against the learning rate, with the suggestion."""
        return views().plot_range_test(self)

    def _text(self) -> str:
        tried = f"from {self.lrs[0]:.2g} to {self.lrs[-1]:.2g}"
        if self.suggestion is None:
            return (
                f"The loss did not clearly fall at any learning rate {tried}, so there is no suggestion. "
                "Give more `steps`, or test a model that has trained less."
            )
        lowest = int(self.smoothed.argmin())
        edge = (
            " It was still falling at the end, so try a larger `high`." if lowest == len(self.lrs) - 1 else ""
        )
        return (
            f"Suggested learning rate: {self.suggestion:g}. Of those {tried}, the loss was lowest at "
            f"{self.lrs[lowest]:.2g}, and the suggestion is a tenth of that.{edge}"
        )


def range_test(
    make_replay: Callable[[], Replay], record: TrainingRecord, low: float, high: float, steps: int
) -> RangeTest:
    """Trains from the current weights with a new optimizer of the run's kind, and then puts them back."""
    if not record.optimizers or not (replay := make_replay()).task._has_loss:
        raise ValueError(
            "A range test needs the loop's loss and its torch optimizer, which are known after two updates."
        )
    if are_rivals(record.optimizers):
        raise ValueError("A range test is for one optimizer, and this loop has several.")
    lrs, losses = np.geomspace(low, high, steps), list[float]()
    groups = record.optimizers[-1].groups_at(1.0)
    for group in groups:
        group["params"] = [weight for weight in group["params"] if weight.requires_grad]
    weights = [weight for group in groups for weight in group["params"]]
    with (
        views().progress("Trying learning rates", steps, "steps") as advance,
        gradients_off_the_device(replay.model),
        restoring_weights([*replay.model.parameters(), *weights]),
        replay.computing(),
    ):
        with disable_torch_function():
            updater = Updater(record.optimizers[-1], groups, record.clip)
        for step, (lr, batch) in enumerate(zip(lrs.tolist(), _batches(replay, record.steps), strict=False)):
            samples, loss = sum(len(part.indices) for part in batch), 0.0
            for number, part in enumerate(batch):
                total = replay.losses(part, model_seed(0, step, number)).total * (len(part.indices) / samples)
                updater.backward(total)
                loss += total.item()
            if not math.isfinite(loss) and not losses:
                raise ValueError(f"The first batch's loss is {loss}, so no learning rate can be tried.")
            if not math.isfinite(loss):
                break
            losses.append(loss)
            if _has_diverged(losses, first=steps // 10 + 1):
                break
            updater.update(lr)
            advance(1)
    return RangeTest(lrs[: len(losses)], np.array(losses))


def _has_diverged(losses: list[float], first: int) -> bool:
    """Compares several of the newest losses with the first ones, since one hard batch is no divergence."""
    bound = losses[0] + (_DIVERGED - 1) * max(map(abs, losses[:first]))
    return len(losses) > first and min(losses[-_DIVERGED_STEPS:]) > bound


def _batches(replay: Replay, next_step: int) -> Iterator[list[MicroBatch]]:
    """Yields the batches from that step on, and then from the first again, without unreadable ones."""
    reader, failures = replay.reader(), 0
    steps = range(replay.source.first, replay.steps())
    for step in chain(range(next_step, steps.stop), cycle(steps)):
        spec = replay.spec(step)
        with replay.reading():
            rebuilt = [rebuild(reader, spec, slots) for slots in spec.parts]
        error = next((each.error for each in rebuilt if each.error), None)
        if (failures := failures + 1 if error else 0) > 8 and error:
            raise error.__cause__ or error
        if not error:
            yield [each.part for each in rebuilt if each.part]
