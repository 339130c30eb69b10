"""`WatchedLoop`: drives a session from the events of a loop that the user or a framework runs."""

import math
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from torch import nn

from ..data.sampler import BatchSpec, StepSampler
from ..diagnosis.learning.record import TrainingRecord, are_rivals
from ..diagnosis.records import Diagnosis
from ..diagnosis.wording import Evidence
from ..optim.forward_state import ForwardState
from ..replay.replay import Replay
from ..replay.standalone import loader_reader
from ..replay.step_source import RecordedSteps
from ..session.description import describe
from ..session.observer import Observer
from ..session.session import Session
from ..session.view import View
from ..store.checkpoints import State
from ..store.events import FaultEvent
from ..task.cpu_backup import CpuBackup
from ..task.device import Hardware
from ..task.layers import is_sharded
from ..task.options import Checkpoints
from ..utils.fault import TrainingError
from ..utils.heartbeat import Phase
from ..utils.messages import error_text, warn
from ..utils.model_lock import HoldsARun, all_model_locks
from ..utils.snapshot import snapshot
from ..utils.torch_private import without_modes
from .batch_cache import CachedSteps
from .batch_source import BatchSource, seed_for
from .capture.captured_loss import CapturedLoss
from .epochs import Epochs
from .learning_rate import LearningRateScale
from .loop_checkpoints import LoopCheckpoints
from .loop_observer import LoopObserver
from .open_steps import OpenSteps
from .optimizer_losses import OptimizerLosses
from .options import WatchOptions
from .recovery import LoopRecovery
from .step import WatchedStep, as_number
from .step_recorder import StepRecorder
from .update_guard import UpdateGuard
from .updates import LoopUpdates

_MOST_ACCUMULATED = 256  # steps


class WatchedLoop(HoldsARun, Observer):
    """Is told where the loop's epochs and steps begin and end, and records them. Each batch is a step."""

    def __init__(self, model: nn.Module, loader: Any, options: WatchOptions) -> None:
        Hardware.of(model).check_architecture()
        self.model, self.options, self.loss = model, options, CapturedLoss(model, options.loss)
        self._steps = steps = OpenSteps(model, self.loss)
        self._counted_back = 0  # steps, while a resumed loop reads an earlier batch again
        self.session, self.batches, saved = self._open_folder(loader)
        session, self._journal = self.session, self.session.journal
        self.epochs, self.lr = Epochs(options, saved), LearningRateScale(session)
        self._observer = LoopObserver(model, lambda: self.batches.length, lambda: not steps)
        session.add_observer(self)
        session.add_observer(self._observer)
        self.checkpoints = self._new_checkpoints(saved) if options.saves else None
        buffers, self._guard = ForwardState(model, None, watched_passes=0), UpdateGuard()
        self._recovery = LoopRecovery(
            *(session, self.batches, steps, self.loss, buffers, self.replay, self.next_number),
            skips=options.on_fault == "skip",
            most_skipped=options.most_skipped,
        )
        shared = self.loss, self._observer, OptimizerLosses(model), self._guard, self._recovery
        self.recorder = StepRecorder(session, model, self.batches, steps, *shared)
        self._updates = LoopUpdates(
            session, steps, self.epochs, *shared, self.recorder, buffers, self.checkpoints, self.lr
        )
        self.ended = self.recorder.ended
        self.is_open = self._has_opened = self._has_begun = self._has_finished = False
        self._backup: CpuBackup | None = None
        self._waiting_since = 0.0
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
            record_all=lambda: self.recorder.record_ended(wait=True),
        )
        if saved:
            checkpoints.resume_from(saved)
        return checkpoints

    @property
    def step(self) -> int:
        """The number of steps done. Until the first loss tells otherwise, each fetch ends one."""
        fetched = max(len(self._steps) - 1, 0) if self._steps.ahead is None else 0
        return self.session.step + len(self.ended) + fetched

    def next_number(self) -> int:
        """Returns the step whose batch is the next to be fetched."""
        return self.session.step + len(self.ended) + len(self._steps) - self._counted_back

    @property
    def has_no_optimizer(self) -> bool:
        """Whether it has trained for a while without any torch optimizer's step."""
        has_trained = self.recorder.last_step is not None and self.step > _MOST_ACCUMULATED
        return has_trained and not self._observer.optimizers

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
            stack.enter_context(self._updates.attached(self.model))
            stack.callback(self.batches.stop_looking_at_layout)
            stack.enter_context(self._observer.attached())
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
                error = self.recorder.end_last(error, bool(self.checkpoints) and not self.epochs.is_exhausted)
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
        if self.epochs.current < 0 and not error and self.batches.proxy and self.batches.proxy.epochs_started:
            warn("No step was watched. Loop over run.batches(), not over the loader itself.")

    def _save_at_end(self, checkpoints: LoopCheckpoints, error: BaseException | None) -> None:
        epochs = self.epochs
        try:
            with without_modes():
                checkpoints.save_at_end(epochs.current, epochs.is_over or epochs.is_exhausted, bool(error))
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
        self.recorder.end(self._steps.trained())
        self._rest()
        step = self.next_number()
        numbers = self.epochs.begin(step, self.batches.length, self.first_batch, steps_left)
        self._journal.record(step, numbers, {})
        self._waiting_since = time.perf_counter()

    @property
    def first_batch(self) -> int:
        """The number of the batch with which the next epoch begins, which is 0 unless it is resumed."""
        return 0 if isinstance(self.batches.loader, Iterator) else self.epochs.resumed_at

    @property
    def left_out(self) -> int:
        """The number of batches that a resume leaves out of the next epoch, or of a function's calls."""
        is_first_call = self.batches.function and self.epochs.current < 0
        return self.recorder.step_in_training if is_first_call else self.first_batch

    def open_epoch(self) -> Iterator[Any]:
        self.epochs.warn_if_counted_again()
        self.begin_epoch()
        if self.checkpoints is None:
            return iter(self.batches.loader)
        return self.checkpoints.open_epoch(partial(setattr, self, "_counted_back"))

    def fetch(self, batches: Iterator[Any]) -> tuple[Any, WatchedStep]:
        """Ends the steps that have trained, and begins one with the loader's next batch."""
        self.recorder.end(self._steps.done_before_fetch())
        if checkpoints := self.checkpoints:
            checkpoints.before_fetch(self.recorder.step_in_training, self.epochs.current)
        self._rest()
        taken = self.batches.taken
        try:
            batch = self.batches.fetch(batches)
        except StopIteration:
            self.epochs.is_exhausted = True
            raise
        step = self._add_step(batch)
        if checkpoints:
            step.epoch, step.taken = self.epochs.current, taken
            checkpoints.data.check(step.number, batch)
        return batch, step

    def begin_step(self, batch: Any) -> None:
        """Begins a step for a framework, which says itself what batch it trains on."""
        if self._steps:
            self.end_step()
        self._add_step(batch)

    def end_step(self) -> None:
        self.recorder.end(len(self._steps))
        self._rest()

    def log(self, numbers: Mapping[str, Any]) -> None:
        """Adds numbers to the current step or, between epochs, records them as scores."""
        self.loss.mark_loss(numbers.get("loss"))
        self.recorder.end(
            self._steps.done_before_log(numbers, self.epochs.is_exhausted, self.recorder.last_step)
        )
        if not self._steps:
            self.recorder.record_ended(wait=True)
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
            self.recorder.record_modes(step)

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
        self._updates.step_begun()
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
            self.recorder.record_ended(wait=True)
            session.wait_while_paused()
        self._waiting_since = time.perf_counter()

    def _diagnose(self, error: Exception, has_failed_gpu: bool) -> TrainingError:
        self.recorder.reopen_ended()
        steps, recovery = self._steps, self._recovery
        if has_failed_gpu and self._backup and steps:
            weights = self._observer.initial_weights or {}
            return self._stop(*recovery.error_on_gpu(error, self._backup, weights))
        if steps:
            self.recorder.record_modes(steps[0])
        step, diagnosis = recovery.error_for(error)
        if self.epochs.is_resumed and (step is None or diagnosis.kind == "loop"):
            diagnosis.add(Evidence.RESUMED_EPOCH())
        return self._stop(step, diagnosis)

    def _stop(self, step: WatchedStep | None, diagnosis: Diagnosis) -> TrainingError:
        diagnosis.rank = self.options.rank or None
        return self._recovery.stop(step, diagnosis, self.checkpoints.saved_step if self.checkpoints else None)
