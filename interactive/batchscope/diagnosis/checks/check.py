"""The work of `bs.check`: takes every sample through every stage, and looks for what would do harm."""

import time
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import cache, partial
from itertools import chain, cycle, islice
from typing import Any

import numpy as np

from ...data.sampler import BatchSpec, Slot, sequential_specs
from ...data.sources import innermost
from ...data.stage_trace import StageTracer
from ...replay.replay import Replay
from ...replay.standalone import replay_of
from ...task.spans import positive
from ...task.task import Task
from ...utils.display import views
from ...utils.fault import Fault
from ...utils.reachable import is_users
from ...values.depiction import Depiction
from ..bisect import SearchResult, search
from ..diagnose import diagnose
from ..incident import Incident
from ..leak import leak_between_samples
from ..learning.checks import tokens
from ..learning.evidence import Effort, Evidence
from ..learning.registry import all_checks
from ..learning.results import CheckResults, run_checks
from ..trial import Deadline, Trial
from ..wording import Advice, Cause
from . import carried_state
from .collated_boxes import boxes_on_wrong_images
from .determinism import unrepeatable
from .preflight import preflight
from .report import Findings, Report
from .sample_values import SampleValueChecks

_BATCH_SIZE = 7  # unlike most sizes of other axes, so that the batch's can be told
_SECONDS_FOR_THE_MODEL = {"train": 60.0, "val": 20.0}
_SECONDS_FOR_A_CASE = 60
_SECONDS_BEFORE_LEARNING = 3.0
_SECONDS_BETWEEN_SHOWINGS = 1.0
_BATCHES_READ_AGAIN = 4
_TASK_CHECKS = 3  # for a leak, for a graph that outlives its step, and those before training


def check_task(task_or_dataset: Any, batch_size: int | None, seed: int) -> Report:
    size = _BATCH_SIZE if batch_size is None else positive(batch_size, "batch_size")
    notes = []
    if isinstance(task := task_or_dataset, Task) and hasattr(task.train, "_whole_batches"):
        task_or_dataset, size, batch_size = copy(task), 1, 1
        task_or_dataset.train = task.train._whole_batches()
        notes.append("The loader's samples can't be read again, so each of its newest batches counts as one.")
    if isinstance(task_or_dataset, Task) and not task_or_dataset._has_loss:
        notes.append(f"Only the dataset was checked. {task_or_dataset._loss_caveat}")
        return _Checker(replay_of(task_or_dataset.train, size, seed), False, notes).report()
    replay = replay_of(task_or_dataset, size, seed)
    if batch_size is None and replay.collates:
        first = Trial(replay, replay.reader(), replay.spec(0), Deadline(np.inf))
        if required := carried_state.required_batch_size(first):
            note = f"The task takes only some batch sizes, so {required:,} was used. `batch_size=` sets it."
            return _Checker(replay_of(task_or_dataset, required, seed), True, [note]).report()
    return _Checker(replay, batch_size is not None, notes).report()


@cache
def _kinds_of_tokens() -> set[str]:
    return {each.kind for each in all_checks() if each.function.__module__ == tokens.__name__}


class _Checker:
    """Goes through a task's datasets once, and collects the findings."""

    def __init__(self, replay: Replay, size_is_given: bool, notes: Sequence[str] = ()) -> None:
        self._replay, self._size_is_given = replay, size_is_given
        self._findings = Findings()
        self._values = SampleValueChecks(self._findings, replay.field_types)
        self._seconds_left, self._through_model = dict(_SECONDS_FOR_THE_MODEL), 0
        self._valid: list[Slot] = []
        self._notes = list(notes)
        self._figures: list[Depiction] = []
        self._own: list[Any] = []
        self._learning: CheckResults | None = None
        self._learning_faults: list[Fault] = []
        self._next_showing = time.perf_counter() + _SECONDS_BETWEEN_SHOWINGS

    def report(self) -> Report:
        """Runs the checks, the quick ones first, and shows what they find meanwhile."""
        replay = self._replay
        with replay.hold_model(), views().findings_so_far() as self._show:
            self._own = self._own_checks()
            self._check_samples()
            if self._learning is None:
                self._check_learning()
            if replay.collates:
                with views().progress("Checking the batches", _TASK_CHECKS, "checks") as advance:
                    self._check_task(advance)
        self._add_own_findings()
        results = self._add_learning_findings()
        if 0 < self._through_model < len(replay.task.train):
            self._notes.insert(0, f"The first {self._through_model:,} also went through the model.")
        return Report(replay, self._findings.faults(), self._notes, self._figures, results)

    def _check_samples(self) -> None:
        replay, started = self._replay, time.perf_counter()
        splits = ["train"] if replay.task.val is None else ["train", "val"]
        with views().progress("Checking", sum(map(replay.epoch_size, splits))) as advance:
            for count in chain.from_iterable(map(self._check_split, splits)):
                self._advance(advance, count)
                # A fault of the model or the loss shouldn't wait for the last sample of a large dataset.
                is_late = time.perf_counter() - started > _SECONDS_BEFORE_LEARNING
                if is_late and self._learning is None and self._through_model and self._valid:
                    self._check_learning()
        self._values.finish()

    def _advance(self, advance: Callable[[int], object], count: int) -> None:
        """Advances a progress bar, and shows the findings so far if that is due."""
        advance(count)
        if time.perf_counter() >= self._next_showing:
            own = [each for each in self._own if isinstance(each, Fault)]
            if faults := [*own, *self._findings.faults(), *self._learning_faults]:
                self._show(faults)
            self._next_showing = time.perf_counter() + _SECONDS_BETWEEN_SHOWINGS

    def _check_learning(self) -> None:
        """Runs those checks of `run.diagnose()` that need no run, if the model has taken a batch."""
        checks = [each for each in all_checks() if not each.needs_run]
        if not (self._through_model and self._valid):
            if self._replay.decoder is None:
                return
            checks = [each for each in checks if each.kind in _kinds_of_tokens()]  # why a loss has no token
        if caveat := self._replay.task._loss_caveat:
            self._notes.append(f"What goes into the loss was not checked. {caveat}")
            self._learning = CheckResults()
            return
        evidence = Evidence(lambda: self._replay, None, Deadline(_SECONDS_FOR_A_CASE), Effort.THOROUGH)
        self._learning_faults = evidence.faults  # which grows as the checks run
        with views().progress("Checking the model and the loss", len(checks), "checks") as advance:
            self._learning = run_checks(checks, evidence, partial(self._advance, advance))
        self._notes.append("Whether the model learns is for run.diagnose() to check.")

    def _add_learning_findings(self) -> CheckResults:
        results = self._learning or CheckResults()
        named = {sample for samples in self._findings.samples.values() for sample in samples}
        for fault in results.faults:
            # Samples that are named already would be told twice, unless this tells of their tokens.
            if fault.kind in _kinds_of_tokens() or not (fault.samples and named.issuperset(fault.samples)):
                self._findings.add(("learning", fault.kind), fault)
        return results

    def _own_checks(self) -> list[Any]:
        """Returns what the task's own `checks` finds, or else the dataset's."""
        task = self._replay.task
        with self._replay.reading():
            of_its_kind = getattr(innermost(task.train, 0)[0], "checks", lambda _: ())
            return list(task.checks()) or list(of_its_kind(task.train))

    def _add_own_findings(self) -> None:
        notes = []
        for number, found in enumerate(self._own):
            if isinstance(found, Fault):
                self._findings.add(("own", number), found)
            elif isinstance(found, Depiction):
                self._figures.append(found)
            else:
                notes.append(found)
        self._notes[:0] = notes

    def _check_split(self, split: str) -> Iterator[int]:
        """Checks a split batch by batch, and yields the number of samples in each."""
        reader = self._replay.reader(split)
        for spec in sequential_specs(len(reader.dataset), self._replay.samples_per_pass):
            trial = Trial(self._replay, reader, spec, Deadline(np.inf))
            with self._replay.reading():
                traces = {slot: StageTracer(reader, spec).trace_sample(slot) for slot in trial.slots}
            readable = [slot for slot, stages in traces.items() if not stages[-1].error]
            for slot in sorted(traces.keys() - readable):
                record = traces[slot][-1]
                self._add_unread(("reader", split, record.name, type(record.error)), trial, slot)
            flawed = self._values.add(trial, traces)
            if spec.step < _BATCHES_READ_AGAIN and (fault := unrepeatable(trial, readable)):
                self._findings.add((fault.kind, fault.stage), fault)
            if self._replay.collates and (valid := [slot for slot in readable if slot not in flawed]):
                for batch in self._batches_of(valid, split):
                    self._check_batch(replace(trial, spec=replace(spec, parts=[batch])))
            yield len(traces)

    def _batches_of(self, slots: list[Slot], split: str) -> list[list[Slot]]:
        size, earlier = self._replay.samples_per_pass, self._valid if split == "train" else []
        if split == "train" and is_users(type(self._replay.task.sampler).__module__):
            # It may be what keeps samples of different sizes apart.
            return [[slot] * (size if self._size_is_given else 2) for slot in slots]
        if self._size_is_given:
            return [list(islice(chain(slots, earlier, cycle(slots)), size))]
        batch = slots + earlier[:1]  # so that none is alone, and all are compared
        return [batch * 2 if len(batch) == 1 else batch]

    def _check_batch(self, trial: Trial) -> None:
        split, slots, started = trial.reader.split, trial.slots, time.perf_counter()
        if self._seconds_left[split] > 0:
            failed = trial.fails(slots)
            self._seconds_left[split] -= time.perf_counter() - started
            self._through_model = max(slots)[1] + 1 if split == "train" else self._through_model
        else:
            failed = trial.read(slots).error is not None
        if failed:
            self._add_batch_failure(trial)
        elif split == "train" and len(self._valid) < 4 * max(_BATCH_SIZE, len(slots)):
            self._valid = list(dict.fromkeys(self._valid + slots))

    def _add_batch_failure(self, trial: Trial) -> None:
        failed, found, split = trial.attempt(trial.slots), SearchResult(), trial.reader.split
        key = "batch", split, failed.stage, type(failed.error)
        if key in self._findings:
            if self._findings.samples[key]:  # or it is no sample's fault, and has been told
                search(trial, failed, found)
                self._findings.samples[key].update(dict.fromkeys(map(trial.sample_ref, found.culprits)))
            return
        fault = self._diagnosed(trial.incident(failed, None))
        if split == "val" and not fault.samples and not failed.stage:
            self._seconds_left[split] = 0  # an evaluation may need all its data
        elif fault.kind == "batch_size" and not self._size_is_given:
            self._seconds_left, self._through_model = dict.fromkeys(self._seconds_left, 0), 0
            note = "The task takes only some batch sizes, so its model was not tried: give `batch_size=`."
            self._notes = list(dict.fromkeys([*self._notes, note]))
        elif not (fault.samples or fault.help or self._size_is_given):
            self._findings.add(key, replace(fault, help=(*fault.help, str(Advice.CHECK_BATCH_SIZE()))))
        else:
            self._findings.add(key, fault)

    def _add_unread(self, key: object, trial: Trial, slot: Slot) -> None:
        """Adds a sample that can't be read. Only the first of a kind is diagnosed."""
        failed = trial.attempt([slot])
        if (error := failed.rebuilt.error) and error.indices != [slot[1]]:
            return  # it drew a bad sample, which has its own turn
        if key not in self._findings and failed.failed:
            self._findings.add(key, self._diagnosed(trial.incident(failed, None)))
        elif error:
            self._findings.samples[key][trial.sample_ref(slot[1])] = None

    def _check_task(self, advance: Callable[[int], object]) -> None:
        replay, findings, empty = self._replay, self._findings, self._values.without_boxes
        trial = Trial(replay, replay.reader(), BatchSpec(0, 0, [self._valid]), Deadline(np.inf))
        size = replay.samples_per_pass
        if empty and (others := [slot for slot in self._valid if slot not in empty][: size - 1]):
            findings.add("collate", boxes_on_wrong_images(trial, empty + others))
        findings.add("leak", leak_between_samples(trial, self._valid[:size]))
        self._advance(advance, 1)
        if valid := self._valid[:size]:
            findings.add(
                "graph", carried_state.graph_outlives_step(replace(trial, spec=BatchSpec(0, 0, [valid])))
            )
        self._advance(advance, 1)
        for found in preflight(replay, _SECONDS_FOR_A_CASE, steps=400, batch_size_is_known=False):
            if isinstance(found, Fault):
                findings.add((found.kind, found.stage), found)
            elif not found.stage and (key := ("ahead", found.kind)) not in findings:
                fault = self._diagnosed(replace(found, step=None, foreseen_step=None))
                is_told = fault.samples and any(
                    fault.samples[0] in each for each in findings.samples.values()
                )
                if not is_told and (fault.kind != "batch_size" or self._size_is_given):
                    findings.add(key, fault)

    def _diagnosed(self, incident: Incident) -> Fault:
        diagnosis = diagnose(self._replay, incident, Deadline(_SECONDS_FOR_A_CASE))
        if diagnosis.cause.kind is Cause.BOX_FORMAT:
            self._values.ignore_boxes()
        return diagnosis.to_fault()
