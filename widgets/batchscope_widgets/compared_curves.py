"""The curves of several runs, by step, by epoch and by training time."""

from collections.abc import Mapping

import numpy as np

from batchscope.session.base_run import BaseRun
from batchscope.session.progress import EPOCH
from batchscope.session.summary import scores_of
from batchscope.store.events import BranchEvent
from batchscope.store.history import Series

from .assets import Json
from .curves import Curve, bucket_means, colour_of, downsample
from .status import exhibits_version

AXES = {"step": "step", "epoch": "epoch", "time": "training time (s)"}  # and their labels
_MAX_POINTS = 600


def compared_names(runs: Mapping[str, BaseRun]) -> list[str]:
    """Returns "loss", and the name of each score that any of the runs has."""
    histories = [run.history for run in runs.values()]
    scores = (name for history in histories for name in history if history.kind(name) == "score")
    return ["loss", *dict.fromkeys(scores)]


def first_step_of(run: BaseRun, runs: Mapping[str, BaseRun]) -> int:
    """Returns the step from which a run is drawn: for a branch beside its parent, their last in common."""
    branch = run._journal.latest(BranchEvent)
    has_parent = branch and any(each._folder.claimed.get("id") == branch.parent_id for each in runs.values())
    return max(branch.step - 1, 0) if branch and has_parent else 0


def version_of(runs: Mapping[str, BaseRun]) -> object:
    """Returns a value that changes whenever one of the runs does."""
    return [(run.state, run.step, exhibits_version(run), scores_of(run)) for run in runs.values()]


def compared_curves(runs: Mapping[str, BaseRun]) -> list[Json]:
    """Returns what `static/comparison_panel.js` draws: a few hundred points of each curve of each run.

    A long loss curve also has its `means`. The points kept are its extremes, whose mean would be off.
    """
    curves, names = [], compared_names(runs)
    for number, (label, run) in enumerate(runs.items()):
        axes = RunAxes(run)
        for name in names:
            series, is_loss = run.history.between(name, first_step_of(run, runs)), name == "loss"
            curve = Curve(label, "loss" if is_loss else f"scores/{name}", colour_of(number), is_loss)
            stride = len(series) // _MAX_POINTS + 1
            means = _points(axes, bucket_means(series, stride)) if is_loss and stride > 1 else None
            points = _points(axes, downsample(series, _MAX_POINTS))
            curves.append({"curve": curve._asdict(), "points": points, "means": means, "stride": stride})
    return curves


class RunAxes:
    """Converts a run's steps to the epochs done, and to the seconds spent on training and evaluation."""

    def __init__(self, run: BaseRun) -> None:
        history, progress = run.history, run.progress
        timed, evaluations = history.between("step_seconds", 0), history.between("eval_seconds", 0)
        seconds = np.zeros(progress.step + 1)
        for series in (timed, evaluations):
            np.add.at(seconds, series.steps.clip(max=progress.step), series.values)
        self._seconds = seconds.cumsum()
        # A watched loop records where its epochs begin, since their lengths may differ.
        begun = history.between(EPOCH, 0)
        starts, epochs = (begun.steps, begun.values) if len(begun) else (np.zeros(1), np.zeros(1))
        rest = max(progress.step - starts[-1], 1)
        self._epochs = [*starts, starts[-1] + rest], [*epochs, epochs[-1] + rest / progress.steps_per_epoch]

    def positions(self, steps: np.ndarray, axis: str) -> np.ndarray:
        if axis == "epoch":
            return np.interp(steps + 1, *self._epochs)
        return np.interp(steps, np.arange(len(self._seconds)), self._seconds) if axis == "time" else steps


def _points(axes: RunAxes, series: Series) -> Json:
    finite = np.isfinite(series.values)
    steps = series.steps[finite]
    positions = {axis: axes.positions(steps, axis).round(4).tolist() for axis in AXES}
    return {**positions, "values": [float(f"{value:.6g}") for value in series.values[finite]]}
