"""From an error in a watched loop to a fault."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from ..diagnosis.case import diagnose
from ..diagnosis.divergence import last_calm_step
from ..diagnosis.fault import Fault
from ..diagnosis.incident import Draft, Incident, headline_of
from ..diagnosis.trial import Clock, OutOfTime, Trial
from ..nested import leaves
from ..reading.order import Request
from ..store.history import History
from ..training.replay import Replay
from .guard import UnsoundError
from .learning import NO_LOSS, Understudy
from .step import Step
from .tape import Tape

_MOST_ACCUMULATED = 256  # steps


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
        with suppress(Exception, OutOfTime):  # the loop's own error matters more than any in here
            inquiry = _Inquiry(replay(), understudy, Clock.for_steps_of(history))
            last_update = (history.latest("grad_norm") or (-1,))[0]
            incident = inquiry.located(incident, step, last_update)
            draft = inquiry.draft(incident)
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


@dataclass
class _Inquiry:
    replay: Replay
    understudy: Understudy
    clock: Clock

    def located(self, incident: Incident, step: Step, last_update: int) -> Incident:
        """With its batch. An unsound gradient may be from any since the last update."""
        newest, first = self.replay.newest, self.replay.first_step
        incident = replace(incident, request=step.request or self.replay.request(newest))
        if incident.kind == "not_finite" and self.understudy.is_ready and not self._is_ruined:
            for number in range(newest, max(last_update, first - 1, newest - _MOST_ACCUMULATED), -1):
                if self._recurs(
                    earlier := replace(incident, step=number, request=self.replay.request(number))
                ):
                    return earlier
        return incident

    def draft(self, incident: Incident) -> Draft:
        assert incident.request is not None
        trial, is_ready = self._trial(incident.request), self.understudy.is_ready
        if not is_ready:
            self.replay.task.loss = _no_loss
        if incident.kind == "not_finite" and self._is_ruined:
            draft = Draft.of(incident)
            draft.notes.append("the weights are no longer finite, so no replay can confirm a culprit")
        elif incident.kind == "reader" or (is_ready and self._recurs(incident)):
            return self._searched(incident, trial)
        else:
            draft = self._bare(incident)
            draft.kind = "loop" if incident.error else draft.kind
            if is_ready:
                draft.notes.append(
                    "it doesn't recur on the way from this batch to the loss, so no sample is blamed"
                )
            draft.help += [NO_LOSS] * (not is_ready)
        self._suspect(trial, draft)
        return draft

    def _searched(self, incident: Incident, trial: Trial) -> Draft:
        """A tape may fail on a sound sample, such as a longer one. So only the loop's failure counts."""
        tape, task, has_doubts = self.understudy.loss, self.replay.task, False

        def loss(model: nn.Module, batch: Any) -> Any:
            nonlocal has_doubts
            try:
                return tape(model, batch)
            except Exception as error:
                if _gist(error) == _gist(incident.error):
                    raise
                has_doubts = True
                return _no_loss(model, batch)

        if isinstance(tape, Tape):
            task.loss = loss
        draft = diagnose(self.replay, incident, self.clock)
        if notes := [note for note in draft.notes if " at tape.py:" in note]:  # say where the loop did it
            draft.notes = [*(note for note in draft.notes if note not in notes), *self._bare(incident).notes]
        if has_doubts:
            draft.notes = [note for note in draft.notes if not note.startswith("the batch's other")]
        if not draft.samples and len(trial.slots) == 1 and not any(trial.strangers()):  # none to compare with
            draft.notes = [note for note in draft.notes if not note.startswith("no sample is to blame")]
            draft.suspects = (trial.reader.refer(trial.slots[0][1]),)
        return draft

    def _bare(self, incident: Incident) -> Draft:
        """What can be said without a replay."""
        return diagnose(self.replay, replace(incident, request=None), self.clock)

    def _suspect(self, trial: Trial, draft: Draft) -> None:
        odd = []
        if draft.kind == "not_finite":
            read = trial.read(trial.slots)
            odd = [
                slot for slot, sample in zip(read.slots, read.samples, strict=True) if not _is_finite(sample)
            ]
        draft.suspects = tuple(trial.reader.refer(index) for _, index in odd or trial.slots)
        draft.notes += ["those in hand are the batch's samples that are not finite themselves"] * bool(odd)

    def _recurs(self, incident: Incident) -> bool:
        assert incident.request is not None
        attempt = (trial := self._trial(incident.request)).attempt(trial.slots)
        return attempt.failed and _gist(attempt.error) == _gist(incident.error)

    def _trial(self, request: Request) -> Trial:
        return Trial(self.replay, self.replay.reader(), request, self.clock)

    @property
    def _is_ruined(self) -> bool:
        return not _is_finite(list(self.replay.task.model.parameters()))


def _gist(error: BaseException | None) -> str | None:
    """What it has in common with the same failure on another sample."""
    return None if error is None else re.sub(r"-?\d+", "0", headline_of(error))[:80]


def _no_loss(_model: nn.Module, _batch: Any) -> Tensor:
    return torch.zeros((), requires_grad=True)


def _is_finite(value: Any) -> bool:
    return all(leaf.isfinite().all() for _, leaf in leaves(value) if isinstance(leaf, Tensor))
