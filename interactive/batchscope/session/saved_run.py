"""`open_run`: a run that is read from its folder, perhaps while another process trains it."""

from pathlib import Path
from typing import TYPE_CHECKING

from ..diagnosis.crash.first_failure import CrashError
from ..store.events import StateEvent
from ..store.folder import PathLike, RunFolder, RunFolderError
from ..store.journal import Journal
from ..utils.fault import Fault
from ..utils.heartbeat import heartbeats_in
from ..utils.messages import warn
from ..utils.sample_ref import SampleRef
from .base_run import BaseRun

if TYPE_CHECKING:  # these import torch, which `batchscope status` does without
    from ..replay.replay import Replay
    from ..task.task import Task


def open_run(folder: PathLike, task: "Task | None" = None) -> "SavedRun":
    """Opens a live, finished or crashed run, read-only. With its `task`, the inspectors work too.

    Nothing in the folder is executed.
    """
    return SavedRun(RunFolder(Path(folder)), task)


class SavedRun(BaseRun):
    """A read-only run. Each use takes in what the training process has written since the last."""

    task: "Task | None" = None

    def __init__(self, folder: RunFolder, task: "Task | None") -> None:
        super().__init__(folder, folder.settings()["settings"])
        folder.claim()
        if task is not None:
            task._build_as(folder.checkpoints.description)
        self.task, self._followed = task, folder.journal()
        journal, stopped = self._followed, self._followed.latest(StateEvent)
        if not self._settings.get("watched") and not journal.overrides.changes("steps"):
            raise RunFolderError(f"The journal in {folder.path} is damaged: it has lost the run's length.")
        # While a process writes, the files may be some way apart.
        if not folder.is_locked() and (damage := journal.damage(stopped.step if stopped else 0)):
            warn(f"The journal in {folder.path} has been cut or damaged: {'; '.join(damage)}.")

    @property
    def state(self) -> str:
        event = self._journal.latest(StateEvent)
        if event is None:
            return "ready"
        if event.state == "running" and not self._folder.is_locked():
            # It may have stopped in good order between the two reads.
            return "crashed" if self._journal.latest(StateEvent) is event else self.state
        return event.state

    @property
    def step(self) -> int:
        return self._journal.steps_done

    @property
    def fault(self) -> Fault | None:
        """The fault that has stopped the run. After a crash, it is worked out from the ranks' heartbeats."""
        crash = CrashError.among(heartbeats_in(self._folder.live)) if self.state == "crashed" else None
        if crash is None:
            return super().fault
        return crash.diagnosis(self._sample_ref if self.task else None).to_fault()

    @property
    def faults(self) -> list[Fault]:
        unrecorded = self.fault if self.state == "crashed" else None
        return [*super().faults, *filter(None, [unrecorded])]

    @property
    def _journal(self) -> Journal:
        if not self._folder.is_ours() and self._folder.holds_a_run():
            raise RunFolderError(
                f"Another run is in {self.folder} now. Call bs.open_run again to see that one."
            )
        self._followed.catch_up()
        return self._followed

    def _replay(self) -> "Replay":
        if self.task is None:
            raise ValueError("Rebuilding a step takes the run's task: bs.open_run(folder, task).")
        from ..replay.standalone import replay_from_folder

        return replay_from_folder(self.task, self._folder, lambda: self._journal)

    def _sample_ref(self, index: int, split: str) -> SampleRef:
        return self._replay().reader(split).sample_ref(index)
