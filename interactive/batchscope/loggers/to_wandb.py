"""The logger for Weights & Biases."""

from importlib import import_module
from typing import Any

from ..session.hooks import RunInfo, StepInfo
from .base import Logger


class WandB(Logger):
    """Logs to Weights & Biases: to the active `wandb.run`, or else to a W&B run for each of batchscope's.

    Args:
        every: The steps between those that are logged. Every evaluation is.
        options: For `wandb.init`, such as `entity`, `name` or `mode="offline"`.
    """

    def __init__(self, project: str | None = None, *, every: int = 1, **options: Any) -> None:
        super().__init__("wandb", every)
        self._options = {"project": project, **options}
        self._run: Any = None
        self._opened_for: str | None = None  # the run's id, if this logger has started the W&B run

    def _open(self, run: RunInfo) -> None:
        wandb = import_module("wandb")
        if self._opened_for == run.id:
            return
        self._finish(0)
        if (active := wandb.run) is None:
            defaults = {"id": run.id, "name": run.folder.name, "resume": "allow", "reinit": "create_new"}
            active, self._opened_for = wandb.init(**defaults | self._options), run.id
        self._run = active
        active.config.update(
            {name: run.settings[name] for name in run.settings.keys() - active.config.keys()}
        )
        # W&B's own step can't go back, as ours does after a rewind or a crash.
        active.define_metric("*", step_metric="step")

    def _send(self, steps: list[StepInfo]) -> None:
        for each in steps:
            self._run.log({**each.metrics, "step": each.step})

    def _close(self, run: RunInfo) -> None:
        if run.state != "paused":  # starting again takes seconds, and W&B finishes its runs at exit
            self._finish(int(run.state == "faulted"))

    def _finish(self, exit_code: int) -> None:
        run, opened_for, self._run, self._opened_for = self._run, self._opened_for, None, None
        if opened_for:
            run.finish(exit_code)
