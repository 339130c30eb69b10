"""`WatchedLoop`: drives a session from the events of a loop that the user or a framework runs."""

import math
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from ..data.sampler import BatchSpec, StepSampler
from ..diagnosis.incident import NonFiniteError
from ..diagnosis.learning.record import TrainingRecord, are_rivals
from ..diagnosis.records import Diagnosis
from ..optim.forward_state import ForwardState
from ..optim.loss_accumulator import LOSS
from ..replay.replay import Replay
from ..replay.standalone import loader_reader
from ..replay.step_source import RecordedSteps
from ..session.description import describe
from ..session.observer import Observer
from ..session.progress import EPOCH, EPOCH_LENGTH, TOTAL_STEPS
from ..session.session import Session
from ..session.view import View
from ..store.events import FaultEvent
from ..store.folder import PathLike, RunFolder
from ..task.cpu_backup import CpuBackup
from ..task.device import Hardware
from ..task.layers import is_sharded, mode_switches
from ..task.predictions import read_predictions
from ..utils.errors import is_device_error
from ..utils.fault import TrainingError
from ..utils.heartbeat import Phase
from ..utils.messages import warn
from ..utils.model_lock import HoldsARun, all_model_locks
from ..utils.snapshot import snapshot
from ..utils.torch_private import observe_backward
from .backward_losses import read_backward
from .batch_cache import CachedSteps
from .batch_source import BatchSource
from .capture.captured_loss import CapturedLoss, Loss
from .diagnose import diagnose_failed_gpu, diagnose_loop
from .ended_steps import EndedSteps
from .loop_observer import LoopObserver
from .open_steps import OpenSteps
from .optimizer_hooks import optimizer_hooks
from .step import WatchedStep, as_number
from .update_guard import UpdateGuard

_MOST_BACKWARD_PASSES = 8  # of one step, whose samples' losses are read


class WatchedLoop(HoldsARun, Observer):
    """Is told where the loop's epochs and steps begin and end, and records them. Each batch is a step."""

    def __init__(
        self,
        model: nn.Module,
        loader: Iterable[Any],
        folder: PathLike | None,
        epochs: int | None,
        loss: Loss | None,
    ) -> None:
        Hardware.of(model).check_architecture()
        self.model, self._epochs = model, epochs
        self.tokenizer: Any = None
        self.show: Callable[[Any], Any] | None = None
        self.rank = int(os.environ.get("RANK", os.environ.get("LOCAL_RANK", 0)))
        self.batches = BatchSource(loader, lambda: self._next_number)
        self.loss, self._buffers = CapturedLoss(model, loss), ForwardState(model, None, watched_passes=0)
        self.session = self._new_session(folder)
        self._observer = LoopObserver(model, lambda: self.batches.length, lambda: not self._steps)
        self.session.add_observer(self)
        self.session.add_observer(self._observer)
        self.is_open = self._has_finished = self._is_exhausted = False
        self._steps, self.ended = OpenSteps(model, self.loss), EndedSteps(self._record)
        self._guard = UpdateGuard()
        self._backup: CpuBackup | None = None
        self._last_step: WatchedStep | None = None
        self._modes: tuple[bool, ...] = ()
        self._epoch, self._waiting_since, self._last_ended = -1, 0.0, 0.0
        self._until_closed = ExitStack()

    @property
    def step(self) -> int:
        """The number of steps done. Until the first loss tells otherwise, each fetch ends one."""
        fetched = max(len(self._steps) - 1, 0) if self._steps.ahead is None else 0
        return self.session.step + len(self.ended) + fetched

    @property
    def _next_number(self) -> int:
        return self.session.step + len(self.ended) + len(self._steps)

    def open(self, view: View) -> None:
        """Starts the session, and hooks into the loader and the optimizers."""
        session = self.session
        if session.state != "ready":
            raise RuntimeError("This block has been run. Call bs.watch again for another.")
        with ExitStack() as stack:
            stack.enter_context(session.model_lock.take())
            if self.batches.proxy:
                stack.enter_context(self.batches.proxy.attached())
            stack.enter_context(optimizer_hooks(self.model, self._before_update, self._after_update))
            stack.callback(self._guard.release_all)
            stack.enter_context(self._observer.attached())
            stack.enter_context(observe_backward(self._before_backward))
            self.ended.thread = threading.get_ident()
            session.start()
            dataset = self.batches.proxy.reader.dataset if self.batches.proxy else None
            self._journal.add(describe(self.model, dataset, {}))
            stack.enter_context(view.training(True, math.inf))
            self._until_closed, self.is_open = stack.pop_all(), True

    def close(self, error: BaseException | None) -> None:
        """Stops the session. If the loop or its last step has failed, it raises a `TrainingError`."""
        session = self.session
        with self._until_closed:
            try:
                session.resume()
                error = self._end_last_steps(error)
                if isinstance(error, Exception):
                    session.error = self._diagnose(error)
            finally:
                self.loss.end()
                self._steps.clear()
                self.ended.clear()
                self.is_open, self._has_finished = False, error is None
                session.stop()
        if session.error:
            raise session.error from error
        if self._epoch < 0 and not error and self.batches.proxy and self.batches.proxy.epochs_started:
            warn("No step was watched. Loop over run.batches(), not over the loader itself.")

    def check_open(self) -> None:
        if not self.is_open:
            raise RuntimeError("run.batches() works only inside `with bs.watch(model, loader) as run:`.")

    def change_loader(self, loader: Any) -> None:
        if proxy := self.batches.change(loader, is_first_step=not self.session.step + len(self.ended)):
            self._until_closed.enter_context(proxy.attached())

    def begin_epoch(self, steps_left: int | None = None) -> None:
        """Records an epoch's start. `steps_left` is to the end of the whole loop, if the caller knows it."""
        self._end_steps(self._steps.trained())
        self._is_exhausted = False
        self._epoch, length, step = self._epoch + 1, self.batches.length, self._next_number
        if steps_left is None and length and self._epochs:
            steps_left = length * max(self._epochs - self._epoch, 1)
        total = 0 if steps_left is None else step + steps_left
        self._journal.record(step, {EPOCH: self._epoch, EPOCH_LENGTH: length or 0, TOTAL_STEPS: total}, {})
        self._waiting_since = time.perf_counter()

    def fetch(self, batches: Iterator[Any]) -> tuple[Any, WatchedStep]:
        """Ends the steps that have trained, and begins one with the loader's next batch."""
        self._end_steps(self._steps.done_before_fetch())
        try:
            batch = next(batches)
        except StopIteration:
            self._is_exhausted = True
            raise
        return batch, self._add_step(batch)

    def begin_step(self, batch: Any) -> None:
        """Begins a step for a framework, which says itself what batch it trains on."""
        if self._steps:
            self.end_step()
        self._add_step(batch)

    def end_step(self) -> None:
        self._end_steps(len(self._steps))

    def log(self, numbers: Mapping[str, Any]) -> None:
        """Adds numbers to the current step or, between epochs, records them as scores."""
        self.loss.mark_loss(numbers.get("loss"))
        self._end(self._steps.done_before_log(numbers, self._is_exhausted, self._last_step))
        if not self._steps:
            self._record_ended(wait=True)
            # A loss that is logged between epochs is not the steps' own.
            scores = {
                "epoch_loss" if name == "loss" else name: as_number(name, numbers[name]) for name in numbers
            }
            with self.session.writing():
                self.session.record_evaluation(scores)
            return
        step = self._steps[0]
        for name, value in numbers.items():
            step.log(name, value)
        if "loss" in numbers:
            self._record_modes(step)

    def on_relocate(self, lost: Path) -> None:
        warn(
            f"The run's folder {lost} has been deleted or moved, or another run has taken it. "
            f"The loop goes on, and its history is now kept in {self.session.folder.path}."
        )

    def replay(self) -> Replay:
        batches, session = self.batches, self.session
        dataset, collate = batches.dataset_and_collate()
        sampler = StepSampler(len(dataset), batches.batch_size or 1, batches.seed)
        oldest = next(chain(self.ended, self._steps), None)
        current = (oldest.spec or BatchSpec(session.step, 0, [[]])) if oldest else None
        if batches.is_cached:
            source: RecordedSteps = CachedSteps(sampler, lambda: session.journal, current, batches.cache)
        else:
            source = RecordedSteps(sampler, lambda: session.journal, current, batches.first_proxied)
        task = self.loss.task(dataset, collate, are_rivals(self._observer.optimizers))
        task.tokenizer, task.show = self.tokenizer, self.show
        return Replay(
            task,
            source,
            Hardware.of(self.model),
            hold_model=self._hold_model,
            enter_training=self.loss.enter_training,
            make_reader=loader_reader,
            caveat=self.loss.mismatch,
        )

    def training_record(self) -> TrainingRecord:
        observer, modes = self._observer, [*self._journal.overrides.changes("modes").items()]
        return TrainingRecord(
            self.model,
            **self.session.course(),
            optimizers=list(observer.optimizers),
            initial_weights=lambda: observer.initial_weights,
            loop=observer.record(self.batches, modes),
            caveat=self.loss.caveat and "the loop's loss uses tensors that a replay can't work out",
        )

    @contextmanager
    def _hold_model(self) -> Iterator[None]:
        with all_model_locks(), self._observer.looking_away():
            yield

    def _new_session(self, path: PathLike | None) -> Session:
        if path is not None and self.rank:  # each rank has a loop of its own, and so a folder of its own
            path = Path(path, f"rank-{self.rank}")
        folder = RunFolder.new() if path is None else RunFolder(Path(path))
        folder.check_usable(resume=False, advice="Give another folder, or none.")
        self._journal = folder.blank_journal()
        self._settings = settings = {
            "watched": True,
            "model": type(self.model).__name__,
            **self.batches.settings,
        }
        with folder.locked():
            folder.create(settings, self._journal)
        return Session(
            folder,
            self._journal,
            settings,
            lambda: self._has_finished,
            lambda: Hardware.of(self.model).devices_text,
        )

    def _add_step(self, batch: Any) -> WatchedStep:
        steps, number = self._steps, self._next_number
        if not number:
            self._look_at_the_model()
        steps.append(step := self.batches.step(number, batch, self._waiting_since))
        self._settings["batch_size"] = self.batches.batch_size  # which some loaders tell only by a batch
        self._observer.step_begun(number)
        self.session.begin_step(steps[0].number, Phase.COMPUTING)  # a loop that prefetches trains on that
        if not steps.ahead:
            self._copy_buffers()
        if self.loss.wants_check(number):
            step.batch_to_check = snapshot(batch)  # the loop may change it in place
        self.loss.begin([each.batch for each in steps], steps[0].number)
        return step

    def _look_at_the_model(self) -> None:
        """Is called at the first step, by when a framework has placed the model, or has sharded it."""
        self.loss.is_sharded = self._guard.is_sharded = is_sharded(self.model)
        if Hardware.of(self.model).device.type == "cuda":
            self._backup = CpuBackup(self.model, self.loss.loss)

    def _copy_buffers(self) -> None:
        """Copies the buffers, but keeps those from before a step that a GPU has found not to be finite."""
        if (poison := self._guard.poison) is not None and self._buffers.holds_any:
            self._buffers.take(unless=poison.isnan())
        else:
            self._buffers.take()

    def _end_steps(self, count: int) -> None:
        """Ends that many steps, and then polls or pauses if that is due."""
        session, ended = self.session, self.ended
        self._end(count)
        if session.poll_is_due:
            ended.is_busy = True
            try:
                session.poll()
            finally:
                ended.is_busy = False
        if session.pause_requested or session.step + len(ended) >= session.pause_at:
            self._record_ended(wait=True)
            session.wait_while_paused()
        self._waiting_since = time.perf_counter()

    def _end(self, count: int) -> None:
        for _ in range(count):
            self._record_modes(self._steps[0])
            self._last_step = step = self._steps.popleft()
            self.ended.append(step)
            if step.has_device_values:
                if isinstance(loss := step.numbers.get(LOSS), Tensor):
                    self._guard.note(loss)
                if not self._steps:
                    self.session.enter(Phase.RESTING)  # a pass from here on is not the step's
            step.end(self._last_ended, self._guard.poison)
            self._observer.step_ended(step.number, step.numbers)
            # The next step's capture depends on this one's loss.
            self._record_ended(wait=self.loss.is_recording)
            self._last_ended = time.perf_counter()

    def _record_ended(self, wait: bool) -> None:
        if not self.ended.record(wait):
            self._reopen_ended()
            raise NonFiniteError({"loss": self._steps[0].loss})

    def _reopen_ended(self) -> None:
        self._steps.extendleft(reversed(self.ended))
        self.ended.clear()

    def _record(self, step: WatchedStep) -> None:
        self.session.record_step(step.record())
        self.loss.step_ended(step.number, step.numbers.get(LOSS), step.expected_losses)

    def _record_modes(self, step: WatchedStep) -> None:
        """Notes the layers' train and eval modes, at the first sign that the step's forward pass is over."""
        if not step.has_modes:
            step.has_modes = True
            if (modes := self.loss.modes()) != self._modes:
                self._modes = modes
                self.session.override(step.number, "modes", mode_switches(self.model, modes))

    def _before_backward(self, roots: Sequence[Any]) -> None:
        # Reentrant checkpointing makes a backward pass of its own, from a layer's output.
        if self._steps and self._observer.is_the_loops_call and getattr(roots[0], "ndim", None) == 0:
            step = self._steps.in_training(self._is_exhausted)
            if len(step.backward_passes) < _MOST_BACKWARD_PASSES:
                step.backward_passes.append(read_backward(roots[0], step.count))
                step.predictions.append(read_predictions(roots[0], step.count))
                step.has_device_values |= not roots[0].is_cpu

    def _before_update(self, optimizer: Optimizer) -> None:
        self._end(self._steps.done_before_loss())
        step = self._steps[0] if self._steps else None
        if (norm := self._guard.check(optimizer, may_run_ahead=step is not None)) is None:
            self._record_ended(wait=True)  # it may be an earlier step that has failed
            raise NonFiniteError({"loss": step.loss if step else 0.0})
        if isinstance(norm, float):  # the host has waited for the device, so these cost nothing now
            for earlier in self.ended:
                earlier.wait()
        if step is None:
            return
        self._record_modes(step)
        if step.batch_to_check is not None and self.loss.wants_check(step.number):
            with self._observer.looking_away():
                step.expected_losses, step.batch_to_check = self.loss.expected(step.batch_to_check), None
        step.log_update(optimizer.param_groups[0].get("lr") or 0, norm, self.loss.is_sharded)
        self.session.begin_update(optimizer)
        if self._steps.ahead:  # the next forward pass may come before the next fetch
            self._copy_buffers()

    def _after_update(self, optimizer: Optimizer) -> None:
        self._guard.release(optimizer)
        if self._steps:
            self.session.end_update(optimizer)

    def _end_last_steps(self, error: BaseException | None) -> BaseException | None:
        """Records what is left, and returns the loop's first failure, which a GPU may tell of only now."""
        try:
            self._end(0 if error else self._steps.trained())
            self._record_ended(wait=True)
        except NonFiniteError as earlier:
            return earlier if error is None or isinstance(error, Exception) else error
        except RuntimeError as failure:
            if not is_device_error(failure):
                raise
            return error or failure
        return error

    def _diagnose(self, error: Exception) -> TrainingError:
        self._reopen_ended()
        has_failed_gpu = self._backup is not None and Hardware.of(self.model).has_device_error()
        step, diagnosis = (self._diagnose_gpu if has_failed_gpu and self._steps else self._diagnose_step)(
            error
        )
        diagnosis.rank = self.rank or None
        fault = diagnosis.to_fault(offered=())  # the loop can't go on, so there is no action to offer
        if step is not None:
            self._journal.record_step(step.number, {}, {}, step.details())
        self._journal.add(FaultEvent(fault))
        return TrainingError(fault)

    def _diagnose_step(self, error: Exception) -> tuple[WatchedStep | None, Diagnosis]:
        steps = self._steps
        if isinstance(error, NonFiniteError):
            if steps:
                self._buffers.restore()
        elif steps.ahead and steps and steps[0].numbers and math.isfinite(steps[0].loss):
            self._end(1)  # it has trained, so the error is the next step's
            self._record_ended(wait=True)
        number = self.session.step
        if failed := self.batches.failed_step(number, error):
            steps.appendleft(failed)
        step = steps[0] if steps else None
        if step is not None:
            self._record_modes(step)
        self.loss.end(has_failed=True)
        return step, diagnose_loop(error, number, step, self.replay, self.loss, self._journal.history)

    def _diagnose_gpu(self, error: Exception) -> tuple[WatchedStep, Diagnosis]:
        """Diagnoses a device-side assert. The steps before the one at fault stay, without their numbers."""
        assert self._backup is not None
        suspects, weights = list(self._steps), self._observer.initial_weights or {}
        for step in suspects:
            step.drop_values()
        while len(self._steps) > 1:
            self.session.record_step(self._steps.popleft().record())
        self.loss.end(has_failed=True)
        history = self._journal.history
        diagnosis = diagnose_failed_gpu(error, suspects, self.replay(), history, self._backup, weights)
        step = next((each for each in suspects if each.number == diagnosis.step), suspects[-1])
        self.session.rewind(step.number)
        return step, diagnosis
