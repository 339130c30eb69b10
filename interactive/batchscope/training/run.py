"""`Run`: one training of a task, which can be paused, changed and resumed."""

import math
import signal
import time
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakSet

import torch

from ..data.sources import refresh
from ..diagnosis.debug import debug_incident
from ..diagnosis.explain.out_of_memory import free_activations
from ..diagnosis.learning.record import TrainingRecord
from ..diagnosis.stale_code import stale_code
from ..distributed.process_group import current_group
from ..optim.train_step import TrainStep
from ..replay.replay import Replay
from ..replay.standalone import replay_from_folder
from ..session.arguments import checked_lr, options_or_default, samples_to_skip
from ..session.hooks import checked_hooks
from ..session.live_run import LiveRun
from ..session.monitoring.layer_monitor import Interval
from ..session.progress import Progress
from ..session.tensorboard import check_installed
from ..session.view import Capabilities
from ..store.checkpoints import check_which, weights_in
from ..store.events import ArgumentsEvent, DecisionEvent
from ..store.folder import PathLike
from ..task.device import Hardware, warn_of_idle_gpu
from ..task.layers import Weights, cpu_copy
from ..task.options import Checkpoints, Evaluation, MakeOptimizer, Recipe, Updates
from ..task.schedules import Plateau, Schedule
from ..task.spans import positive
from ..task.task import Task, map_style
from ..utils.display import views
from ..utils.errors import try_user_code
from ..utils.heartbeat import Phase
from ..utils.messages import say
from ..utils.model_lock import all_model_locks
from ..utils.sample_ref import SampleRef
from ..utils.signals import defer_interrupts, pause_on_interrupt
from . import config as checks
from . import trained_models, validation
from .branch import BranchPoint
from .budget import Budget
from .config import RunConfig
from .driver import Driver
from .past_state import past_state
from .processes.supervisor import Supervisor
from .run_folder import FolderChoice
from .settings import fixed_settings
from .state import TrainingState

_open_runs: "WeakSet[Run]" = WeakSet()  # a new run takes over from those with its model or its folder
_POLL_SECONDS = 0.01


class Run(LiveRun):
    """One training of a task. It is built first and trained second, so that it exists when training raises.

    Args:
        epochs, steps: The run's length. Give one of them.
        batch_size: The samples in one update.
        lr: The learning rate of the optimizer's first group. The others keep their ratio to it.
        optimizer: A function from parameters to a torch optimizer.
        schedule: One of `bs.schedules`, or `schedule(step, total)`, which returns a multiplier.
        workers: Processes that read batches. The result is the same for any number.
        precision: "fp32", "bf16" or "fp16". "auto" is fp32, unless the run is tuned.
        tuned: Channels-last, mixed precision and a fused optimizer. Built-in tasks ask for it.
        folder: Where the run is kept. Left out: a new folder under `runs/`.
        resume: `True` carries on with the run in `folder`; a path carries on from a copy of that one.
        on_fault: "pause", or "skip", which skips the samples to blame and goes on.
        most_skipped: How many samples "skip" may leave out. Left out: 5% or 10, but no more than half.
        preflight: Whether to try, before step 0, what would otherwise fail late.
        processes: 1 trains in a child process, whose crash spares this one. More share each batch.
        hang_seconds: For how long a rank or a worker may make no progress.
        budget_minutes: It pauses and saves before that much time has passed from now.
        compile: Trains through `torch.compile`. Evaluation and the inspectors use the model as it is.
        tensorboard: Where to mirror the scalars. `True` is `tensorboard` in the run's folder.
        layers_every: The steps between records of `run.layers()`. "auto" spends under 1% of the time on them,
            and 0 or `None` records none.
        findings: Whether cheap checks look for `run.findings` during training.
        hooks: Objects that are told of its steps, scores and faults, such as `bs.loggers.MLflow()`.
    """

    def __init__(
        self,
        task: Task,
        *,
        epochs: int | None = None,
        steps: int | None = None,
        batch_size: int,
        lr: float | None = None,
        optimizer: MakeOptimizer | None = None,
        schedule: Schedule | None = None,
        seed: int = 0,
        workers: int | str = "auto",
        device: str | torch.device = "auto",
        precision: str = "auto",
        tuned: bool | None = None,
        updates: Updates | None = None,
        evaluation: Evaluation | None = None,
        checkpoints: Checkpoints | None = None,
        folder: PathLike | None = None,
        resume: bool | PathLike = False,
        on_fault: str = "pause",
        most_skipped: int | None = None,
        preflight: bool = True,
        processes: int = 0,
        hang_seconds: float = 600,
        budget_minutes: float | None = None,
        compile: bool | None = None,
        tensorboard: bool | PathLike = False,
        layers_every: Interval = "auto",
        findings: bool = True,
        hooks: Iterable[Any] = (),
    ) -> None:
        checks.check_task(task)
        check_installed(tensorboard)
        hooks = checked_hooks(hooks)
        choice = FolderChoice(folder, resume)
        choice.build_as_saved(task)
        minutes, lr, own = checks.checked_minutes(budget_minutes), checked_lr(lr), task.recipe()
        recipe = Recipe(
            optimizer=own.optimizer if optimizer is None else optimizer,
            schedule=own.schedule if schedule is None else schedule,
            updates=options_or_default(updates, Updates, "updates").over(own.updates),
            tuned=own.tuned if tuned is None else tuned,
            compile=own.compile if compile is None else compile,
        )
        config = RunConfig(
            recipe=recipe,
            optimizer=optimizer,
            workers=workers,
            device=device,
            precision=precision,
            evaluation=options_or_default(evaluation, Evaluation, "evaluation"),
            checkpoints=options_or_default(checkpoints, Checkpoints, "checkpoints"),
            on_fault=on_fault,
            most_skipped=most_skipped,
            preflight=preflight,
            processes=processes,
            hang_seconds=hang_seconds,
            layers_every=layers_every,
            findings=findings,
        )
        if isinstance(recipe.schedule, Plateau) or config.evaluation.patience:
            checks.require_a_score(task, "Plateau" if isinstance(recipe.schedule, Plateau) else "`patience`")
        sampler = choice.sampler(task, positive(batch_size, "batch_size"), checks.checked_seed(seed))
        length = checks.total_steps(epochs, steps, sampler.steps_per_epoch)
        group = current_group(device, hang_seconds)
        if processes and group.size > 1:
            raise ValueError("Under torchrun the processes are there already, so leave `processes` out.")
        device = "cpu" if processes else group.device(device)
        hardware = Hardware.choose(device, precision, recipe.tuned, task.model)

        older = [run for run in list(_open_runs) if run.task.model is task.model or choice.is_at(run.folder)]
        for run in older:
            run.pause()
        train_step = TrainStep(task, recipe, hardware, sampler.seed, sampler.steps_per_epoch)
        settings, arguments = (
            fixed_settings(train_step, sampler, lr),
            ArgumentsEvent(length, recipe.updates.micro_batch),
        )
        build = partial(TrainingState, train_step, sampler, config, group, settings)
        self._training = state = choice.open(build, group, settings, arguments)
        super().__init__(state.session, tensorboard, hooks, group.rank == 0)
        self._driver = Supervisor(state) if processes else Driver(state)
        self._budget = Budget(state.session, state.checkpointer)
        self._budget.set(minutes)
        self._session.add_observer(self._budget)
        for run in older:
            run._close("A newer Run has taken over this one's model or folder. Use that one.")
        _open_runs.add(self)
        if not self.step:
            trained_models.warn_if_trained(task.model)
        if not processes:
            warn_of_idle_gpu(hardware)

    # Driving

    def train(self, steps: int | None = None, wait: bool = True) -> None:
        """Carries on from wherever the run is, for `steps` more or to its end.

        Raises `TrainingError` if it waits and a fault stops it. An interrupt pauses the run at the
        end of the step, and is then raised.
        """
        if steps is not None:
            positive(steps, "steps")
        driver, session = self._driver, self._session
        if self.state == "finished" and not driver.closed_reason:
            self._say_finished()
            return
        starting = self.state != "running"
        goal = self.step + (steps or math.inf) if starting else session.pause_at
        with self._view.training(wait, goal), pause_on_interrupt(self._pause_and_say):
            if starting:
                driver.train(steps, wait, self._take_in_edits)
            else:
                session.pause_requested = False
            if wait:
                self._wait()

    def pause(self) -> None:
        """Stops at the end of the step, and saves a checkpoint."""
        self._driver.pause()

    def wait(self) -> None:
        """Waits until training stops. Raises `TrainingError` if a fault stopped it."""
        with self._view.waiting(), pause_on_interrupt(self._pause_and_say):
            self._wait()

    def close(self) -> None:
        """Stops for good and frees the device. The history and the saved weights can still be read."""
        self.pause()
        if not self._driver.closed_reason:
            self._close("This run is closed. Make a new Run with its folder and resume=True to carry on.")
            self._training.train_step.leave_the_device()

    def set(
        self,
        *,
        lr: float | None = None,
        epochs: int | None = None,
        steps: int | None = None,
        micro_batch: int | None = None,
        least_batch: int | None = None,
        precision: str | None = None,
        budget_minutes: float | None = None,
        workers: int | str | None = None,
    ) -> None:
        """Changes the run from its next step on.

        Args:
            lr: Becomes the current learning rate, and scales the rest of the schedule and every group alike.
            epochs, steps: The run's new length in all. The schedule stretches to fit.
            micro_batch: The most samples in one forward pass.
            least_batch: The fewest. A shorter batch borrows the samples that follow it.
            precision, budget_minutes, workers: As for `Run`.
        """
        state, session, lr = self._training, self._session, checked_lr(lr)
        self._budget.set(checks.checked_minutes(budget_minutes))
        given = {"micro_batch": micro_batch, "least_batch": least_batch}
        sizes = {name: positive(size, name) for name, size in given.items() if size is not None}
        with self._driver.changing():
            step = state.next_step
            if workers is not None:
                state.config = replace(state.config, workers=workers)
            if precision is not None or workers is not None:
                state.refit(self.task, precision)
            if epochs is not None or steps is not None:
                if (length := checks.total_steps(epochs, steps, state.sampler.steps_per_epoch)) < step:
                    raise ValueError(f"That makes {length:,} steps in all, but {step:,} are done already.")
                session.override(step, "steps", length)
            if lr is not None:
                session.override(step, "lr", state.schedule.override_for(lr, step, state.scores.plateaus))
            for name, size in sizes.items():
                session.override(step, name, size)
            if sizes or epochs or steps:
                state.loader.drop_prefetched()

    def branch(self, step: int | None = None, **changes: Any) -> "Run":
        """Returns a new run that starts from a past step, or from this one. This run stays as it is.

        The branch has a copy of the model, and the same batches ahead of it. A step without a checkpoint is
        reached by replay, and a warning says if that doesn't repeat the recorded losses.

        Args:
            changes: Any arguments of `Run` but `batch_size` and `seed`, such as `lr`, `epochs` or `folder`.
        """
        with all_model_locks(), self._driver.holding():
            self._driver.raise_if_closed()
            point = BranchPoint(self._training, self.step if step is None else step, changes)
            return Run(**point.arguments(), resume=point)  # type: ignore[arg-type]

    # After a fault

    def skip(self, samples: Iterable[SampleRef | int] | None = None) -> None:
        """Skips the fault's samples, or those given. The next `train()` carries on without them."""
        chosen = samples_to_skip(samples, self.fault, self.task.train)
        with self._driver.changing():
            self._training.skip(chosen)
            self._session.error = None

    def rewind(self, step: int | None = None, *, lr: float | None = None) -> None:
        """Goes back to a checkpoint, and drops the steps, checkpoints and learning rates that came after it.

        Args:
            step: Left out: the last good one after a divergence, and otherwise the newest before this step.
            lr: From there on, the learning rate that the schedule scales, as `Run` takes it.
        """
        state, lr = self._training, checked_lr(lr)
        self.pause()
        fault = self.fault or next((each for each in self.faults[-1:] if each.step == self.step), None)
        if step is None and (step := fault.checkpoint if fault else None) is None:
            step = max((each for each in state.checkpoints.steps() if each < self.step), default=0)
        with self._driver.changing():
            state.refit(self.task)
            state.rewind(step)
            if lr is not None:
                self._session.override(step, "lr", [lr, 1.0])
            self._session.error = None

    def _decide(self, decisions: Iterable[DecisionEvent]) -> None:
        with self._driver.changing():
            for decision in decisions:
                self._journal.add(replace(decision, step=self._training.next_step))
            self._training.loader.drop_prefetched()

    def debug(self, debugger: Any = None) -> None:
        """Replays the fault, and opens `pdb` where it raises, or else at the start of the loss."""
        if self.state != "faulted" or (incident := self._driver.recovery.incident) is None:
            raise ValueError("The run has no fault to debug. run.reader(step).debug() steps into any stage.")
        debug_incident(self._replay(), incident, debugger or views().debugger())

    @property
    def task(self) -> Task:
        """The task. It can be replaced: weights and optimizer state carry over by name."""
        return self._training.task

    @task.setter
    def task(self, task: Task) -> None:
        checks.check_task(task)
        with self._driver.changing():
            self._training.refit(task)

    # Reading

    @property
    def progress(self) -> Progress:
        state, progress, phase = self._training, super().progress, self._session.phase
        lr = progress.lr
        if not state.is_over(step := state.next_step):
            with try_user_code():  # a schedule that raises is the step's fault to report
                lr = state.learning_rate(step)
        doing = {
            Phase.STARTING: "starting the processes",
            Phase.CHECKING: "running the checks before training",
            Phase.DIAGNOSING: f"looking for the cause of a fault: replay {self._driver.recovery.replays:,}",
        }
        memory = None if state.config.processes else state.hardware.memory()
        progress = replace(progress, lr=lr, doing=doing.get(phase, ""), memory=memory)
        return progress.with_advice(state.loader.adjustable_workers, "Call run.set(workers={workers}).")

    def evaluate(self, data: Any = None, *, which: str = "last") -> dict[str, Any]:
        """Scores the weights that `weights(which)` gives, on `data` or else on the task's `val`."""
        check_which(which)
        with self._driver.holding():
            self._driver.raise_if_closed()
            if self.state != "running":
                self._training.refit(self.task)
            dataset = self.task.val if data is None else map_style(self.task._dataset_for(data), "data")
            if dataset is None and self.task.evaluate is None:
                raise ValueError("There is nothing to evaluate on: give `data`, or give the task a `val`.")
            return validation.evaluate(
                self._training, dataset, self.weights(which) if which == "best" else None
            )

    def weights(self, which: str = "best") -> dict[str, Any]:
        check_which(which)
        with self._driver.holding():
            state = self._training
            best = state.scores.best_step if which == "best" else None
            saved = None if best is None else state.checkpoints.load(best)
            if (
                saved is None and self._driver.closed_reason and self.step
            ):  # the model may be another run's now
                saved = state.checkpoints.newest()
            return cpu_copy(weights_in(saved or state.train_step.state_dict(self.step)))

    @property
    def _may_have_ranks(self) -> bool:
        return self._training.ranks > 1

    @property
    def _closed_reason(self) -> str:
        return self._driver.closed_reason or ""

    @property
    def _capabilities(self) -> Capabilities | None:
        if self._driver.closed_reason:
            return None
        return Capabilities(
            self.dismiss,
            self._session.request_pause,
            partial(self.train, wait=False),
            self.wait,
            self.skip,
            lambda lr: self.set(lr=lr),
            self.debug,
        )

    def _replay(self) -> Replay:
        if self._driver.closed_reason:
            return replay_from_folder(self.task, self._folder, lambda: self._journal)
        if self.state != "running":
            refresh(self.task.train, self.task.val)
        return self._driver.replay()

    def _weights_at(self, step: int) -> tuple[Weights, str]:
        if self._driver.closed_reason:
            return super()._weights_at(step)
        with all_model_locks(), self._driver.holding():
            past = past_state(self._training, step)
            return cpu_copy(past.checkpoint["model"]), past.mismatch

    def _training_record(self) -> TrainingRecord:
        return super()._training_record() if self._driver.closed_reason else self._training.training_record()

    def _take_in_edits(self) -> None:
        self._training.refit(self.task)
        if self.state != "faulted" or self._training.config.processes:  # or the retry's fault says it
            for advice in stale_code(self.task):
                say(str(advice))

    def _wait(self) -> None:
        # An interrupt raised at any line here could leave a lock held, and the kernel waiting for it.
        interrupts: list[bool] = []
        with defer_interrupts(lambda: interrupts.append(True), can_abandon=lambda: True):
            while not interrupts and (not self._driver.wait(_POLL_SECONDS) or self._view.blocks_cell):
                if self.state != "running":
                    time.sleep(_POLL_SECONDS)
                self._view.on_poll()
        if self._session.error is not None:
            raise self._session.error
        if self._driver.was_terminated:
            raise SystemExit(128 + signal.SIGTERM)
        if self._budget.is_spent and self.state == "paused" and self._is_rank0:
            say(self._budget.advice())

    def _pause_and_say(self) -> str:
        self.pause()
        if self.state != "paused":
            return f"The run is {self.state}, at step {self.step:,}."
        return f"Paused at step {self.step:,}, and saved. run.train() carries on."

    def _say_finished(self) -> None:
        if self._journal.state != "finished":  # its process was killed just after the last checkpoint
            with self._driver.changing():
                pass
        progress = self.progress
        how = "stopped early" if self.step < progress.steps else "finished"
        with self._view.training(False, math.inf):
            say(
                f"This run {how} at step {self.step:,}. To go on, make it longer first: "
                f"run.set(epochs={progress.epochs + max(progress.epochs // 2, 1)})."
            )

    def _close(self, reason: str) -> None:
        self._driver.closed_reason = self._driver.closed_reason or reason
        _open_runs.discard(self)
        self._training.train_step.release()
        free_activations(self._session.error and self._session.error.__cause__)
        self._session.announce_change()
