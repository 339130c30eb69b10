"""Builds a `Replay` where no run is training: from a task, a dataset or a run's folder."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from torch import nn

from ..data.loader_reader import LoaderReader
from ..data.reader import Reader
from ..data.sampler import StepSampler
from ..store.folder import RunFolder, RunFolderError
from ..store.journal import Journal
from ..task.device import Hardware
from ..task.layers import Modes, Weights, state_dict_differences
from ..task.task import Task, map_style
from .replay import Replay
from .skips import sampler_for
from .step_source import RecordedSteps, SeededSteps, StepSource


def replay_of(task_or_dataset: Any, batch_size: int, seed: int) -> Replay:
    """Builds a replay whose steps take the samples in the dataset's own order."""
    if is_task := isinstance(task_or_dataset, Task):
        task = task_or_dataset
    else:
        task = Task(nn.Identity(), map_style(task_or_dataset, "task_or_dataset"), lambda _model, _batch: 0.0)
    source = StepSource(StepSampler(len(task.train), batch_size, seed, range(len(task.train))))
    return _replay(task, source, collates=is_task)


def replay_from_folder(task: Task, folder: RunFolder, journal: Callable[[], Journal]) -> Replay:
    """Builds a replay of a saved run, which uses the newest checkpoint's weights."""
    settings = folder.settings()["settings"]
    size = settings["training samples"]
    if size is None:
        raise RunFolderError(
            "The samples of this loop's loader can't be read again, so no step can be rebuilt."
        )
    sampler = sampler_for(task, settings["batch_size"] or 1, settings["seed"], journal(), size)
    if sampler.size != size:
        raise RunFolderError(f"The run has {size:,} training samples, but this task has {len(task.train):,}.")
    weights = newest_weights(folder, task.model)
    if settings.get("watched"):
        return _replay(task, RecordedSteps(sampler, journal), weights=weights, make_reader=loader_reader)
    return _replay(task, SeededSteps(sampler, journal, task), weights=weights)


def newest_weights(folder: RunFolder, model: nn.Module) -> Callable[[], Weights | None]:
    """Returns a function that gives the newest checkpoint's weights, and loads each checkpoint once."""
    checkpoints = folder.checkpoints

    @lru_cache(maxsize=1)
    def load(_steps: tuple[int, ...]) -> Weights | None:
        state = checkpoints.newest()
        if state and (differences := list(state_dict_differences(state["model"], model))):
            raise RunFolderError(f"This task's model is not the run's: {'; '.join(differences)}.")
        return state and state["model"]

    return lambda: load(tuple(checkpoints.steps()))


def loader_reader(task: Task, sampler: StepSampler) -> Reader:
    """Builds the reader of a watched loop, which reads as its `DataLoader` does."""
    return LoaderReader(task.train, sampler.seed, collate=task.collate)


def _replay(task: Task, source: StepSource, **options: Any) -> Replay:
    return Replay(
        task, source, Hardware.of(task.model), enter_training=Modes(task.model).enter_training, **options
    )
