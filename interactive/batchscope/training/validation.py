"""Evaluates a run on its validation data, during training or when the user asks."""

import time
from typing import Any

from ..data.sampler import sequential_specs
from ..data.workers import WorkerPool
from ..session.progress import BEST
from ..store.exhibits import save_exhibit
from ..task.evaluation import Batches, criterion
from ..task.layers import Weights
from ..task.schedules import Plateau
from ..task.task import validation_reader
from ..utils.heartbeat import Phase
from .state import TrainingState


def validate(state: TrainingState) -> None:
    """Runs the evaluation that is due on rank 0, and records its scores on every rank."""
    session, config, started = state.session, state.config, time.perf_counter()
    scores = state.group.on_rank0(lambda: _save_exhibits(state))
    session.enter(Phase.SAVING)
    session.record_evaluation(scores, time.perf_counter() - started)
    state.val_batches, state.scores.evaluated_step = None, state.step
    if best := criterion(state.task):
        (name, direction), schedule = best, config.recipe.schedule
        plateau = schedule.patience if isinstance(schedule, Plateau) else None
        state.scores.add(state.step, scores[name], direction, config.evaluation.min_delta, plateau)
        if scheduler := state.schedule.scheduler:
            scheduler.add_score(scores[name])
    state.journal.record(state.step - 1, {BEST: state.scores.best_step or 0}, {})


def evaluate(state: TrainingState, dataset: Any, weights: Weights | None) -> dict[str, Any]:
    """Returns the scores on that dataset, and records nothing."""
    pool = (
        None if dataset is None else WorkerPool(validation_reader(state.task, state.sampler.seed, dataset), 0)
    )
    with state.train_step.evaluating(weights) as evaluator:
        return evaluator.scores(_batches(state, pool))


def _save_exhibits(state: TrainingState) -> dict[str, float]:
    """Evaluates, saves any text and pictures into the folder, and returns the numbers."""
    session = state.session
    session.enter(Phase.EVALUATING)
    state.val_batches = _batches(state, state.loader.validation_pool())
    state.val_batches.on_batch = session.note_evaluation
    session.note_evaluation(0, 0)  # the task's own `evaluate` may take no batch
    with state.train_step.evaluating() as evaluator:
        results = evaluator.scores_and_preview(state.val_batches)
    session.enter(Phase.SAVING)
    session.keep_folder()
    for name, value in results.items():
        if not isinstance(value, float):
            save_exhibit(session.folder.path, state.journal, name, state.step - 1, value)
    return {name: value for name, value in results.items() if isinstance(value, float)}


def _batches(state: TrainingState, pool: WorkerPool | None) -> Batches:
    to_device = state.train_step.forward.to_device
    if pool is None:
        return Batches((), [], lambda _: iter(()), to_device)
    dataset, source = pool.reader.dataset, state.source
    skipped = source.skipped(state.step, "val") if dataset is state.task.val else frozenset()
    specs = list(sequential_specs(len(dataset), source.samples_per_pass(state.step), skipped))
    return Batches(dataset, specs, pool.batches, to_device)
