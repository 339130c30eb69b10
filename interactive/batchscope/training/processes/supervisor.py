"""The driver of a `Run(processes=…)`, whose steps are taken in child processes."""

import math
import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace

import torch

from ...diagnosis.crash.first_failure import CrashError
from ...diagnosis.incident import Incident
from ...diagnosis.wording import Evidence
from ...logs.explanation import first_error
from ...replay.replay import Replay
from ...replay.standalone import newest_weights
from ...store.events import FaultEvent
from ...utils import heartbeat, source_lines
from ...utils.fault import Fault, TrainingError
from ...utils.heartbeat import Phase
from ...utils.messages import warn
from ...utils.pickling import RemoteError
from ..driver import Driver
from ..state import TrainingState
from .job import Job
from .launcher import Launcher

_POLL_SECONDS = 0.05


class Supervisor(Driver):
    """Launches the processes and follows them through the run folder.

    Between launches the kernel holds the whole state, on the CPU, where no CUDA assert can ruin it.
    """

    def __init__(self, state: TrainingState) -> None:
        super().__init__(state)
        self._folder = state.session.folder
        self._launcher: Launcher | None = None
        self._failure: Exception | Fault | None = None
        self._faults_seen, self._should_launch = 0, False

    def replay(self) -> Replay:
        replay = super().replay()
        saved = newest_weights(self._session.folder, replay.model)
        return replace(replay, weights=lambda: saved() if self._launcher else None)

    @contextmanager
    def holding(self) -> Iterator[None]:
        """Stops the processes and holds the model. New processes carry on afterwards."""
        with super().holding():
            if self._launcher is not None:
                self._request_pause(self._launcher)
                while self._launcher.status is None:
                    time.sleep(_POLL_SECONDS)
                self._take_over()
                self._should_launch = True
            yield

    def _monitor(self) -> AbstractContextManager[None]:
        return nullcontext()

    def _train_on(self) -> None:
        self._should_launch = True
        while self._should_launch and not (self._session.should_pause or self._state.is_finished()):
            self._should_launch = False
            try:
                self._launch_and_follow()
            finally:
                self._take_over()
            if isinstance(self._failure, Exception):
                raise self._failure
            if self._failure is not None:
                self._adopt(self._failure)
                return

    def _launch_and_follow(self) -> None:
        state, session = self._state, self._session
        state.checkpointer.save()
        session.enter(Phase.STARTING)
        self._faults_seen = len(state.journal.of_kind(FaultEvent))
        job = Job(
            task=state.task,
            sampler=state.sampler,
            config=replace(state.config, recipe=state.train_step.recipe, processes=0),
            folder=session.folder.path,
            step=state.step,
            steps=None if session.pause_at == math.inf else int(session.pause_at) - state.step,
            threads=max(torch.get_num_threads() // state.ranks, 1),
            kernel=os.getpid(),
            cells=source_lines.cells(),
        )
        self._launcher = Launcher(job, state.ranks, self._folder.live)
        while self._launcher is not None and self._launcher.status is None:
            if session.pause_requested:
                self._request_pause(self._launcher)
            self._follow(self._launcher)
            session.model_lock.give_way()  # the processes write the journal, so there is nothing to flush
            session.poll_observers()
            time.sleep(_POLL_SECONDS)

    def _request_pause(self, launcher: Launcher) -> None:
        if self._folder.is_ours():  # or the file that asks for it would pause another run
            launcher.request_pause()

    def _follow(self, launcher: Launcher) -> None:
        print(launcher.printed(), end="")
        if not self._folder.is_ours():
            return
        self._session.catch_up()
        rank0 = heartbeat.read_heartbeat(heartbeat.file_of(self._folder.live, 0))
        if rank0 and rank0.phase in list(Phase):  # it may have been read in mid-write
            self._session.enter(Phase(rank0.phase))
            self._session.evaluated = self._evaluated(rank0)

    def _evaluated(self, rank0: heartbeat.HeartbeatRecord) -> tuple[int, int] | None:
        """Tells from the samples that rank 0 holds how far it has come, since it evaluates them in order."""
        state = self._state
        if rank0.phase != Phase.EVALUATING or state.task.val is None or not rank0.indices:
            return None
        size, samples = state.source.samples_per_pass(state.step), len(state.task.val)
        return min(rank0.indices[0], samples - 1) // size, math.ceil(samples / size)

    def _take_over(self) -> None:
        """Ends the processes, and loads their newest checkpoint."""
        state, launcher, self._launcher = self._state, self._launcher, None
        if launcher is None:
            return
        has_failed = bool(launcher.status)
        try:
            self._follow(launcher)
            output = launcher.errors()
        finally:
            launcher.close()
        if not self._folder.is_ours():  # the processes have noticed too, and have saved the run elsewhere
            self._folder.relocate(state.journal)
        self._session.catch_up()
        state.load(state.checkpoints.newest() or {})
        faults = [event.fault for event in state.journal.of_kind(FaultEvent)[self._faults_seen :]]
        for fault in faults:
            if fault.severity == "warning" and fault.kind in ("unrepeatable", "mutation", "micro_batch"):
                warn(fault.text)
        errors = (fault for fault in faults if fault.severity == "error")
        self._failure = self._crash_of(launcher, output) if has_failed else next(errors, None)

    def _crash_of(self, launcher: Launcher, errors: str) -> Exception:
        crash = CrashError.among(heartbeat.heartbeats_in(self._folder.live))
        said = first_error(errors)
        if crash is None or len(crash.others) + 1 < self._state.ranks or crash.first.ending == "stopped":
            error = RuntimeError(
                f"A training process failed outside a step: {said.headline if said else errors[-500:]}"
            )
            error.__cause__ = RemoteError(f"\n{errors}")
            self._session.enter(Phase.STARTING)
            return error
        crash.status, crash.output = launcher.status_of(crash.first.pid, errors), errors
        if said and said.kind in ("memory_corruption", "native", "cuda"):
            crash.evidence.append(Evidence.PRINTED(line=said.headline))
        return crash

    def _adopt(self, fault: Fault) -> None:
        """Stops for a fault that rank 0 has diagnosed and recorded."""
        self._session.error = error = TrainingError(fault)
        error.__cause__ = RemoteError(f"\n{fault.traceback}") if fault.traceback else None
        self.recovery.incident = None
        if fault.kind in ("reader", "model", "not_finite", "batch_size", "precision"):
            spec = self._state.source.spec(fault.foreseen_step or fault.step or 0)
            self.recovery.incident = Incident(fault.kind, fault.step, spec)
