"""What `run.branch` hands to the new `Run`: its arguments, and the state and history to start from."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..session.arguments import options_or_default
from ..session.progress import BEST
from ..store.checkpoints import State
from ..store.events import ArgumentsEvent, BranchEvent, FaultEvent
from ..store.folder import RunFolder
from ..task.layers import load_weights
from ..task.options import Updates
from ..utils.fault import Fault
from ..utils.messages import listed, warn
from .past_state import PastState, copy_journal, past_state
from .state import TrainingState
from .task_copy import TaskCopy

_FIXED = ("task", "batch_size", "seed", "resume")
_FROM_THE_CONFIG = (
    *("workers", "device", "precision", "evaluation", "checkpoints", "on_fault", "most_skipped"),
    *("preflight", "processes", "hang_seconds", "layers_every", "findings"),
)


@dataclass
class BranchPoint:
    """A step of the `parent` run, from which another starts with those `changes` to its arguments."""

    parent: TrainingState
    step: int
    changes: Mapping[str, Any]
    past: PastState | None = None

    def __post_init__(self) -> None:
        if self.parent.group.size > 1:
            raise ValueError("A run under torchrun can't branch. Resume it in one process, and branch there.")
        if fixed := [f"`{name}`" for name in _FIXED if name in self.changes]:
            raise ValueError(
                f"A branch has its parent's batches, so it can't be given {listed(fixed)}. To change its "
                "loss or its transforms, edit its `task` before it trains."
            )

    def arguments(self) -> dict[str, Any]:
        """Returns the arguments of the branch's `Run`, with a copy of the task."""
        parent, changes = self.parent, dict(self.changes)
        recipe, copy = parent.train_step.recipe, TaskCopy(parent.task, parent.train_step.outside)
        updates = options_or_default(changes.pop("updates", None), Updates, "updates")
        if "micro_batch" in changes:  # as `run.set` takes it
            updates = Updates(micro_batch=changes.pop("micro_batch")).over(updates)
        optimizer = changes.pop("optimizer", None) or parent.config.optimizer
        return {
            **{name: getattr(parent.config, name) for name in _FROM_THE_CONFIG},
            **{name: getattr(recipe, name) for name in ("schedule", "tuned", "compile")},
            **{name: parent.session.settings[name] for name in ("batch_size", "seed")},
            "task": copy.task,
            "lr": None if "optimizer" in self.changes else parent.session.settings["lr"],
            "steps": None if "epochs" in changes else parent.overrides.total_steps,
            "optimizer": optimizer and copy.optimizer(optimizer),
            "updates": updates.over(recipe.updates),
            **changes,
        }

    def reach(self, length: int) -> None:
        """Gets the parent's state at the step, which may take a replay."""
        if isinstance(self.step, int) and length < self.step <= self.parent.step:
            raise ValueError(
                f"That makes {length:,} steps in all, but the branch starts at step {self.step:,}."
            )
        self.past = past_state(self.parent, self.step)

    def new_folder(self) -> RunFolder:
        return RunFolder.new(Path(f"{self.parent.session.folder.path}-branch-{self.step}"))

    def write_history(self, folder: RunFolder) -> None:
        copy_journal(self.parent.journal, folder, self.step)
        layers = self.parent.session.folder.layers
        for record in filter(None, (layers.load(step) for step in layers.steps() if step < self.step)):
            folder.layers.save(record)

    def start(self, state: TrainingState, arguments: ArgumentsEvent) -> None:
        """Gives the branch its parent's state, and saves it."""
        assert self.past is not None
        parent, step, session = self.parent.session.folder, int(self.step), state.session
        state.journal.add(BranchEvent(step, parent.path.name, parent.claimed["id"]))
        self._record_changes(state, arguments)
        load_weights(state.model, self.past.checkpoint["model"])
        if state.train_step.ema:  # a new one starts from these weights
            state.train_step.ema.load(state.model.state_dict())
        state.load(self._adapted(self.past.checkpoint, state))
        if self.past.best:
            state.checkpoints.save(self.past.best["step"], self._adapted(self.past.best, state))
        elif state.scores.best_step not in (None, step):  # the parent has pruned it since
            state.scores.best_step = None
            state.journal.record(step - 1, {BEST: 0}, {})
        if mismatch := self.past.mismatch:
            state.journal.add(
                FaultEvent(Fault(kind="replay", severity="warning", headline=mismatch, step=step))
            )
        state.checkpointer.save()
        session.record_change()
        if mismatch:
            warn(mismatch)

    def _record_changes(self, state: TrainingState, arguments: ArgumentsEvent) -> None:
        """Overrides what has been given. For the rest, the branch meets the changes that its parent met."""
        changes, step = self.changes, int(self.step)
        state.journal.add(arguments)
        if changes.keys() & {"lr", "optimizer"}:
            state.session.override(step, "lr", [state.session.settings["lr"], 1.0])
        if changes.keys() & {"epochs", "steps"}:
            state.session.override(step, "steps", arguments.steps)
        if changes.get("micro_batch") or getattr(changes.get("updates"), "micro_batch", None):
            state.session.override(step, "micro_batch", arguments.micro_batch)

    def _adapted(self, saved: State, state: TrainingState) -> State:
        """Leaves out of a checkpoint what belongs to an optimizer or a scheduler that has been replaced."""
        saved = saved | {"events": 0}
        if "optimizer" in self.changes:
            is_alike = state.session.settings["optimizer"] == self.parent.session.settings["optimizer"]
            moments = saved["optimizer"]["state"] if is_alike else {}
            saved["optimizer"] = saved["optimizer"] | {"state": moments, "groups": []}
        if self.changes.keys() & {"lr", "optimizer", "schedule"}:
            scheduler = state.schedule.scheduler
            saved["scheduler"] = scheduler and scheduler.state_dict(saved["step"])
        return saved
