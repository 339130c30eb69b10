"""What a run does about an error in its loop: it has it diagnosed, records it, and perhaps carries on."""

import math
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from ..data.reader import ReadError
from ..data.workers import WorkerLostError
from ..diagnosis.checks.micro_batches import split_changes_gradient
from ..diagnosis.checks.preflight import preflight
from ..diagnosis.crash.device_error import diagnose_device_error, suspects_of
from ..diagnosis.crash.first_failure import CrashError
from ..diagnosis.diagnose import diagnose
from ..diagnosis.explain.divergence import Past
from ..diagnosis.incident import Incident, NonFiniteError
from ..diagnosis.records import Diagnosis
from ..diagnosis.stale_code import stale_code
from ..diagnosis.trial import Deadline, Trial
from ..diagnosis.wording import Action, Advice, Evidence
from ..distributed.process_group import RankError
from ..replay.replay import Replay
from ..replay.skips import original_indices
from ..session.arguments import most_skips
from ..store.events import Event, FaultEvent
from ..task.cpu_backup import CpuBackup
from ..utils.errors import try_user_code
from ..utils.fault import Fault, TrainingError
from ..utils.heartbeat import Phase
from ..utils.messages import warn
from ..utils.sample_ref import SampleRef
from .crash_recovery import examine_crash
from .state import TrainingState

_KINDS = {
    Phase.READING: "reader",
    Phase.COMPUTING: "model",
    Phase.UPDATING: "update",
    Phase.EVALUATING: "evaluation",
    Phase.SAVING: "storage",
}
_PREFLIGHT_SECONDS = 4.0


class PreflightError(Exception):
    """Carries what the checks before step 0 have found to the handler of faults."""

    def __init__(self, found: Incident | Fault) -> None:
        self.found = found


class Recovery:
    """Turns a run's errors into faults. `incident` is the newest, for `run.debug()`."""

    def __init__(self, state: TrainingState, replay: Callable[[], Replay]) -> None:
        self._state, self._session, self._replay = state, state.session, replay
        self._has_passed_preflight = not state.config.preflight
        self._has_checked_split = False
        self.replays = 0  # so far in the newest diagnosis
        self.incident: Incident | None = None

    def preflight(self) -> None:
        """Before step 0, raises what would otherwise fail late, and warns of the rest."""
        if not self._has_passed_preflight and not self._session.step:
            self._state.group.on_rank0(self._preflight)
            self._has_passed_preflight = True

    def check_split(self, step: int) -> None:
        """Warns once if micro-batches or ranks change the gradient. It is called before each step."""
        state = self._state
        if self._has_checked_split or not (state.config.preflight or state.train_step.may_split_wrongly):
            return
        if (samples := state.source.samples_per_pass(step)) < state.sampler.batch_size:
            self._has_checked_split = True
            # The batch before has trained, so none of its samples will crash this process.
            state.group.on_rank0(lambda: self._check_split(max(step - 1, 0), samples))

    def _check_split(self, step: int, samples: int) -> None:
        self._session.enter(Phase.CHECKING)
        replay = self._replay()
        trial = Trial(replay, replay.reader(), replay.spec(step), Deadline(math.inf))
        self._warn_once(split_changes_gradient(trial, samples, self._state.config.recipe.compile))

    def _warn_once(self, fault: Fault | None) -> None:
        earlier = (event.fault for event in self._state.journal.of_kind(FaultEvent))
        known = {(each.kind, each.stage) for each in earlier if each.severity == "warning"}
        if fault and (fault.kind, fault.stage) not in known:
            warn(self.record(fault).text)

    def handle(self, error: Exception) -> TrainingError | None:
        """Diagnoses and records an error. It returns `None` if that is dealt with, so training goes on."""
        state, journal, self.incident = self._state, self._state.journal, None
        state.loader.close()

        def on_rank0() -> tuple[Fault, list[Event]]:
            known = len(journal.events)
            return self._record_error(error), journal.events[known:]

        fault, events = state.group.on_rank0(on_rank0)
        if state.group.rank > 0:
            for event in events:
                journal.add(event)
        if fault.severity == "warning":
            return None
        raised = TrainingError(fault)
        raised.__cause__ = self.incident.error if self.incident else None
        return raised

    def record(self, fault: Fault, lethal: tuple[SampleRef, ...] = ()) -> Fault:
        state = self._state
        state.journal.add(FaultEvent(fault, original_indices(fault.samples, state.sampler), lethal))
        return fault

    def _preflight(self) -> None:
        state = self._state
        state.checkpointer.save()
        state.checkpoints.verify(0)
        if state.loader.workers:  # if a sample of step 0 is going to crash a process, let that be a worker
            self._session.enter(Phase.READING)
            with suppress(ReadError):
                state.loader.batch(0)
            state.loader.drop_prefetched()
        self._session.enter(Phase.CHECKING)
        for found in preflight(self._unguarded_replay(), _PREFLIGHT_SECONDS, state.source.count):
            if isinstance(found, Incident) or found.severity == "error":
                raise PreflightError(found)
            self._warn_once(found)

    def _unguarded_replay(self) -> Replay:
        """Returns a replay that also reads samples that have killed a process, which may be fixed now."""
        return replace(self._replay(), avoids_lethal=False)

    def _record_error(self, error: BaseException) -> Fault:
        state, phase, rank = self._state, self._session.phase, None
        if isinstance(error, RankError):
            rank, phase, error = error.rank, error.phase, error.error
        self._session.enter(Phase.DIAGNOSING)
        self.replays = 0
        if isinstance(error, CrashError | WorkerLostError):
            diagnosis = examine_crash(state, self._replay(), error)
        else:
            found = error.found if isinstance(error, PreflightError) else self._incident(error, phase, rank)
            if isinstance(found, Fault):
                return self.record(replace(found, step=0, help=(*found.help, str(Action.SKIP_PREFLIGHT()))))
            self.incident, diagnosis = found, self._diagnose(found)
            diagnosis.epoch = state.step // state.sampler.steps_per_epoch
        if diagnosis.severity == "warning" or self._fix(diagnosis):
            diagnosis.severity = "warning"
        else:
            self._advise(diagnosis)
        return self.record(diagnosis.to_fault(), diagnosis.lethal)

    def _incident(self, error: BaseException, phase: Phase, rank: int | None) -> Incident:
        state, step = self._state, self._state.step
        if isinstance(error, NonFiniteError):
            return Incident("not_finite", step, state.source.spec(step), losses=error.losses, rank=error.rank)
        incident = Incident(_KINDS.get(phase, "run"), step, error=error, rank=rank)
        if isinstance(error, ReadError):
            incident = replace(incident, error=error.__cause__, stage=error.stage)
        if phase is Phase.EVALUATING:
            return replace(incident, split="val", spec=getattr(state.val_batches, "current", None))
        if phase in (Phase.READING, Phase.COMPUTING):
            with try_user_code():  # it may be the sampler that raises
                return replace(incident, spec=state.source.spec(step))
        return incident

    def _diagnose(self, incident: Incident) -> Diagnosis:
        def on_replay(count: int) -> None:
            self.replays = count
            self._session.poll_observers()

        state, history, replay = self._state, self._state.journal.history, None
        with try_user_code():  # the dataset may have changed its size
            replay = self._unguarded_replay()
        if replay is None:
            return Diagnosis.of(incident)
        deadline = Deadline.for_steps_of(history, on_replay)
        if state.hardware.has_device_error():
            return self._diagnose_device_error(replay, incident, deadline)
        state.train_step.zero_grad()
        return diagnose(
            replay, incident, deadline, Past(history, state.checkpoints, state.schedule.base(state.step))
        )

    def _diagnose_device_error(self, replay: Replay, incident: Incident, deadline: Deadline) -> Diagnosis:
        state, steps = self._state, range(self._state.step, self._session.last_begun + 1)
        saved = state.checkpoints.newest(up_to=state.step) or {"step": 0, "model": {}}
        evaluated = (
            None if incident.split == "train" else incident.spec.indices[0] if incident.spec else sys.maxsize
        )
        suspects = suspects_of(replay, steps, evaluated)
        backup = state.train_step.backup or CpuBackup(state.model, state.task.loss)
        diagnosis = diagnose_device_error(replay, incident, suspects, deadline, backup, saved["model"])
        folder, lost = str(self._session.folder.path), state.step - saved["step"]
        diagnosis.add(Advice.RESTART_KERNEL(folder=folder, step=saved["step"], lost=lost))
        return diagnosis

    def _fix(self, diagnosis: Diagnosis) -> bool:
        """Fills up a batch that skips have left short, or skips the culprits if the run is to."""
        state, samples = self._state, diagnosis.samples
        if diagnosis.least_batch and self._is_short_by_skips(diagnosis.foreseen_step or state.step):
            self._session.override(state.step, "least_batch", diagnosis.least_batch)
            diagnosis.help = [Action.FILLED_BATCH(size=diagnosis.least_batch)]
            return True
        if state.config.on_fault != "skip" or not samples or diagnosis.kind == "device":
            return False
        if diagnosis.has(Evidence.OTHERS_ARE_WRONG_TOO):  # the run would go on to learn from those
            return False
        split = samples[0].split
        skipped, size = state.source.skipped(state.step, split), self._replay().epoch_size(split)
        most = state.config.most_skipped or most_skips(size)
        if len(skipped) + len(samples) > most or skipped.issuperset(sample.index for sample in samples):
            diagnosis.add(Evidence.TOO_MANY_SKIPS(skipped=len(skipped), most=most))
            return False
        state.skip(samples)
        diagnosis.add(Action.SKIPPED())
        return True

    def _is_short_by_skips(self, step: int) -> bool:
        state = self._state
        if self.incident is None or self.incident.split != "train" or state.overrides.at("least_batch", step):
            return False
        whole = state.sampler.spec(step, state.overrides.at("micro_batch", step))
        return len(state.source.spec(step).indices) < len(whole.indices)

    def _advise(self, diagnosis: Diagnosis) -> None:
        """Adds what the run itself knows of the fault, and how to carry on."""
        state, began_as = self._state, self.incident.kind if self.incident else None
        if diagnosis.foreseen_step is not None:
            diagnosis.add(Evidence.FORESEEN(step=diagnosis.foreseen_step))
        elif began_as == "evaluation" and not self._has_passed_preflight:
            diagnosis.add(Evidence.FORESEEN_IN_EVALUATION())
        if began_as == "model" and diagnosis.suspects and state.config.recipe.compile:
            diagnosis.add(Advice.NO_COMPILE())
        if began_as == "not_finite":
            diagnosis.add(Evidence.NOT_APPLIED())
        diagnosis.help[:0] = stale_code(state.task)
        if diagnosis.kind == "device":
            return
        diagnosis.advise_skipping()
        if diagnosis.kind == "divergence":
            diagnosis.add(Action.TRAIN())
        else:
            has_crashed = diagnosis.kind in ("crash", "hang")
            diagnosis.add(Action.RETRY(has_options=bool(diagnosis.help), has_crashed=has_crashed))
