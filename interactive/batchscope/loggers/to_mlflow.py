"""The logger for MLflow."""

import os
import re
import time
from importlib import import_module
from typing import Any

from ..session.hooks import RunInfo, StepInfo
from .base import Logger

_MOST_METRICS, _MOST_PARAMS = 1000, 100  # in one request
_STATUS = {"finished": "FINISHED", "faulted": "FAILED"}  # MLflow calls an interrupted run "KILLED"


class MLflow(Logger):
    """Logs to MLflow: to the active run, or else to an MLflow run for each of batchscope's.

    Args:
        experiment: Its name. Left out: that in `MLFLOW_EXPERIMENT_NAME`, or "batchscope".
        tracking_uri: Left out: MLflow's own setting.
        every: The steps between those that are logged. Every evaluation is.
    """

    def __init__(
        self, experiment: str | None = None, *, tracking_uri: str | None = None, every: int = 1
    ) -> None:
        super().__init__("mlflow", every)
        self._experiment = experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME", "batchscope")
        self._tracking_uri = tracking_uri
        self._mlflow: Any = None
        self._client: Any = None
        self._active: Any = None
        self._run_id: str | None = None

    def on_start(self, run: RunInfo) -> None:
        self._mlflow = import_module("mlflow")
        self._active = self._mlflow.active_run()  # which only the thread that started it can see
        super().on_start(run)

    def _open(self, run: RunInfo) -> None:
        self._run_id, self._client = None, self._mlflow.MlflowClient(self._tracking_uri)
        opened = self._client.get_run((self._active or self._own_run(run)).info.run_id)
        self._run_id = opened.info.run_id
        self._client.update_run(self._run_id, "RUNNING")
        settings = {_key(name): str(value) for name, value in run.settings.items()}
        # MLflow refuses a second value for a parameter, such as the length of a run that has been extended.
        new = [
            self._mlflow.entities.Param(*each)
            for each in settings.items()
            if each[0] not in opened.data.params
        ]
        for first in range(0, len(new), _MOST_PARAMS):
            self._client.log_batch(self._run_id, params=new[first : first + _MOST_PARAMS])

    def _own_run(self, run: RunInfo) -> Any:
        """Finds the MLflow run of a run that is resumed, or else creates one."""
        client = self._client
        known = client.get_experiment_by_name(self._experiment)
        experiment = known.experiment_id if known else client.create_experiment(self._experiment)
        if earlier := client.search_runs([experiment], f"tags.batchscope_id = {run.id!r}"):
            return earlier[0]
        return client.create_run(experiment, tags={"batchscope_id": run.id}, run_name=run.folder.name)

    def _send(self, steps: list[StepInfo]) -> None:
        now = int(time.time() * 1000)
        metrics = [
            self._mlflow.entities.Metric(_key(name), value, now, each.step)
            for each in steps
            for name, value in each.metrics.items()
        ]
        for first in range(0, len(metrics) if self._run_id else 0, _MOST_METRICS):
            self._client.log_batch(self._run_id, metrics[first : first + _MOST_METRICS])

    def _close(self, run: RunInfo) -> None:
        if self._run_id and not self._active:
            self._client.set_terminated(self._run_id, _STATUS.get(run.state, "KILLED"))


def _key(name: str) -> str:
    """Replaces the characters that MLflow refuses in a name, such as the @ of "AP@50"."""
    return re.sub(r"[^\w\-. /]", "_", name)
