"""Gets a run's state at any past step, by training a copy from the checkpoint before it."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path

import numpy as np

from ..distributed.process_group import ProcessGroup
from ..optim.train_step import TrainStep
from ..session.observer import Observer, StepRecord
from ..store import events
from ..store.checkpoints import State
from ..store.folder import RunFolder
from ..store.history import History
from ..store.journal import Journal
from ..task.device import Hardware
from ..utils.display import views
from ..utils.messages import counted, error_text
from .state import TrainingState
from .task_copy import TaskCopy
from .trainer import Trainer


@dataclass
class PastState:
    """What a checkpoint of some step would hold.

    Args:
        best: The checkpoint that was then the best, if that is an earlier one and can still be had.
        mismatch: A sentence that says how the replayed losses differ from the recorded ones, if they do.
    """

    checkpoint: State
    best: State | None
    mismatch: str = ""


def past_state(state: TrainingState, step: int) -> PastState:
    """Returns the state after that many steps. The caller holds the model."""
    branch = state.journal.latest(events.BranchEvent)
    first = branch.step if branch else 0
    if isinstance(step, bool) or not isinstance(step, Integral) or not first <= step <= state.step:
        parent = f" Those before are {branch.parent}'s." if branch else ""
        raise IndexError(f"There is no step {step!r}: they go from {first:,} to {state.step:,}.{parent}")
    if step == state.next_step and step not in state.checkpoints.steps():
        past = PastState(state.state_dict(), None)
    elif (saved := state.checkpoints.newest(up_to=step)) is None or saved["step"] < first:
        raise ValueError(f"The run has no readable checkpoint from which to reach step {step:,}.")
    else:
        past = PastState(saved, None) if saved["step"] == step else _replayed(state, saved, int(step))
    if (best_step := past.checkpoint["scores"]["best_step"]) not in (None, step):
        past.best = past.best or state.checkpoints.load(best_step)
    return past


def copy_journal(journal: Journal, folder: RunFolder, step: int) -> None:
    """Gives a folder the journal's steps before that one, and all the changes and skips that lie ahead."""
    journal.copy_to(folder.blank_journal().path, step, _events_before(journal, step))


def _events_before(journal: Journal, step: int) -> Iterator[events.Event]:
    for event in journal.events:
        if isinstance(event, events.FaultEvent | events.FindingEvent):
            if (event.fault.step or 0) < step:
                yield event
        elif not isinstance(event, events.StateEvent | events.ExhibitEvent):
            yield event


def _replayed(state: TrainingState, saved: State, step: int) -> PastState:
    steps = step - saved["step"]
    with (
        tempfile.TemporaryDirectory() as scratch,
        views().progress(f"Replaying from step {saved['step']:,}", steps, "steps") as advance,
    ):
        copy = _copy_of(state, RunFolder(Path(scratch)), saved["step"])
        copy.load(saved)
        session = copy.session
        session.add_observer(_Progress(advance))
        with session.model_lock.take():
            session.resume(steps)
            session.start()
            try:
                copy.prepare_to_train()
                Trainer(copy, lambda _: None).train()
            except Exception as error:
                raise RuntimeError(
                    f"Step {step:,} can't be reached from the checkpoint of step {saved['step']:,}: step "
                    f"{copy.step:,} now fails, with {error_text(error)}"
                ) from error
            finally:
                session.stop()
                copy.checkpoints.failure(wait=True)
        if copy.step < step:
            raise RuntimeError(
                f"Step {step:,} can't be reached: the replay stopped early, at step {copy.step:,}."
            )
        best = (
            None
            if copy.scores.best_step in (None, step)
            else copy.checkpoints.load(copy.scores.best_step or 0)
        )
        mismatch = _mismatch(state.journal.history, copy.journal.history, saved["step"], step)
        return PastState(copy.state_dict(), best, mismatch)


def _copy_of(state: TrainingState, folder: RunFolder, step: int) -> TrainingState:
    """Builds a run like this one in another folder, which trains in this process and measures nothing."""
    config, settings, sampler = state.config, state.session.settings, state.replay().sampler
    copy = TaskCopy(state.task, state.train_step.outside)
    recipe = replace(state.train_step.recipe, optimizer=copy.optimizer(state.train_step.recipe.optimizer))
    hardware = Hardware.choose(config.device, config.precision, recipe.tuned, copy.task.model)
    config = replace(config, recipe=recipe, processes=0, layers_every=0, findings=False)
    folder.create(dict(settings), lambda: copy_journal(state.journal, folder, step))
    train_step = TrainStep(copy.task, recipe, hardware, sampler.seed, sampler.steps_per_epoch)
    return TrainingState(train_step, sampler, config, ProcessGroup(), settings, folder, folder.journal())


def _mismatch(recorded: History, replayed: History, first: int, stop: int) -> str:
    theirs, ours = (history.between("loss", first, stop) for history in (recorded, replayed))
    was, now = theirs.values, ours.values[theirs.steps - first]
    if not len(differing := np.flatnonzero(was != now)):
        return ""
    most = float(np.max(np.abs(was - now) / np.maximum(np.abs(was), np.abs(now)).clip(1e-30)))
    return (
        f"The weights of step {stop:,} are not exactly those that the run had. In {len(differing):,} of the "
        f"{counted(stop - first, 'step')} that were replayed, from step {theirs.steps[differing[0]]:,} on, "
        f"the loss differs from the recorded one, by up to {100 * most:.2g}%. A GPU's kernels, another "
        "precision or number of threads or ranks, and an edit to the task or its data can each do that."
    )


class _Progress(Observer):
    """Advances a progress bar at each step."""

    def __init__(self, advance: Callable[[int], object]) -> None:
        self._advance = advance

    def after_step(self, step: int, record: StepRecord) -> None:
        self._advance(1)
