"""Reproduces a crash or a hang with the samples of the lost process, each time in a process of its own."""

import sys
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import islice

from ...data.sampler import BatchSpec, Slot
from ...replay.replay import Replay
from ...replay.step_source import StepSource
from ...utils.messages import error_text
from ..bisect import bisect
from ..records import Diagnosis
from ..trial import Deadline, DeadlineExceeded, Trial
from ..wording import Evidence
from .device_error import Suspect, diagnose_first_error, suspects_of
from .first_failure import CrashError
from .isolation import run_isolated

_MOST_SECONDS = 30  # for a sample that may hang; ten times that for a pass of the model
_SECONDS_FOR_ALL = 300
_MOST_SUSPECTS = 1000  # batches


def diagnose_crash(replay: Replay, crash: CrashError, hang_seconds: float) -> Diagnosis:
    """Looks for the samples that killed a process. Whatever becomes of that, the diagnosis has the crash."""
    diagnosis = crash.diagnosis(lambda index, split: replay.reader(split).sample_ref(index))
    seconds = min(hang_seconds, _MOST_SECONDS) if crash.first.ending == "hung" else _MOST_SECONDS
    try:
        if diagnosis.suspects:
            search = _CrashSearch(replay, crash, seconds, diagnosis)
            (search.replay_error if crash.first.ending == "raised" else search.bisect_samples)()
    except DeadlineExceeded:
        diagnosis.add(Evidence.SEARCH_TIMED_OUT(seconds=_SECONDS_FOR_ALL))
    except Exception as error:  # the task may be one that can't be sent to another process
        diagnosis.add(Evidence.NOT_REPLAYED(error=error_text(error)))
    return diagnosis


@dataclass
class _CrashSearch:
    """Fills in the diagnosis of one crash. `seconds` is how long a sample may take to read."""

    replay: Replay
    crash: CrashError
    seconds: float
    diagnosis: Diagnosis

    def bisect_samples(self) -> None:
        diagnosis, last, trial = self.diagnosis, self.crash.first, self._trial(self.crash.first.step)
        slots = [slot for part in trial.spec.parts for slot in part if slot[1] in last.indices] or trial.slots
        if last.index >= 0:  # which may have been drawn into another sample
            slots = [slot for slot in slots if slot[1] == last.index] or [(last.index, last.index)]
        dies = partial(self._dies, trial)
        if not dies(slots):
            diagnosis.add(Evidence.PASSES_IN_ISOLATION(count=len(slots)))
            return
        diagnosis.lethal = diagnosis.suspects
        if all(dies([other]) for other in list(islice(trial.other_samples(), 3))):
            diagnosis.add(Evidence.RECURS_WITH_OTHERS())
            return
        if culprits := slots if len(slots) == 1 else bisect(slots, dies):
            diagnosis.samples = diagnosis.lethal = tuple(trial.sample_ref(index) for _, index in culprits)
            diagnosis.suspects = ()
        diagnosis.help.clear()
        how = f"takes over {self.seconds:g} s" if diagnosis.kind == "hang" else "happens again"
        diagnosis.add(Evidence.RECURS_IN_ISOLATION(how=how, alone=bool(culprits)))

    def replay_error(self) -> None:
        """Tries the batches that the GPU had been given, on the CPU, since a GPU reports an error late."""
        diagnosis, last = self.diagnosis, self.crash.first
        evaluated = None if self.crash.split == "train" else min(last.indices, default=sys.maxsize)
        steps = range(last.settled, last.step + 1)
        suspects = list(islice(suspects_of(self.replay, steps, evaluated), _MOST_SUSPECTS))
        search = partial(_diagnose, self._bare_replay(), suspects)
        if not isinstance(found := run_isolated(search, 10 * _MOST_SECONDS).result, Diagnosis):
            diagnosis.add(Evidence.PASSES_ON_CPU())
            return
        diagnosis.evidence[:0] = [diagnosis.cause, Evidence.REPLAYED_ON_CPU(), *found.evidence]
        for name in ("cause", "help", "step", "samples", "suspects", "stage", "layer", "picture"):
            setattr(diagnosis, name, getattr(found, name))

    def _dies(self, trial: Trial, slots: Sequence[Slot]) -> bool:
        trial.deadline.check()
        if self.diagnosis.stage is None:  # it died in the model
            return not run_isolated(partial(_attempt, trial, slots), self.seconds * 10).survived
        return not run_isolated(partial(_read, trial, slots), self.seconds).survived

    def _bare_replay(self) -> Replay:
        """Makes a replay that holds nothing of the run, so that it can be pickled."""
        task, source = self.replay.task, StepSource(self.replay.sampler)
        return Replay(task, source, self.replay.hardware, nullcontext, enter_training=task.model.train)

    def _trial(self, step: int) -> Trial:
        replay, last, split = self.replay, self.crash.first, self.crash.split
        if split == "train":
            spec = replay.spec(step)
        else:
            spec = BatchSpec(0, 0, [[(index, index) for index in last.indices or [last.index]]])
        bare = self._bare_replay()
        part = spec.owners.index(last.rank) if last.rank in spec.owners else 0
        return Trial(bare, bare.reader(split), spec, Deadline(_SECONDS_FOR_ALL), part)


def _read(trial: Trial, slots: Sequence[Slot]) -> None:
    trial.read(slots)


def _attempt(trial: Trial, slots: Sequence[Slot]) -> None:
    trial.attempt(list(slots) * (2 if len(slots) == 1 else 1))  # or BatchNorm would raise first


def _diagnose(replay: Replay, suspects: list[Suspect]) -> Diagnosis | None:
    return diagnose_first_error(replay, suspects, Deadline(_SECONDS_FOR_ALL / 3))
