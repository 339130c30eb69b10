"""What a kernel hands to the processes that train for it. `python -m` of this module is one of them."""

import linecache
import os
import pickle
import sys
from dataclasses import dataclass
from pathlib import Path

import torch

from ...data.sampler import StepSampler
from ...distributed.process_group import current_group
from ...optim.train_step import TrainStep
from ...session.observer import Observer
from ...session.session import Session
from ...store.folder import RunFolder
from ...task.device import Hardware
from ...task.task import Task
from ...utils import source_lines
from ..config import RunConfig
from ..driver import Driver
from ..state import TrainingState

PAUSE = "pause"  # the file by which the kernel asks for a pause


@dataclass
class Job:
    """A run to carry on with. Its weights and all else that changes are in the checkpoint of `step`."""

    task: Task
    sampler: StepSampler
    config: RunConfig
    folder: Path
    step: int
    steps: int | None
    threads: int
    kernel: int
    cells: dict[str, tuple[str, list[str]]]  # by file: a notebook's cells exist only in its kernel

    def run(self) -> None:
        torch.set_num_threads(self.threads)
        for file, (name, lines) in self.cells.items():
            linecache.cache[file], source_lines.cell_names[file] = (0, None, lines, file), name
        config, sampler = self.config, self.sampler
        group = current_group(config.device, config.hang_seconds)
        folder = RunFolder(self.folder, writes=group.rank == 0, locks=False)  # the kernel holds the lock
        hardware = Hardware.choose(group.device(config.device), config.precision, config.recipe.tuned)
        train_step = TrainStep(self.task, config.recipe, hardware, sampler.seed, sampler.steps_per_epoch)
        settings = folder.settings()["settings"]
        state = TrainingState(
            train_step, sampler, config, group, settings, folder, folder.journal(), is_child=True
        )
        state.load(state.checkpoints.load(self.step) or {})
        group.barrier()
        state.session.add_observer(_PauseFile(state.session))
        driver = Driver(state, parent=self.kernel)
        driver.train(self.steps)
        sys.stdout.flush()
        os._exit(int(driver.closed_reason is not None))  # a broken process group may never shut down


class _PauseFile(Observer):
    """Pauses the session when the kernel has asked for that."""

    def __init__(self, session: Session) -> None:
        self._session, self._file = session, session.folder.live / PAUSE

    def on_poll(self) -> None:
        if self._file.exists():
            self._session.request_pause()


if __name__ == "__main__":
    pickle.loads(Path(sys.argv[1]).read_bytes()).run()
