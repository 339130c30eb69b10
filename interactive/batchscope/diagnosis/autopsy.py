"""Replays what a dead process had in hand, each time in a process of its own."""

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

from ..notices import error_text
from ..reading.order import Request, Slot
from ..reading.reader import Reader
from ..reading.rereading import rebuild
from ..samples import SampleRef
from .apart import run_apart
from .case import diagnose
from .crashes import CrashError
from .fault import Fault
from .incident import Draft, Incident
from .preflight import incident_of
from .search import bisect
from .trial import Clock, OutOfTime, Trial

if TYPE_CHECKING:
    from ..training.replay import Replay

_MOST_SECONDS = 30  # for a sample that may hang; ten times that for a pass of the model
_SECONDS_FOR_ALL = 300


@dataclass
class Autopsy:
    """`lethal` are the samples that must not be read in a process that is to live."""

    replay: "Replay"
    crash: CrashError
    hang_seconds: float
    lethal: tuple[SampleRef, ...] = ()

    def fault(self) -> Fault:
        """Whatever becomes of the replay, it tells of the crash."""
        fault = self.crash.fault(lambda index, split: self.replay.reader(split).refer(index))
        try:
            return self._examined(fault) if fault.suspects else fault
        except OutOfTime:
            return _with_note(fault, f"the search for the cause was stopped after {_SECONDS_FOR_ALL} s")
        except Exception as error:
            return _with_note(fault, f"it could not be replayed: {error_text(error)}")

    def _examined(self, fault: Fault) -> Fault:
        beat, trial = self.crash.first, self._trial(self.crash.first.step)
        if beat.ending == "raised":
            return self._diagnosed(fault)
        slots = [
            slot for part in trial.request.parts for slot in part if slot[1] in beat.indices
        ] or trial.slots
        if beat.index >= 0:  # which may have been drawn into another sample
            slots = [slot for slot in slots if slot[1] == beat.index] or [(beat.index, beat.index)]
        dies = partial(self._dies, trial, with_model=fault.stage is None)
        if not dies(slots):
            what = "its sample passes alone" if len(slots) == 1 else "its batch passes"
            return _with_note(fault, f"{what}, in a process of its own, so no sample is blamed")
        self.lethal = fault.suspects
        if all(dies([other]) for other in list(islice(trial.strangers(), 3)) or slots[:0]):
            return _with_note(fault, "it happens again with other samples too, so none is blamed")
        guilty = tuple(
            trial.reader.refer(index) for _, index in (slots if len(slots) == 1 else bisect(slots, dies))
        )
        self.lethal = guilty or fault.suspects
        what = f"takes over {self._seconds:g} s" if fault.kind == "hang" else "happens again"
        fault = replace(fault, samples=guilty, suspects=() if guilty else fault.suspects, help=())
        return _with_note(
            fault, f"it {what} in a process of its own" + ", with no other sample" * bool(guilty)
        )

    def _diagnosed(self, fault: Fault) -> Fault:
        """A GPU reports an error late, so each step since the last verdict is tried, on the CPU."""
        beat = self.crash.first
        for step in range(beat.settled, beat.step + 1):
            draft = run_apart(partial(_diagnose, self._trial(step)), 10 * _MOST_SECONDS).result
            if isinstance(draft, Draft):
                told = {
                    name: getattr(draft, name)
                    for name in ("samples", "suspects", "stage", "layer", "picture")
                }
                notes = (fault.headline, "the replay ran on the CPU", *draft.notes, *fault.notes)
                return replace(
                    fault, **told, headline=draft.headline, step=step, notes=notes, help=tuple(draft.help)
                )
        return _with_note(fault, "the same batch passes on the CPU, so no sample is blamed")

    def _dies(self, trial: Trial, slots: Sequence[Slot], with_model: bool) -> bool:
        trial.clock.tick()
        if with_model:
            return not run_apart(partial(_attempt, trial, slots), self._seconds * 10).survived
        return not run_apart(partial(_read, trial.reader, trial.request, slots), self._seconds).survived

    @property
    def _seconds(self) -> float:
        return min(self.hang_seconds, _MOST_SECONDS) if self.crash.first.ending == "hung" else _MOST_SECONDS

    def _trial(self, step: int) -> Trial:
        """With nothing of the run in it, so that it can be pickled."""
        replay, beat, split = self.replay, self.crash.first, self.crash.split
        if split == "train":
            request = replay.request(step)
        else:
            request = Request(0, 0, [[(index, index) for index in beat.indices or [beat.index]]])
        bare = replace(
            replay, journal=None, turn=nullcontext, enter_training=replay.task.model.train, weights=dict
        )
        part = request.owners.index(beat.rank) if beat.rank in request.owners else 0
        return Trial(bare, bare.reader(split), request, Clock(_SECONDS_FOR_ALL), part)


def _read(reader: Reader, request: Request, slots: Sequence[Slot]) -> None:
    with suppress(Exception):
        rebuild(reader, request, slots)


def _attempt(trial: Trial, slots: Sequence[Slot]) -> None:
    trial.attempt(list(slots) * (2 if len(slots) == 1 else 1))  # or BatchNorm would raise first


def _diagnose(trial: Trial) -> Draft | None:
    if not (failed := trial.attempt(trial.slots)).failed:
        return None
    incident: Incident = incident_of(trial, failed, trial.request.step)
    return diagnose(trial.replay, incident, trial.clock)


def _with_note(fault: Fault, note: str) -> Fault:
    return replace(fault, notes=(*fault.notes, note))
