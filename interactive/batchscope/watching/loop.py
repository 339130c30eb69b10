"""`WatchedLoop`: drives a session from the events of a loop that the user or a framework runs."""

import math
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from ..data.sampler import BatchSpec, StepSampler
from ..diagnosis.incident import NonFiniteError
from ..diagnosis.learning.record import TrainingRecord, are_rivals
from ..diagnosis.records import Diagnosis
from ..diagnosis.wording import Evidence
from ..optim.forward_state import ForwardState
from ..optim.loss_accumulator import GRAD_NORM, LOSS, LR
from ..replay.replay import Replay
from ..replay.standalone import loader_reader
from ..replay.step_source import RecordedSteps
from ..session.description import describe
from ..session.observer import Observer
from ..session.progress import EPOCH, EPOCH_LENGTH, TOTAL_STEPS
from ..session.session import Session
from ..session.view import View
from ..store.checkpoints import State
from ..store.events import FaultEvent
from ..task.cpu_backup import CpuBackup
from ..task.device import Hardware
from ..task.layers import is_sharded, mode_switches
from ..task.options import Checkpoints
from ..utils.errors import is_device_error
from ..utils.fault import TrainingError
from ..utils.heartbeat import Phase
from ..utils.messages import counted, error_text, warn
from ..utils.model_lock import HoldsARun, all_model_locks
from ..utils.snapshot import snapshot
from ..utils.torch_private import is_in_backward, observe_backward, without_modes
from .batch_cache import CachedSteps
from .batch_source import BatchSource, seed_for
from .capture.captured_loss import CapturedLoss
from .ended_steps import EndedSteps
from .learning_rate import LearningRateScale
from .loop_checkpoints import LoopCheckpoints
from .loop_observer import LoopObserver
from .open_steps import OpenSteps
from .optimizer_hooks import optimizer_hooks
from .optimizer_losses import OptimizerLosses
from .options import WatchOptions
from .recovery import LoopRecovery
from .step import WatchedStep, as_number
from .update_guard import UpdateGuard

_MOST_BACKWARD_PASSES = 8  # of one step, whose samples' losses are read
_MOST_ACCUMULATED = 256  # steps


class WatchedLoop(HoldsARun, Observer):
    """Is told where the loop's epochs and steps begin and end, and records them. Each batch is a step."""

    def __init__(self, model: nn.Module, loader: Any, options: WatchOptions) -> None:
        Hardware.of(model).check_architecture()
        self.model, self.options, self.epochs = model, options, options.epochs
        self.loss = CapturedLoss(model, options.loss)
        self._buffers = ForwardState(model, None, watched_passes=0)
        self._steps, self.ended = OpenSteps(model, self.loss), EndedSteps(self._record)
        self._counted_back = 0  # steps, while a resumed loop reads an earlier batch again
        self.session, self.batches, saved = self._open_folder(loader)
        self._journal = self.session.journal
        self._observer = LoopObserver(model, lambda: self.batches.length, lambda: not self._steps)
        self.session.add_observer(self)
        self.session.add_observer(self._observer)
        self.checkpoints = self._new_checkpoints(saved) if options.saves else None
        self._recovery = LoopRecovery(
            self.session,
            self.batches,
            self._steps,
            self.loss,
            self._buffers,
            self.replay,
            self.next_number,
            skips=options.on_fault == "skip",
            most_skipped=options.most_skipped,
        )
        self.lr = LearningRateScale(self.session)
        self._optimizers, self._guard = OptimizerLosses(model), UpdateGuard()
        self.is_open = self._has_opened = self._has_begun = self._has_finished = self._is_exhausted = False
        self._is_accumulating = self._has_bad_gradient = False  # since the last update
        self._backup: CpuBackup | None = None
        self._last_step: WatchedStep | None = None
        self._modes: tuple[bool, ...] = ()
        self.next_epoch: int = saved["loop"]["epoch"] if saved else 0
        self._resumed_at: int = saved["loop"]["data"]["taken"] if saved else 0  # within that epoch
        self._epoch, self.is_epoch_over, self._waiting_since, self._last_ended = -1, False, 0.0, 0.0
        self._is_in_a_resumed_epoch = False
        self.counts_its_epochs = any(isinstance(each, int) for each in (options.checkpoint or {}).values())
        # A script that is run again can still skip the samples that have stopped it.
        last = self._journal.latest(FaultEvent)
        is_ahead = last and last.fault.severity == "error" and (last.fault.step or 0) >= self.session.step
        self.earlier_fault = last.fault if last and is_ahead else None
        self._until_closed = ExitStack()

    def _open_folder(self, loader: Any) -> tuple[Session, BatchSource, State | None]:
        options, model = self.options, self.model
        folder, journal, saved = options.open_folder()
        seed = folder.settings()["settings"]["seed"] if saved else seed_for(loader)
        batches = BatchSource(
            loader, model, seed, journal, self._steps, self.next_number, options.batch_first
        )
        self._settings = settings = {"watched": True, "model": type(model).__name__, **batches.settings}
        if saved:
            options.check_resume(folder, saved, settings, model)
        else:
            with folder.locked():
                folder.create(settings, journal.flush)
        session = Session(
            folder, journal, settings, lambda: self._has_finished, lambda: Hardware.of(model).devices_text
        )
        return session, batches, saved

    def _new_checkpoints(self, saved: State | None) -> LoopCheckpoints:
        options = self.options
        checkpoints = LoopCheckpoints(
            *(self.session, self.model, self.batches, self._steps),
            values={} if options.checkpoint is None else options.checkpoint,
            options=options.checkpoints or Checkpoints(),
            is_the_loops_call=lambda: self._observer.is_the_loops_call,
            record_all=lambda: self._record_ended(wait=True),
        )
        if saved:
            checkpoints.resume_from(saved)
        return checkpoints

    @property
    def step(self) -> int:
        """The number of steps done. Until the first loss tells otherwise, each fetch ends one."""
        fetched = max(len(self._steps) - 1, 0) if self._steps.ahead is None else 0
        return self.session.step + len(self.ended) + fetched

    @property
    def step_in_training(self) -> int:
        """The step whose update is the next."""
        return self.session.step + len(self.ended)

    def next_number(self) -> int:
        """Returns the step whose batch is the next to be fetched."""
        return self.session.step + len(self.ended) + len(self._steps) - self._counted_back

    @property
    def has_no_optimizer(self) -> bool:
        """Whether it has trained for a while without any torch optimizer's step."""
        return not self._observer.optimizers and self._last_step is not None and self.step > _MOST_ACCUMULATED

    def open(self, view: View) -> None:
        """Starts the session, and hooks into the loader and the optimizers."""
        session = self.session
        if self._has_opened:
            raise RuntimeError("This block has been run. Call bs.watch again for another.")
        self._has_opened = True
        with ExitStack() as stack:
            stack.enter_context(session.model_lock.take())
            if self.batches.proxy:
                stack.enter_context(self.batches.proxy.attached())
            stack.enter_context(optimizer_hooks(self.model, self._before_update, self._after_update))
            stack.callback(self._guard.release_all)
            stack.callback(self.batches.stop_looking_at_layout)
            stack.enter_context(self._observer.attached())
            stack.enter_context(observe_backward(self._before_backward))
            self.ended.thread = threading.get_ident()
            if self.checkpoints:
                stack.enter_context(self.checkpoints.attached())
                self.checkpoints.load()
            session.start()
            dataset = self.batches.proxy.reader.dataset if self.batches.proxy else None
            if not session.step:
                self._journal.add(describe(self.model, dataset, {}))
            stack.enter_context(view.training(True, math.inf))
            self._until_closed, self.is_open = stack.pop_all(), True

    def close(self, error: BaseException | None) -> None:
        """Stops the session. If the loop or its last step has failed, it raises a `TrainingError`."""
        session = self.session
        with self._until_closed:
            try:
                session.resume()
                self.lr.undo()
                error = self._end_last_steps(error)
                has_failed_gpu = bool(error and self._backup) and Hardware.of(self.model).has_device_error()
                if self.checkpoints and not has_failed_gpu:
                    self._save_at_end(self.checkpoints, error)
                if isinstance(error, Exception):
                    session.error = self._diagnose(error, has_failed_gpu)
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

    def _save_at_end(self, checkpoints: LoopCheckpoints, error: BaseException | None) -> None:
        try:
            with without_modes():
                checkpoints.save_at_end(self._epoch, self.is_epoch_over or self._is_exhausted, bool(error))
        except (OSError, TypeError) as failure:
            if error is None:
                raise
            warn(f"The loop could not be saved after its error: {error_text(failure)}")

    def check_open(self) -> None:
        if not self.is_open:
            raise RuntimeError("run.batches() works only inside `with bs.watch(model, loader) as run:`.")

    def change_loader(self, loader: Any) -> None:
        if proxy := self.batches.change(loader, is_first_step=not self.session.step + len(self.ended)):
            self._until_closed.enter_context(proxy.attached())

    def begin_epoch(self, steps_left: int | None = None) -> None:
        """Records an epoch's start. `steps_left` is to the end of the whole loop, if the caller knows it."""
        self._end(self._steps.trained())
        self._rest()
        self._is_exhausted = self.is_epoch_over = False
        self._epoch, self.next_epoch = self.next_epoch, self.next_epoch + 1
        length, step, taken = self.batches.length, self.next_number(), self.first_batch
        if steps_left is None and length and self.epochs:
            steps_left = length * max(self.epochs - self._epoch, 1) - taken
        numbers = {EPOCH_LENGTH: length or 0, TOTAL_STEPS: 0 if steps_left is None else step + steps_left}
        self._journal.record(step, numbers if taken else {EPOCH: self._epoch, **numbers}, {})
        self._resumed_at, self._waiting_since = 0, time.perf_counter()

    @property
    def first_batch(self) -> int:
        """The number of the batch with which the next epoch begins, which is 0 unless it is resumed."""
        return 0 if isinstance(self.batches.loader, Iterator) else self._resumed_at

    @property
    def left_out(self) -> int:
        """The number of batches that a resume leaves out of the next epoch, or of a function's calls."""
        return self.step_in_training if self.batches.function and self._epoch < 0 else self.first_batch

    def open_epoch(self) -> Iterator[Any]:
        if self._epoch < 0 < self.next_epoch and not self.counts_its_epochs:
            warn(
                f"The loop is resumed after {counted(self.next_epoch, 'epoch')}, which a `range` would count "
                "again. Write `for epoch in run.epochs(count):`, or keep the count in `checkpoint`."
            )
        self._is_in_a_resumed_epoch = self.first_batch > 0
        self.begin_epoch()
        if self.checkpoints is None:
            return iter(self.batches.loader)
        return self.checkpoints.open_epoch(partial(setattr, self, "_counted_back"))

    def fetch(self, batches: Iterator[Any]) -> tuple[Any, WatchedStep]:
        """Ends the steps that have trained, and begins one with the loader's next batch."""
        self._end(self._steps.done_before_fetch())
        if checkpoints := self.checkpoints:
            checkpoints.before_fetch(self.step_in_training, self._epoch)
        self._rest()
        taken = self.batches.taken
        try:
            batch = self.batches.fetch(batches)
        except StopIteration:
            self._is_exhausted = True
            raise
        step = self._add_step(batch)
        if checkpoints:
            step.epoch, step.taken = self._epoch, taken
            checkpoints.data.check(step.number, batch)
        return batch, step

    def begin_step(self, batch: Any) -> None:
        """Begins a step for a framework, which says itself what batch it trains on."""
        if self._steps:
            self.end_step()
        self._add_step(batch)

    def end_step(self) -> None:
        self._end(len(self._steps))
        self._rest()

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

    def replay(self, current: BatchSpec | None = None) -> Replay:
        """Builds a replay. `current` is a batch that could not be read, and so has no step yet."""
        batches, session = self.batches, self.session
        dataset, collate = batches.dataset_and_collate()
        sampler = StepSampler(len(dataset), batches.batch_size or 1, batches.seed)
        oldest = next(chain(self.ended, self._steps), None)
        current = current or ((oldest.spec or BatchSpec(session.step, 0, [[]])) if oldest else None)
        if batches.is_cached:
            source: RecordedSteps = CachedSteps(sampler, lambda: session.journal, current, batches.cache)
        else:
            source = RecordedSteps(sampler, lambda: session.journal, current, batches.first_proxied)
        task = self.loss.task(dataset, collate, are_rivals(self._observer.optimizers))
        task.tokenizer, task.show = self.options.tokenizer, self.options.show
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

    def _add_step(self, batch: Any) -> WatchedStep:
        steps, number = self._steps, self.next_number()
        if not self._has_begun:
            self._look_at_the_model()
        steps.append(step := self.batches.step(number, batch, self._waiting_since))
        self._settings["batch_size"] = self.batches.batch_size  # which some loaders tell only by a batch
        self._observer.step_begun(number)
        self.session.begin_step(steps[0].number, Phase.COMPUTING)  # a loop that prefetches trains on that
        # A dropped update takes all of its batches' forward passes with it.
        if not (steps.ahead or (self._is_accumulating and self._recovery.skips)):
            self._copy_buffers()
        if self.loss.wants_check(number):
            step.batch_to_check = snapshot(batch)  # the loop may change it in place
        self.loss.begin([each.batch for each in steps], steps[0].number)
        return step

    def _look_at_the_model(self) -> None:
        """Is called at the first step, by when a framework has placed the model, or has sharded it."""
        self._has_begun = True
        self.loss.is_sharded = self._guard.is_sharded = is_sharded(self.model)
        if Hardware.of(self.model).device.type == "cuda":
            self._backup = CpuBackup(self.model, self.loss.loss)

    def _copy_buffers(self) -> None:
        """Copies the buffers, but keeps those from before a step that a GPU has found not to be finite."""
        if (poison := self._guard.poison) is not None and self._buffers.holds_any:
            self._buffers.take(unless=poison.isnan())
        else:
            self._buffers.take()

    def _rest(self) -> None:
        """Polls or pauses, if that is due."""
        session, ended = self.session, self.ended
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
            self._record_modes(step := self._steps[0])
            self._optimizers.end_step(step)
            if self._recovery.skips:
                self._go_past_its_loss(step)
            if self._last_step is None:
                self.batches.stop_looking_at_layout()
            self._last_step = self._steps.popleft()
            self.ended.append(step)
            if step.has_device_values:
                if isinstance(loss := step.numbers.get(LOSS), Tensor):
                    self._guard.note(loss)
                if not self._steps:
                    self.session.enter(Phase.RESTING)  # a pass from here on is not the step's
            step.end(self._last_ended, self._guard.poison)
            self._observer.step_ended(step.number, step.numbers)
            # The next step's capture depends on this one's loss.
            self._record_ended(wait=self.loss.is_recording or self._recovery.skips)
            self._last_ended = time.perf_counter()

    def _go_past_its_loss(self, step: WatchedStep) -> None:
        if not (step.is_dropped or math.isfinite(step.loss)) and self._recovery.goes_past_non_finite():
            self._has_bad_gradient = self._is_accumulating
        if step.is_dropped:
            step.drop_non_finite()

    def _record_ended(self, wait: bool) -> None:
        if not self.ended.record(wait):
            self._reopen_ended()
            raise NonFiniteError({"loss": self._steps[0].loss})

    def _reopen_ended(self) -> None:
        self._steps.extendleft(reversed(self.ended))
        self.ended.clear()

    def _record(self, step: WatchedStep) -> None:
        self.session.record_step(step.record(bool(self._optimizers.rivals)))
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
        if not (self._steps and self._observer.is_the_loops_call) or is_in_backward():
            return
        self._is_accumulating = True
        if self.checkpoints:
            self.checkpoints.before_backward()
        step, loss = self._steps.in_training(self._is_exhausted), roots[0]
        if len(step.backward_passes) < _MOST_BACKWARD_PASSES and getattr(loss, "ndim", None) == 0:
            step.read_loss(loss)
            self._optimizers.note_backward(loss)

    def _before_update(self, optimizer: Optimizer) -> None:
        self._end(self._steps.done_before_loss())
        step = self._steps[0] if self._steps else None
        is_known_to_be_bad = self._has_bad_gradient
        self._has_bad_gradient = self._is_accumulating = False
        may_run_ahead = step is not None and not self._recovery.skips
        if (norm := self._guard.check(optimizer, may_run_ahead)) is None:
            self._record_ended(wait=True)  # it may be an earlier step that has failed
            self._drop_update(optimizer, step, is_known_to_be_bad)
            return
        self.lr.apply(optimizer, self.step_in_training)
        if isinstance(norm, float):  # the host has waited for the device, so these cost nothing now
            for earlier in self.ended:
                earlier.wait()
        if step is None:
            return
        self._record_modes(step)
        if step.batch_to_check is not None and self.loss.wants_check(step.number):
            with self._observer.looking_away():
                step.expected_losses, step.batch_to_check = self.loss.expected(step.batch_to_check), None
        lr = optimizer.param_groups[0].get("lr")
        lr = lr.detach().clone() if isinstance(lr, Tensor) else lr or 0
        step.put(LR, lr)
        step.put(("logged", "shard_grad_norm") if self.loss.is_sharded else GRAD_NORM, norm)
        if name := self._optimizers.note_update(optimizer, lr, norm):
            self.loss.note_update(name, len(self._optimizers.rivals))
        self.session.begin_update(optimizer)
        if self._steps.ahead:  # the next forward pass may come before the next fetch
            self._copy_buffers()

    def _drop_update(self, optimizer: Optimizer, step: WatchedStep | None, is_diagnosed: bool) -> None:
        """Takes away the gradients, so that the optimizer passes over every weight, or stops the loop."""
        if step is not None:
            self._record_modes(step)
        if not (is_diagnosed or (step and step.is_dropped) or self._recovery.goes_past_non_finite()):
            raise NonFiniteError({"loss": step.loss if step else 0.0})
        self._buffers.restore()
        self._optimizers.note_update(optimizer, 0.0, math.nan)
        for group in optimizer.param_groups:
            for weight in group["params"]:
                weight.grad = None
        if step is not None:
            step.is_dropped = True

    def _after_update(self, optimizer: Optimizer) -> None:
        self.lr.undo()
        self._guard.release(optimizer)
        if self._steps:
            self.session.end_update(optimizer)

    def _end_last_steps(self, error: BaseException | None) -> BaseException | None:
        """Records what is left, and returns the loop's first failure, which a GPU may tell of only now."""
        try:
            self._end(self._steps.trained_before(error) if error else self._trained_at_the_end())
            self._record_ended(wait=True)
        except NonFiniteError as earlier:
            return earlier if error is None or isinstance(error, Exception) else error
        except RuntimeError as failure:
            if not is_device_error(failure):
                raise
            return error or failure
        return error

    def _trained_at_the_end(self) -> int:
        """Counts the last steps, without a batch that a resumable loop has fetched only to stop."""
        steps, history = self._steps, self._journal.history
        is_unused = steps and not (steps[-1].numbers or steps[-1].backward_passes or self._is_exhausted)
        if self.checkpoints and is_unused and (LOSS[1] in history or LR[1] in history):
            return min(steps.trained(), len(steps) - 1)
        return steps.trained()

    def _diagnose(self, error: Exception, has_failed_gpu: bool) -> TrainingError:
        self._reopen_ended()
        steps, recovery = self._steps, self._recovery
        if has_failed_gpu and self._backup and steps:
            weights = self._observer.initial_weights or {}
            return self._stop(*recovery.error_on_gpu(error, self._backup, weights))
        if steps:
            self._record_modes(steps[0])
        step, diagnosis = recovery.error_for(error)
        if self._is_in_a_resumed_epoch and (step is None or diagnosis.kind == "loop"):
            diagnosis.add(Evidence.RESUMED_EPOCH())
        return self._stop(step, diagnosis)

    def _stop(self, step: WatchedStep | None, diagnosis: Diagnosis) -> TrainingError:
        diagnosis.rank = self.options.rank or None
        return self._recovery.stop(step, diagnosis, self.checkpoints.saved_step if self.checkpoints else None)
