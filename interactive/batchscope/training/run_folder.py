"""Finds a new `Run` its folder, and starts a run in it or resumes the one that is there."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ..data.sampler import StepSampler
from ..distributed.process_group import ProcessGroup, RankError
from ..replay.skips import sampler_for
from ..store.events import ArgumentsEvent, FaultEvent, SetEvent
from ..store.folder import PathLike, RunFolder, RunFolderError
from ..store.journal import Journal
from ..task.layers import state_dict_differences
from ..task.task import Task
from ..utils.fault import Fault
from ..utils.messages import say, warn
from .branch import BranchPoint
from .crash_recovery import previous_crash
from .resume_checks import changes_since_training
from .settings import differences_between
from .state import TrainingState


class FolderChoice:
    """The `folder` and `resume` that a `Run` was given. `run.branch` gives a `BranchPoint` as `resume`."""

    def __init__(self, folder: PathLike | None, resume: bool | PathLike | BranchPoint) -> None:
        self._branch = resume if isinstance(resume, BranchPoint) else None
        resume = False if isinstance(resume, BranchPoint) else resume
        if folder is None and resume is True:
            raise ValueError("resume=True needs the `folder` to resume from.")
        self._asked, self._resumes = None if folder is None else RunFolder(Path(folder)), bool(resume)
        self._original = None if isinstance(resume, bool) else RunFolder(Path(resume))
        if self._asked:
            advice = f"Give {'' if self._branch else 'resume=True to carry on with it, or '}another folder."
            if self._branch and self.is_at(self._branch.parent.session.folder.path):
                raise RunFolderError(f"{self._asked.path} is the folder of the branch's parent. {advice}")
            self._asked.check_usable(self._resumes, advice, is_for_a_copy=self._original is not None)

    def is_at(self, path: Path) -> bool:
        return self._asked is not None and self._asked.path.resolve() == path.resolve()

    def build_as_saved(self, task: Task) -> None:
        if folder := self._resumed:
            task._build_as(folder.checkpoints.description)

    @property
    def _resumed(self) -> RunFolder | None:
        folder = self._asked if self._asked and self._asked.holds_a_run() else self._original
        return folder if self._resumes and folder and folder.holds_a_run() else None

    def sampler(self, task: Task, batch_size: int, seed: int) -> StepSampler:
        """Builds the run's sampler. A resumed run keeps its own if only blamed samples have been deleted."""
        if branch := self._branch:
            return sampler_for(task, batch_size, seed, branch.parent.journal, branch.parent.sampler.size)
        if folder := self._resumed:
            if (settings := folder.settings()["settings"]).get("watched"):
                raise RunFolderError(
                    f"{folder.path} holds a watched loop, which only bs.watch(…, resume=True) can resume."
                )
            if (size := settings["training samples"]) != len(task.train):
                return sampler_for(task, batch_size, seed, folder.journal(), size)
        return StepSampler(len(task.train), batch_size, seed, task.sampler, (), task.lengths())

    def open(
        self,
        build: Callable[[RunFolder, Journal], TrainingState],
        group: ProcessGroup,
        settings: dict[str, Any],
        arguments: ArgumentsEvent,
    ) -> TrainingState:
        """Starts or resumes the run in its folder: first on rank 0, and then on the other ranks."""
        if self._branch:
            return self._open_branch(self._branch, build, settings, arguments)
        opened: list[TrainingState] = []

        def open_in(folder: RunFolder) -> Path:
            with folder.locked():
                if is_resumed := self._has_a_run_to_resume(folder):
                    journal = folder.journal()
                else:
                    _add_arguments(journal := folder.blank_journal(), 0, arguments)
                    folder.create(settings, journal.flush)
                opened.append(build(folder, journal))
                if is_resumed:
                    _resume(opened[0], folder, settings, arguments)
            return folder.path

        try:
            path = group.on_rank0(lambda: open_in(self._asked or RunFolder.new()))
        except RankError as refusal:
            raise refusal.error from None
        if group.rank > 0:
            open_in(RunFolder(path, writes=False))
        group.barrier()
        return opened[0]

    def _open_branch(
        self,
        branch: BranchPoint,
        build: Callable[[RunFolder, Journal], TrainingState],
        settings: dict[str, Any],
        arguments: ArgumentsEvent,
    ) -> TrainingState:
        branch.reach(arguments.steps)
        with (folder := self._asked or branch.new_folder()).locked():
            folder.create(settings, lambda: branch.write_history(folder))
            branch.start(state := build(folder, folder.journal()), arguments)
        return state

    def _has_a_run_to_resume(self, folder: RunFolder) -> bool:
        """Copies the run to resume into `folder`, if it is elsewhere, and tells whether there is one."""
        if original := self._original:
            identity = original.settings()["id"]
            if not folder.holds_a_run():
                folder.copy_from(original)
            elif folder.identity() != identity:
                raise RunFolderError(
                    f"{folder.path} holds another run than {original.path}. Choose a new folder."
                )
        elif self._resumes and not folder.holds_a_run():
            say(f"There is no run in {folder.path} yet, so this one starts afresh.")
        return self._resumes and folder.holds_a_run()


def _resume(
    state: TrainingState, folder: RunFolder, settings: Mapping[str, Any], arguments: ArgumentsEvent
) -> None:
    """Loads the newest checkpoint. It writes nothing, so an older `Run` can go on until this one trains."""
    journal, saved = state.journal, state.checkpoints.newest()
    if saved is None and journal.steps_done:
        raise RunFolderError(f"{folder.path} has no readable checkpoint to resume from.")
    began_with = folder.settings()["settings"]
    differences = sorted(set(differences_between(began_with, settings)))
    if saved is not None:
        state.task._resume_as(saved["task"])
        differences += differences_between(saved["task"], state.task.describe())
        # The first checkpoint tells which buffers change their shapes, and is loaded only if that matters.
        if any(state_dict_differences(saved["model"], state.task.model, saved["model"])):
            first = state.checkpoints.load(state.checkpoints.steps()[0]) or saved
            differences += state_dict_differences(saved["model"], state.task.model, first["model"])
    if differences:
        lines = [f"The run in {folder.path} can't be resumed with other settings:"]
        lines += [f"  - {difference}" for difference in differences]
        if began_with["lr"] != settings["lr"]:
            lines.append("To change the learning rate, resume first, then call run.set(lr=…).")
        raise RunFolderError("\n".join(lines))
    damage = journal.damage(saved["step"], saved.get("events", 0)) if saved else []
    # A journal that was cut may have lost the event that the run stopped, without any crash.
    recorded, crash = journal.steps_done, None if damage else previous_crash(state)
    if saved is not None:
        state.load(saved)
    _add_arguments(journal, state.step, arguments)
    message = f"Resumed at step {state.step:,} of {state.source.count:,}."
    if recorded > state.step:
        message += f" The {recorded - state.step:,} after its last checkpoint will be done again."
    if crash is not None:
        journal.add(FaultEvent(crash))
        message += f"\nThe last time, {crash.text}"
    if folder.writes:
        say(message)
        _warn_of_changes(state, damage)


def _warn_of_changes(state: TrainingState, damage: list[str]) -> None:
    """Warns of a damaged journal, and of other data or another loss, and records that in the run."""
    journal, faults = state.journal, []
    if damage and tuple(damage) not in (event.fault.notes for event in journal.of_kind(FaultEvent)):
        headline = "the run's journal has been cut or damaged"
        faults.append(
            Fault(kind="storage", severity="warning", headline=headline, step=state.step, notes=tuple(damage))
        )
    if state.step and (changed := changes_since_training(state)):
        faults.append(changed)
    for fault in faults:
        journal.add(FaultEvent(fault))
        warn(fault.text)


def _add_arguments(journal: Journal, step: int, arguments: ArgumentsEvent) -> None:
    """Records the arguments that have changed. One that is as it was doesn't undo a `run.set` made since."""
    if (before := journal.latest(ArgumentsEvent)) != arguments:
        for name, value in vars(arguments).items():
            if before is None or getattr(before, name) != value:
                journal.add(SetEvent(step, name, value))
        journal.add(arguments)
