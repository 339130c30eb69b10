"""From an error in a watched loop to a fault."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from torch import Tensor

from ..diagnosis.case import diagnose
from ..diagnosis.divergence import last_calm_step
from ..diagnosis.fault import Fault
from ..diagnosis.incident import Draft, Incident
from ..diagnosis.trial import Clock, Trial
from ..nested import leaves
from ..store.history import History
from ..training.replay import Replay
from .guard import UnsoundError
from .learning import NO_LOSS, Understudy
from .step import Step


def fault_of(
    error: Exception,
    number: int,
    step: Step | None,
    replay: Callable[[], Replay],
    understudy: Understudy,
    history: History,
) -> Fault:
    incident = _incident(error, number, step)
    draft = Draft.of(incident)
    if step is not None:
        with suppress(Exception):  # the loop's own error matters more than any in here
            draft = _diagnosed(incident, step, replay(), understudy, Clock.for_steps_of(history))
    if isinstance(error, UnsoundError) and not draft.samples and (calm := last_calm_step(history, number)):
        draft.notes.append(f"the loss has been climbing since step {calm:,}: the rate may be too high")
    if draft.samples:
        draft.help.append("mend it, or leave it out of the data set, and run the loop again")
    draft.help = [advice for advice in draft.help if "run.set(" not in advice]
    if draft.kind == "batch_size":
        draft.help.append("give the loader drop_last=True")
    return draft.finished(incident, epoch=int((history.latest(" epoch") or (0, 0))[1]))


def _incident(error: Exception, number: int, step: Step | None) -> Incident:
    if step is None:
        return Incident("loop", number, error=error)
    if step.error is not None:
        return Incident("reader", number, error=error, stage=step.error.stage)
    if isinstance(error, UnsoundError):
        return Incident("not_finite", number, losses={"loss": step.loss})
    return Incident("model", number, error=error)


def _diagnosed(incident: Incident, step: Step, replay: Replay, understudy: Understudy, clock: Clock) -> Draft:
    request = step.request or replay.request(replay.newest)
    incident = replace(incident, request=request)
    if not understudy.is_ready:
        replay.task.loss = lambda model, _batch: sum(weight.sum() for weight in model.parameters()) * 0
    if incident.kind == "not_finite" and not _is_finite(list(replay.task.model.parameters())):
        return _after_ruin(incident, Trial(replay, replay.reader(), request, clock))
    if incident.kind == "reader" or (understudy.is_ready and _recurs(incident, replay, clock)):
        return diagnose(replay, incident, clock)
    draft = diagnose(replay, replace(incident, request=None), clock)
    draft.kind = "loop" if incident.error else draft.kind
    draft.suspects = tuple(map(replay.reader().refer, request.indices))
    if understudy.is_ready:
        draft.notes.append("it doesn't recur on the way from this batch to the loss, so no sample is blamed")
    else:
        draft.help.append(NO_LOSS)
    return draft


def _after_ruin(incident: Incident, trial: Trial) -> Draft:
    draft, rebuilt = Draft.of(incident), trial.read(trial.slots)
    odd = [
        slot for slot, sample in zip(rebuilt.slots, rebuilt.samples, strict=True) if not _is_finite(sample)
    ]
    draft.suspects = tuple(trial.reader.refer(index) for _, index in odd or trial.slots)
    draft.notes.append("the weights are no longer finite, so no replay can confirm a culprit")
    draft.notes += ["those in hand are the batch's samples that are not finite themselves"] * bool(odd)
    return draft


def _is_finite(value: Any) -> bool:
    return all(leaf.isfinite().all() for _, leaf in leaves(value) if isinstance(leaf, Tensor))


def _recurs(incident: Incident, replay: Replay, clock: Clock) -> bool:
    """A learnt loss may fail for reasons of its own, and must not be taken for the loop."""
    assert incident.request is not None
    trial = Trial(replay, replay.reader(), incident.request, clock)
    attempt = trial.attempt(trial.slots)
    return attempt.failed and type(attempt.error) is type(incident.error)
