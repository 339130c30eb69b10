"""`compare`: several runs' curves, settings and scores side by side."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from ..store.events import BranchEvent, DescriptionEvent
from ..utils.display import views
from ..utils.messages import shortened, table
from .base_run import BaseRun
from .saved_run import open_run
from .summary import about_best, best_scores_of, scores_of, settings_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure


Runs: TypeAlias = "BaseRun | str | os.PathLike[str] | Iterable[Runs]"

_LAST_STEPS, _MOST_LAYERS, _WIDEST = 20, 6, 60


def compare(*runs: Runs) -> "Comparison":
    """Overlays runs, and lists the settings that differ. Give runs, their folders, or a folder of runs."""
    if not (opened := list(_opened(runs))):
        raise ValueError("There are no runs to compare.")
    home = Path(os.path.commonpath([run.folder.parent for run in opened]))
    return Comparison({run.folder.relative_to(home).as_posix(): run for run in opened})


class Comparison:
    """The runs that `compare` was given, with what differs between them.

    Attributes:
        runs: By name, which is as much of its folder's path as tells it from the others.
        settings: For each setting that differs, its value by run.
        scores: For each score, its newest value by run.
        best_scores: For each score, its value at the best checkpoint by run.
    """

    def __init__(self, runs: dict[str, BaseRun]) -> None:
        self.runs = runs
        by_run = {name: settings_of(run) for name, run in runs.items()}
        settings = _by_name(by_run)
        self.settings = {
            name: values
            for name, values in settings.items()
            if len({repr(values[run]) for run in runs if name in by_run[run]}) > 1
        }
        self.settings |= _differing_layers(runs)
        self.scores = _by_name({name: scores_of(run) for name, run in runs.items()})
        self.best_scores = {
            name: {run: best and best[1] for run, best in values.items()}
            for name, values in self._best().items()
        }

    def plot(self) -> "Figure":
        """Draws a panel for the loss and for each score, with a line for each run."""
        return views().overlay(self.runs)

    def _best(self) -> dict[str, dict[str, Any]]:
        return _by_name({name: best_scores_of(run) for name, run in self.runs.items()})

    def _rows(self) -> list[list[str]]:
        """Returns the table, with the runs' states and scores as they are now."""
        runs, best = self.runs.values(), self._best()
        rows = [["", *self.runs], ["state", *(f"{run.state} at {run.step:,}" for run in runs)]]
        if any(branches := [run._journal.latest(BranchEvent) for run in runs]):
            rows.append(
                ["branch of", *(_cell(each and f"{each.parent}, at {each.step:,}") for each in branches)]
            )
        rows.append([f"loss, last {_LAST_STEPS} steps", *map(_last_loss, runs)])
        for name, values in _by_name({name: scores_of(run) for name, run in self.runs.items()}).items():
            rows.append([f"{name}, last", *map(_cell, values.values())])
            if name in best:
                rows.append([f"{name}, best", *(_cell(each and each[1]) for each in best[name].values())])
        if best:
            rows.append(["best is", *(about_best(run) if scores_of(run) else "–" for run in runs)])
        return rows + [[name, *_cells(list(values.values()))] for name, values in self.settings.items()]

    def __repr__(self) -> str:
        return "\n".join(table(self._rows()))

    def _repr_html_(self) -> str:
        return views().comparison_html(self)

    def _ipython_display_(self) -> None:
        views().show_inspector(self)


def _opened(runs: Runs) -> Iterator[BaseRun]:
    if isinstance(runs, BaseRun):
        yield runs
    elif isinstance(runs, str | os.PathLike):
        inside = sorted(file.parent for file in Path(runs).expanduser().glob("*/run.json"))
        yield from map(open_run, inside or [Path(runs)])
    else:
        for each in runs:
            yield from _opened(each)


def _differing_layers(runs: dict[str, BaseRun]) -> dict[str, dict[str, Any]]:
    """Returns the first layers that differ between models of one class."""
    described = {name: run._journal.latest(DescriptionEvent) for name, run in runs.items()}
    known = {name: each for name, each in described.items() if each}
    if len({each.settings["model"] for each in known.values()}) > 1:
        return {}
    layers = _by_name({name: each.layers if each else {} for name, each in described.items()})
    differing = [name for name, values in layers.items() if len({values[run] for run in known}) > 1]
    return {f"layer {name}".strip(): layers[name] for name in differing[:_MOST_LAYERS]}


def _last_loss(run: BaseRun) -> str:
    losses = run.history.between("loss", max(run.step - _LAST_STEPS, 0)).values
    return _cell(float(losses.mean()) if len(losses) else None)


def _by_name(by_run: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    names = dict.fromkeys(name for values in by_run.values() for name in values)
    return {name: {run: values.get(name) for run, values in by_run.items()} for name in names}


def _cell(value: object) -> str:
    return (
        "–"
        if value is None
        else f"{value:.4g}"
        if isinstance(value, float)
        else shortened(str(value), _WIDEST)
    )


def _cells(values: list[Any]) -> list[str]:
    """Formats a setting's values. Long texts begin a little before the place where they differ."""
    texts = [str(value) for value in values if value is not None]
    start = len(os.path.commonprefix(texts)) - _WIDEST // 3 if len(texts) > 1 else 0  # noqa: RUF071
    if start <= 0 or max(map(len, texts)) <= _WIDEST:
        return list(map(_cell, values))
    return [_cell(None if value is None else "…" + str(value)[start:]) for value in values]
