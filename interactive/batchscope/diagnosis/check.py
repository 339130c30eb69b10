"""Takes every sample through every stage, and looks for what would fail, or do harm in silence."""

import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from .. import display
from ..inspecting.text import Inspector
from ..notices import counted
from ..reading.order import Request, Slot, in_turn
from ..reading.sources import innermost
from ..reading.walk import Stop, Walk
from ..samples import SampleRef
from ..values.boxes import find_boxes
from ..values.fields import as_array, parts_of
from . import twins
from .case import diagnose
from .emptiness import emptied
from .fault import Fault
from .incident import Incident
from .oddities import BOX_KINDS, are_boxes, by_stage, keyed, of_boxes, origins
from .preflight import incident_of, preflight
from .repeating import unrepeatable
from .search import Finding, search
from .trial import Clock, Trial

if TYPE_CHECKING:
    from ..training.replay import Replay

BATCH_SIZE = 7  # unlike most sizes of other axes, so that the batch's can be told
_SECONDS_FOR_THE_MODEL = 60
_SECONDS_FOR_A_CASE = 60
_BATCHES_READ_AGAIN = 4
_TITLES = {
    "box_area": "a box has no area",
    "box_centre": "a box's centre is not inside its image",
    "not_finite": "values are not finite",
}


class Report(Inspector):
    """`faults` has one for each kind of finding, with all the `samples` that have it. Errors come first."""

    def __init__(self, replay: "Replay", faults: list[Fault], notes: list[str]) -> None:
        self._replay, self.notes = replay, notes
        self.faults = sorted(faults, key=lambda fault: fault.severity != "error")

    @property
    def title(self) -> str:
        task = self._replay.task
        samples = counted(len(task.train) + (0 if task.val is None else len(task.val)), "sample")
        return f"{counted(len(self.faults), 'finding') if self.faults else 'Nothing is wrong'} in {samples}."

    def __str__(self) -> str:
        return "\n\n".join([" ".join([self.title, *self.notes]), *map(str, self.faults)])


class Check:
    def __init__(self, replay: "Replay") -> None:
        self._replay = replay
        self._groups: dict[object, Fault] = {}
        self._samples: dict[object, dict[SampleRef, None]] = {}
        self._model_seconds, self._modelled = 0.0, 0
        self._empty: list[Slot] = []
        self._sound: list[Slot] = []
        self._recent: dict[Slot, list[Stop]] = {}  # company for a short last batch

    def report(self) -> Report:
        replay = self._replay
        splits = ["train"] + ["val"] * (replay.task.val is not None)
        with replay.turn(), display.progress("Checking", sum(map(replay.epoch_size, splits))) as advance:
            for split in splits:
                self._check_split(split, advance)
            if replay.collates:
                self._check_task()
            own = list(self._own_findings())
        for number, fault in enumerate(own):
            self._add(("own", number), fault if isinstance(fault, Fault) else None)
        size, faults = len(replay.task.train), []
        for key, fault in self._groups.items():
            samples = tuple(self._samples[key])
            count = f" ({counted(len(samples), 'sample')} in all)" * (len(samples) > 1)
            faults.append(replace(fault, headline=fault.headline + count, samples=samples))
        partly = replay.collates and self._modelled < size
        notes = [f"The first {self._modelled:,} also went through the model."] * partly
        return Report(replay, faults, notes + [remark for remark in own if isinstance(remark, str)])

    def _own_findings(self) -> Iterable[Fault | str]:
        """Those of the task, or else of the kind of data set."""
        task = self._replay.task
        with self._replay.reading():
            of_its_kind = getattr(innermost(task.train, 0)[0], "checks", lambda _: ())
            return list(task.checks()) or list(of_its_kind(task.train))

    def _check_split(self, split: str, advance: Callable[[int], object]) -> None:
        reader = self._replay.reader(split)
        for request in in_turn(len(reader.dataset), BATCH_SIZE):
            trial = Trial(self._replay, reader, request, Clock(np.inf))
            with self._replay.reading():
                walks = {slot: Walk(reader, request).through_sample(slot) for slot in trial.slots}
            readable = [slot for slot, stops in walks.items() if not stops[-1].error]
            for slot in walks.keys() - readable:
                stop = walks[slot][-1]
                self._add_failure(("reader", split, stop.name, type(stop.error)), trial, [slot], slot)
            flawed = self._check_values(trial, walks)
            self._check_lengths(trial, walks)
            sound = [slot for slot in readable if slot not in flawed]
            if request.step < _BATCHES_READ_AGAIN and (fault := unrepeatable(trial, readable)):
                self._add((fault.kind, fault.stage), fault)
            if self._replay.collates and sound:
                self._check_batch(trial, sound)
            advance(len(walks))

    def _check_values(self, trial: Trial, walks: dict[Slot, list[Stop]]) -> set[Slot]:
        """Returns the samples whose values are not finite, which need no model to tell."""
        slots = [slot for slot, stops in walks.items() if any(keyed(stops))]
        usual, suspects = by_stage(list(walks.values())), set[Slot]()
        for key in usual:
            owners = [slot for slot in slots if key in dict(keyed(walks[slot]))]
            found = find_boxes(usual[key], needs_image=False)
            if are_boxes(found):
                suspects |= {
                    slot for slot, boxes in zip(owners, found, strict=True) if boxes and any(of_boxes(boxes))
                }
                if trial.reader.split == "train" and not self._empty:
                    self._empty = [slot for slot, boxes in zip(owners, found, strict=True) if not boxes][:1]
        flawed = {
            slot for slot in slots if not walks[slot][-1].error and _has_no_number(walks[slot][-1].after)
        }
        peers = [walks[slot] for slot in slots if slot not in suspects | flawed]
        for slot in sorted(suspects | flawed):
            for origin in origins(walks[slot], peers):
                if (kind := origin.oddity.kind) in BOX_KINDS or (kind == "not_finite" and slot in flawed):
                    sample, stage = trial.reader.refer(slot[1]), origin.stop.name
                    where = "in the file" if origin.is_in_the_file else f"after {stage}"
                    fault = Fault(
                        kind=kind,
                        severity="warning" if kind == "box_area" else "error",
                        headline=f"{_TITLES[kind]}, {where}",
                        stage=stage,
                        samples=(sample,),
                        notes=(f"{sample}: {origin}",),
                    )
                    self._add((kind, stage), fault)
        return flawed

    def _check_lengths(self, trial: Trial, walks: dict[Slot, list[Stop]]) -> None:
        self._recent = dict(
            [*self._recent.items(), *walks.items()][-2 * BATCH_SIZE :] if trial.request.step else walks
        )
        for slot, stop, name in emptied(self._recent if len(walks) < BATCH_SIZE else walks):
            how = "is empty in the file" if stop.before is None else f"is empty after {stop.name}"
            fault = Fault(
                kind="empty",
                severity="warning",
                headline=f"a sequence {how}",
                stage=stop.name,
                samples=(trial.reader.refer(slot[1]),),
                notes=(
                    f"{name} has nothing in it: packing raises on that, and a last step would be padding",
                ),
            )
            self._add(("empty", stop.name), fault)

    def _check_batch(self, trial: Trial, slots: list[Slot]) -> None:
        split = trial.reader.split
        # Beside a sample of an earlier batch, so that none is alone and all are compared.
        batch = slots + (self._sound[:1] if split == "train" else [])
        batch = batch * 2 if len(batch) == 1 else batch
        with_model = split == "train" and self._model_seconds < _SECONDS_FOR_THE_MODEL
        started = time.perf_counter()
        failed = trial.fails(batch) if with_model else trial.read(batch).error is not None
        if with_model:
            self._model_seconds += time.perf_counter() - started
            self._modelled = trial.slots[-1][1] + 1
        if failed:
            self._add_batch_failure(replace(trial, request=replace(trial.request, parts=[batch])))
        elif split == "train":
            self._sound += slots[: 4 * BATCH_SIZE - len(self._sound)]

    def _add_batch_failure(self, trial: Trial) -> None:
        failed, found = trial.attempt(trial.slots), Finding()
        key = "batch", trial.reader.split, failed.stage, type(failed.error)
        if key in self._groups and not self._samples[key]:
            return  # it is no sample's fault, and has been told
        if key not in self._groups:
            self._add_incident(key, incident_of(trial, failed, None))
            return
        search(trial, failed, found)
        self._samples[key].update(dict.fromkeys(map(trial.reader.refer, found.guilty)))

    def _add_failure(self, key: object, trial: Trial, slots: list[Slot], slot: Slot) -> None:
        """Only the first of a kind is explained."""
        failed = trial.attempt(slots)
        if key not in self._groups and failed.failed:
            self._add_incident(key, incident_of(trial, failed, None))
        elif error := failed.rebuilt.error:
            self._samples[key][trial.reader.refer(error.indices[0])] = None

    def _check_task(self) -> None:
        replay = self._replay
        trial = Trial(replay, replay.reader(), Request(0, 0, [self._sound]), Clock(np.inf))
        if self._empty and (
            others := [slot for slot in self._sound if slot not in self._empty][: BATCH_SIZE - 1]
        ):
            self._add("collate", twins.boxes_changing_hands(trial, self._empty + others))
        self._add("leak", twins.leak_between_samples(trial, self._sound[:BATCH_SIZE]))
        for found in preflight(replay, _SECONDS_FOR_A_CASE, steps=400, batch_size_is_known=False):
            if isinstance(found, Fault):
                self._add((found.kind, found.stage), found)
            elif not found.stage:
                self._add_incident(("ahead", found.kind), replace(found, step=None, foreseen_step=None))

    def _add_incident(self, key: object, incident: Incident) -> None:
        if key not in self._groups:
            self._add(key, diagnose(self._replay, incident, Clock(_SECONDS_FOR_A_CASE)).finished(incident))

    def _add(self, key: object, fault: Fault | None) -> None:
        if fault is not None:
            self._groups.setdefault(key, fault)
            self._samples.setdefault(key, {}).update(dict.fromkeys(fault.samples))


def _has_no_number(sample: object) -> bool:
    """-inf is how masks are written."""
    arrays = (as_array(part) for _, part in parts_of(sample))
    return any(
        array is not None and array.dtype.kind == "f" and not (array < np.inf).all() for array in arrays
    )
