"""The arguments of `Run` that say how it trains, checked before anything is built or written."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import torch

from ..session.arguments import check_skipping, is_number
from ..session.monitoring.layer_monitor import Interval, check_interval
from ..task.evaluation import criterion
from ..task.options import Checkpoints, Evaluation, MakeOptimizer, Recipe
from ..task.spans import positive
from ..task.task import Task


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    """See `Run` for the fields. `recipe` is the task's, with the options that were given in their place."""

    recipe: Recipe
    optimizer: MakeOptimizer | None
    workers: int | str
    device: str | torch.device
    precision: str
    evaluation: Evaluation
    checkpoints: Checkpoints
    on_fault: str
    most_skipped: int | None
    preflight: bool
    processes: int
    hang_seconds: float
    layers_every: Interval
    findings: bool

    def __post_init__(self) -> None:
        if self.workers != "auto" and not _is_count(self.workers):
            raise ValueError(f'`workers` must be "auto" or a number of processes, not {self.workers!r}.')
        if not _is_count(self.processes):
            raise ValueError(
                f"`processes` must be 0, or the number of processes to train in, not {self.processes!r}."
            )
        check_skipping(self.on_fault, self.most_skipped)
        check_interval(self.layers_every)
        if not is_number(self.hang_seconds) or not self.hang_seconds > 0:
            raise ValueError(
                f"`hang_seconds` must be a number of seconds above 0, not {self.hang_seconds!r}."
            )


def require_a_score(task: Task, user: str) -> None:
    if criterion(task) is None:
        raise ValueError(
            f"{user} needs a score to watch. Give the task a `val`, and with your own `evaluate` "
            'also a `best`, such as ("mae", "min").'
        )


def check_task(task: object) -> None:
    if not isinstance(task, Task):
        raise TypeError(f"Run needs a bs.Task(model, dataset, loss), not {type(task).__name__}.")


def checked_minutes(minutes: Any) -> float | None:
    if minutes is not None and (not is_number(minutes) or minutes <= 0):
        raise ValueError(f"`budget_minutes` must be a number above 0, not {minutes!r}.")
    return None if minutes is None else float(minutes)


def checked_seed(seed: Any) -> int:
    if not isinstance(seed, Integral):
        raise ValueError(f"`seed` must be a whole number, not {seed!r}.")
    return int(seed)


def total_steps(epochs: int | None, steps: int | None, steps_per_epoch: int) -> int:
    if (epochs is None) == (steps is None):
        raise ValueError("Give either `epochs` or `steps`" + ("." if steps is None else ", not both."))
    return positive(steps, "steps") if epochs is None else positive(epochs, "epochs") * steps_per_epoch


def _is_count(value: Any) -> bool:
    return is_number(value) and isinstance(value, Integral) and int(value) >= 0
