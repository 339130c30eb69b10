"""What a kernel hands to the processes that train for it. `python -m` of this module is one of them."""

import linecache
import os
import pickle
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from .. import source_lines
from ..reading.order import Order
from ..store.folder import RunFolder
from ..training.course import Course
from ..training.crew import crew_here
from ..training.driver import Driver
from ..training.hardware import Hardware
from ..training.learner import Learner
from ..training.loop import Options, Trainer
from ..training.options import Recipe
from ..training.plan import Plan
from ..training.skips import Skips
from ..training.task import Task

PAUSE = "pause"  # the file by which the kernel asks for that


@dataclass
class Job:
    """The weights, and all else that changes, are in the folder's checkpoint of `step`."""

    task: Task
    recipe: Recipe
    order: Order
    lr: float
    options: Options
    folder: Path
    step: int
    steps: int | None
    device: Any
    precision: str
    threads: int
    kernel: int
    cells: dict[str, tuple[str, list[str]]]  # by file: a notebook's cells exist only in its kernel

    def run(self) -> None:
        torch.set_num_threads(self.threads)
        for file, (name, lines) in self.cells.items():
            linecache.cache[file], source_lines.cell_names[file] = (0, None, lines, file), name
        crew = crew_here(self.device, self.options.hang_seconds)
        folder = RunFolder(self.folder, writes=crew.is_leader, locks=False)  # the kernel holds the lock
        hardware = Hardware.choose(crew.device(self.device), self.precision, self.recipe.tuned)
        learner, journal = (
            Learner(self.task, self.recipe, hardware, self.order.seed, self.order.steps_per_epoch),
            folder.journal(),
        )
        plan = Plan(self.order, Course(journal), Skips(journal, self.task), self.recipe.schedule, self.lr)
        trainer = Trainer(learner, plan, folder, journal, self.options, crew)
        trainer.load(folder.checkpoints.load(self.step) or {})
        crew.all_here()
        driver = Driver(trainer, parent=self.kernel)
        driver.on_break = lambda: driver.ask_to_pause() if (folder.live / PAUSE).exists() else None
        driver.start(self.steps)
        driver.train_here()
        sys.stdout.flush()
        os._exit(int(driver.retirement is not None))  # a broken process group may never shut down


if __name__ == "__main__":
    pickle.loads(Path(sys.argv[1]).read_bytes()).run()
