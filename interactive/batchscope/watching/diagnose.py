"""Diagnoses an error in a watched loop, whose loss function is known only as far as it was captured."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from ..data.sampler import BatchSpec
from ..diagnosis.crash.device_error import diagnose_device_error
from ..diagnosis.diagnose import diagnose
from ..diagnosis.explain.backward import BackwardExplainer, is_graph_error
from ..diagnosis.explain.divergence import last_stable_step
from ..diagnosis.incident import Incident, NonFiniteError
from ..diagnosis.records import Diagnosis
from ..diagnosis.trial import Deadline, DeadlineExceeded, Trial
from ..diagnosis.wording import Advice, Cause, Evidence
from ..replay.replay import Replay
from ..session.progress import EPOCH
from ..store.history import History
from ..task.cpu_backup import CpuBackup
from ..task.layers import Weights
from ..utils.errors import log_internal_errors
from ..utils.pytree import leaves
from .capture.captured_loss import CapturedLoss
from .capture.loss_graph import LossGraph
from .step import WatchedStep

_MOST_ACCUMULATED = 256  # steps


def diagnose_loop(
    error: Exception,
    number: int,
    step: WatchedStep | None,
    replay: Callable[[], Replay],
    loss: CapturedLoss,
    history: History,
) -> Diagnosis:
    """Diagnoses the error of step `number`. `step` is `None` if it arose between steps."""
    incident = _incident(error, number, step)
    diagnosis = Diagnosis.of(incident)
    if step is None:
        diagnosis.add_line_of(error)
    else:
        with log_internal_errors("diagnosing a watched loop"), suppress(DeadlineExceeded):
            diagnoser = _LoopDiagnoser(_runnable(replay()), loss, Deadline.for_steps_of(history))
            last_update = (history.latest("grad_norm") or (-1,))[0]
            diagnosis = diagnoser.diagnose(diagnoser.with_batch(incident, step, last_update), step)
    diagnosis.advise_skipping()
    if (
        not diagnosis.samples
        and isinstance(error, NonFiniteError)
        and (stable := last_stable_step(history, number))
    ):
        diagnosis.add(Evidence.LOSS_CLIMBING(step=stable))
    if diagnosis.kind == "batch_size":
        diagnosis.add(Advice.DROP_LAST())
    diagnosis.epoch = _epoch_of(number, history)
    return diagnosis


def diagnose_failed_gpu(
    error: Exception,
    suspects: list[WatchedStep],
    replay: Replay,
    history: History,
    backup: CpuBackup,
    weights: Weights,
) -> Diagnosis:
    """Diagnoses a device-side assert, which may be that of any of the steps that the GPU had been given."""
    specs = [("train", step.spec or replay.spec(step.number)) for step in suspects]
    incident = Incident("model", suspects[-1].number, error=error)
    tried = specs if replay.task._has_loss else []
    diagnosis = diagnose_device_error(
        replay, incident, tried, Deadline.for_steps_of(history), backup, weights
    )
    if diagnosis.has(Evidence.NOT_FOUND_ON_CPU):
        sample_ref = replay.reader().sample_ref
        diagnosis.suspects = tuple(sample_ref(index) for _, spec in specs for index in spec.indices)
    diagnosis.advise_skipping()
    diagnosis.epoch = _epoch_of(diagnosis.step or 0, history)
    return diagnosis


def _epoch_of(step: int, history: History) -> int:
    return int(max(history.between(EPOCH, 0, step + 1).values, default=0))


def _runnable(replay: Replay) -> Replay:
    """Leaves a sharded model out of a replay, which can then still find a sample that can't be read."""
    if not replay.is_sharded:
        return replay
    replay.task.model = nn.Identity()
    return replace(replay, enter_training=lambda: None)


def _incident(error: Exception, number: int, step: WatchedStep | None) -> Incident:
    if step is None:
        return Incident("loop", number, error=error)
    if step.error is not None:
        return Incident("reader", number, error=error, stage=step.error.stage)
    if isinstance(error, NonFiniteError):
        return Incident("not_finite", number, losses=error.losses)
    return Incident("model", number, error=error)


@dataclass
class _LoopDiagnoser:
    """Runs the usual search only for a failure that a replay with the captured loss repeats."""

    replay: Replay
    loss: CapturedLoss
    deadline: Deadline

    def with_batch(self, incident: Incident, step: WatchedStep, last_update: int) -> Incident:
        """Adds the batch. A gradient that is not finite may be from any batch since the last update."""
        newest, first = self.replay.newest, self.replay.source.first
        incident = replace(incident, spec=step.spec or self.replay.spec(newest))
        if incident.kind == "not_finite" and self.loss.is_ready and self._has_finite_weights:
            for number in range(newest, max(last_update, first - 1, newest - _MOST_ACCUMULATED), -1):
                if self._recurs(earlier := replace(incident, step=number, spec=self.replay.spec(number))):
                    return earlier
        return incident

    def diagnose(self, incident: Incident, step: WatchedStep) -> Diagnosis:
        trial, diagnosis = self._trial(incident.spec), Diagnosis.of(incident)
        if self._blame_graph(incident, step, diagnosis):
            return diagnosis
        if not self.loss.is_ready:
            self.replay.task.loss = _zero_loss
        if incident.kind == "not_finite" and not self._has_finite_weights:
            diagnosis.add(Evidence.WEIGHTS_NOT_FINITE())
        elif incident.kind == "reader" or (self.loss.is_ready and self._recurs(incident)):
            return self._search(incident, trial)
        else:
            diagnosis.kind = "loop" if incident.error else diagnosis.kind
            diagnosis.add_line_of(incident.error)
            diagnosis.add(
                Evidence.NOT_ON_THE_WAY()
                if self.loss.is_ready
                else Advice.GIVE_LOSS(message=self.loss.why_not_ready)
            )
        self._add_suspects(trial, diagnosis)
        return diagnosis

    def _blame_graph(self, incident: Incident, step: WatchedStep, diagnosis: Diagnosis) -> bool:
        """Explains an error of the backward pass from the loop's own graph, unless a replay will say more."""
        if incident.error is None or not is_graph_error(incident.error):
            return False
        explainer = BackwardExplainer(self.replay.task, self.loss.autograd_log, step.first_node)
        found = explainer.explain(incident.error, diagnosis, needs_write=True)
        if not found and not (self.loss.is_ready and self._recurs(incident)):
            found = explainer.explain(incident.error, diagnosis)
        if found:
            diagnosis.add_line_of(incident.error)
        return found

    def _search(self, incident: Incident, trial: Trial) -> Diagnosis:
        """Searches for the loop's own failure only, since a captured loss may fail on a valid sample."""
        captured, has_other_failures = self.replay.task.loss, False

        def loss(model: nn.Module, batch: Any) -> Any:
            nonlocal has_other_failures
            try:
                return captured(model, batch)
            except Exception as error:
                if _signature(error) == _signature(incident.error):
                    raise
                has_other_failures = True
                return _zero_loss(model, batch)

        if isinstance(self.loss.loss, LossGraph):
            self.replay.task.loss = loss
        diagnosis = diagnose(self.replay, incident, self.deadline)
        if not diagnosis.has(
            Evidence.CALLED_AT, Evidence.RAISED_AT, Evidence.WRITTEN_AT
        ):  # a captured op has no line
            diagnosis.add_line_of(incident.error)
        if has_other_failures:
            diagnosis.remove(Evidence.REST_PASSES)
        if not diagnosis.samples and len(trial.slots) == 1 and not any(trial.other_samples()):
            diagnosis.remove(Evidence.OTHERS_FAIL_TOO)  # there were none to try
            diagnosis.suspects = (trial.sample_ref(trial.slots[0][1]),)
        return diagnosis

    def _add_suspects(self, trial: Trial, diagnosis: Diagnosis) -> None:
        suspects = []
        if diagnosis.kind == "not_finite":
            read = trial.read(trial.slots)
            suspects = [
                slot for slot, sample in zip(read.slots, read.samples, strict=True) if not _is_finite(sample)
            ]
        if suspects:
            diagnosis.add(Evidence.SUSPECTS_NOT_FINITE())
        diagnosis.suspects = tuple(trial.sample_ref(index) for _, index in suspects or trial.slots)

    def _recurs(self, incident: Incident) -> bool:
        attempt = (trial := self._trial(incident.spec)).attempt(trial.slots)
        return attempt.failed and _signature(attempt.error) == _signature(incident.error)

    def _trial(self, spec: BatchSpec | None) -> Trial:
        assert spec is not None
        return Trial(self.replay, self.replay.reader(), spec, self.deadline)

    @property
    def _has_finite_weights(self) -> bool:
        model = self.replay.model
        return _is_finite(list(model.parameters()))


def _signature(error: BaseException | None) -> str | None:
    """Returns the error's text without its numbers, which the same failure on another sample shares."""
    return None if error is None else re.sub(r"-?\d+", "0", str(Cause.of(error)))[:80]


def _zero_loss(_model: nn.Module, _batch: Any) -> Tensor:
    return torch.zeros((), requires_grad=True)


def _is_finite(value: Any) -> bool:
    return all(leaf.isfinite().all() for _, leaf in leaves(value) if isinstance(leaf, Tensor))
