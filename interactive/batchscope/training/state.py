"""The parts of a `Run` that change as it trains, and how they are saved, restored and refitted."""

import copy
import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from functools import cache
from typing import Any

from torch import nn

from ..data.sampler import StepSampler
from ..data.sources import refresh, source_of
from ..data.workers import WorkerMonitor
from ..diagnosis.learning.record import OptimizerRecord, TrainingRecord
from ..distributed.process_group import ProcessGroup
from ..optim.train_step import TrainStep
from ..replay.replay import Replay
from ..replay.skips import newest_decisions, original_indices, sampler_for
from ..replay.step_source import SeededSteps
from ..session.checkpointer import Checkpointer
from ..session.description import describe
from ..session.frozen_weights import FrozenWeights
from ..session.monitoring.attach import attach_monitors
from ..session.session import Session
from ..store.checkpoints import State
from ..store.events import SkipEvent, TaskEvent
from ..store.folder import RunFolder
from ..store.journal import Journal
from ..task.device import Hardware
from ..task.evaluation import Batches, has_evaluation
from ..task.layers import Weights, state_dict_differences
from ..task.spans import in_steps
from ..task.task import Task
from ..utils.sample_ref import SampleRef
from .config import RunConfig
from .learning_rate import LearningRate
from .pending import PendingSteps
from .scores import ScoreTracker
from .step_loader import StepLoader
from .task_checksums import task_checksums


class TrainingState:
    """A run's session, train step, step source, loader, learning rate, scores and checkpointer."""

    def __init__(
        self,
        train_step: TrainStep,
        sampler: StepSampler,
        config: RunConfig,
        group: ProcessGroup,
        settings: Mapping[str, Any],
        folder: RunFolder,
        journal: Journal,
        is_child: bool = False,
    ) -> None:
        self.train_step, self.config, self.group = train_step, config, group
        self.journal, self.checkpoints, self.overrides = journal, folder.checkpoints, journal.overrides
        self.session = Session(folder, journal, settings, self.is_finished, self._describe_hardware, is_child)
        steps_per_epoch = sampler.steps_per_epoch
        self._frozen_weights = FrozenWeights(folder.checkpoints)
        self.checkpointer = Checkpointer(
            self.session, self._state_to_save, config.checkpoints, steps_per_epoch
        )
        self.schedule = LearningRate(
            settings["lr"], config.recipe.schedule, train_step.optimizer, steps_per_epoch, self.overrides
        )
        self.scores, self.pending = ScoreTracker(), PendingSteps()
        self.val_batches: Batches | None = None  # those of an evaluation that is under way, or has failed
        self._evaluate_every = max(in_steps(config.evaluation.every, steps_per_epoch), 1)
        self._is_child = is_child
        self._use_sampler(sampler)
        if group.rank == 0:
            attach_monitors(self.session, self, config.layers_every, config.findings)

    @property
    def model(self) -> nn.Module:
        return self.task.model

    @property
    def task(self) -> Task:
        return self.train_step.task

    @property
    def hardware(self) -> Hardware:
        return self.train_step.hardware

    @property
    def step(self) -> int:
        return self.session.step

    @property
    def next_step(self) -> int:
        """The next step to begin, which is ahead of `step` by those that a GPU has not finished."""
        return self.session.step + len(self.pending)

    @property
    def ranks(self) -> int:
        return self.config.processes or self.group.size

    def learning_rate(self, step: int) -> float:
        return self.schedule.at(step, self.scores.plateaus)

    def is_over(self, step: int) -> bool:
        """Tells whether the run has reached its length, or has stopped early."""
        if step >= self.overrides.total_steps:
            return True
        # A run that is given more steps gets its patience back.
        patience = self.config.evaluation.patience
        return (
            patience is not None and self.scores.stale_since(self.overrides.last_change("steps")) >= patience
        )

    def evaluation_is_due(self, step: int) -> bool:
        due = step % self._evaluate_every == 0 or step >= self.overrides.total_steps
        return due and step > self.scores.evaluated_step and has_evaluation(self.task)

    def is_finished(self) -> bool:
        return self.is_over(self.step) and not self.evaluation_is_due(self.step)

    def prepare_to_train(self) -> None:
        self.train_step.enter_training()
        self.checkpointer.restart_timer()
        if self.session.folder.writes and not self._is_child:
            checksums = task_checksums(self.task, self.step)
            if checksums != self.journal.latest(TaskEvent):
                self.journal.add(checksums)
            if not self.step:
                self.journal.add(describe(self.model, self.task.train, self.task._choices()))
        if any((self.overrides.at("ranks", step) or 1) != self.ranks for step in (self.step, math.inf)):
            self.session.override(self.step, "ranks", self.ranks)

    def replay(self) -> Replay:
        # A copy, so that the current epoch is not drawn again; but an edited sampler is what trains next.
        task, sampler = self.task, copy.copy(self.sampler)
        if task.sampler is not sampler.torch_sampler or len(task.train) + len(sampler.gone) != sampler.size:
            sampler = self._sampler_for(task)
        source = SeededSteps(sampler, lambda: self.journal, task)
        return Replay(
            task, source, self.hardware, self.session.model_lock.take, self.train_step.enter_training
        )

    def training_record(self) -> TrainingRecord:
        @cache  # the checks and the copies both ask for them
        def initial_weights() -> Weights | None:
            return (self.checkpoints.load(0) or {}).get("model") if 0 in self.checkpoints.steps() else None

        return TrainingRecord(
            self.model,
            **self.session.course(),
            optimizers=[OptimizerRecord.of(self.train_step.optimizer.torch)],
            initial_weights=initial_weights,
            clip=self.config.recipe.updates.clip or None,
        )

    def sample_ref(self, index: int, split: str) -> SampleRef:
        dataset = self.task.train if split == "train" else self.task.val
        is_there = dataset is not None and index < len(dataset)
        return SampleRef(index, source_of(dataset, index) if is_there else f"sample {index}", split)

    # Checkpoints

    def state_dict(self) -> State:
        task, scores = dict(self.task.describe()), asdict(self.scores)
        scheduler = self.schedule.scheduler and self.schedule.scheduler.state_dict(self.step)
        own = {"step": self.step, "task": task, "scores": scores, "scheduler": scheduler}
        return own | {"events": len(self.journal.events)} | self.train_step.state_dict(self.step)

    def _state_to_save(self) -> State:
        state, splits = self.state_dict(), self.task._stores_frozen_weights_once
        return self._frozen_weights.split_off(state, self.model) if splits else state

    def load(self, state: State) -> None:
        self.train_step.load_state_dict(state)
        self.scores = ScoreTracker(**state["scores"])
        if scheduler := self.schedule.scheduler:
            scheduler.load_state_dict(state["scheduler"])
        self.pending.clear()
        self.session.rewind(state["step"])
        self.checkpointer.saved_step = self.step

    def load_newest_checkpoint(self) -> None:
        if (state := self.checkpoints.newest(up_to=self.step)) is not None:
            self.load(state)

    def rewind(self, step: int) -> None:
        """Goes back to a checkpoint, and drops those after it."""
        saved = self.checkpoints.steps()
        if step not in saved or (state := self.checkpoints.load(step)) is None:
            steps = ", ".join(f"{each:,}" for each in saved) or "none"
            raise ValueError(f"There is no checkpoint of step {step!r}. The run has those of: {steps}.")
        if differences := list(state_dict_differences(state["model"], self.task.model)):
            raise ValueError(f"The model has been changed since step {step:,}: {'; '.join(differences)}.")
        self.load(state)
        # No change may lie in wait at a later step. The learning rate may be why the run is rewound, so it
        # goes back too. The others are about its length and what fits in memory, so they hold from here.
        for name in ("lr", "steps", "micro_batch", "least_batch"):
            if self.overrides.last_change(name) >= step + (name != "lr"):
                self.session.override(
                    step, name, self.overrides.at(name, step - 1 if name == "lr" else math.inf)
                )
        for decision in newest_decisions(self.journal):
            if decision.step > step:
                self.journal.add(replace(decision, step=step))
        # Or the run would meet again the samples that it has skipped since.
        for split in ("train", "val"):
            if later := self.source.skipped(math.inf, split) - self.source.skipped(step, split):
                self.skip(self.sample_ref(index, split) for index in sorted(later))
        self.checkpointer.save()

    # Changes

    def skip(self, samples: Iterable[SampleRef]) -> None:
        samples = tuple(samples)
        self.journal.add(SkipEvent(self.next_step, samples, original_indices(samples, self.sampler)))
        self.loader.close()

    def refit(self, task: Task, precision: str | None = None) -> None:
        """Takes in another task or precision, or edits to this task: a model, layer, sampler or transform."""
        config, hardware = self.config, None
        if precision is not None:
            hardware = self.hardware.with_precision(precision)
            self.config = replace(config, precision=precision)
        refresh(task.train, task.val)
        sampler = self._sampler_for(task)
        # The task's own optimizer may be bound to its model.
        recipe = replace(config.recipe, optimizer=config.optimizer or task.recipe().optimizer)
        self.train_step = self.train_step.for_task(task, recipe, hardware, sampler.steps_per_epoch)
        self.loader.close()
        self._use_sampler(sampler)

    def _use_sampler(self, sampler: StepSampler) -> None:
        self.sampler, self.source = sampler, SeededSteps(sampler, lambda: self.journal, self.task)
        monitor = WorkerMonitor(self.session.folder.live, self.group.rank, self.config.hang_seconds)
        self.loader = StepLoader(self.task, self.source, self.hardware, self.config.workers, monitor)

    def _sampler_for(self, task: Task) -> StepSampler:
        old = self.sampler
        new = sampler_for(task, old.batch_size, old.seed, self.journal, old.size)
        if (new.size, new.epoch_size) != (old.size, old.epoch_size):
            raise ValueError(
                f"The run's steps are laid out for {old.size:,} samples, {old.epoch_size:,} to an epoch, "
                f"but the task now has {new.size:,} and {new.epoch_size:,}. Start a new Run."
            )
        return new

    def _describe_hardware(self) -> str:
        if self.config.processes:  # they choose it themselves
            return self.journal.hardware
        return f"{self.ranks} ranks on {self.hardware}" if self.ranks > 1 else str(self.hardware)
