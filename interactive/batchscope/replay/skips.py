"""The samples that a run skips. They are known by their sources, since indices shift when a file goes."""

from bisect import bisect_right, insort
from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import Any

from ..data.sample_lookup import SampleLookup
from ..data.sampler import Relabel, StepSampler
from ..store.events import DecisionEvent, FaultEvent, SkipEvent
from ..store.journal import Journal
from ..task.task import Task
from ..utils.sample_ref import SampleRef

_step_of = itemgetter(0)


class Skips:
    """Finds the samples of a journal's skip events in the datasets as they are now."""

    def __init__(self, train: Any, val: Any = None) -> None:
        self._lookups = {"train": SampleLookup(train), "val": SampleLookup(val)}
        self._skips: dict[str, list[tuple[int, int]]] = {"train": [], "val": []}  # steps and indices
        self._latest: dict[str, frozenset[int]] = {}  # by split
        self._latest_count: dict[str, int] = {}
        self._events_seen = 0

    def at(self, step: float, split: str, journal: Journal) -> frozenset[int]:
        """Returns the indices that are skipped at that step."""
        for event in journal.of_kind(SkipEvent)[self._events_seen :]:
            self._add(event)
        skips = self._skips[split]
        if (count := bisect_right(skips, step, key=_step_of)) != self._latest_count.get(split):
            self._latest[split] = frozenset(index for _, index in skips[:count])
            self._latest_count[split] = count
        return self._latest[split]

    def _add(self, event: SkipEvent) -> None:
        for sample in () if event.batches else event.samples:
            if (index := self._lookups[sample.split].find(sample.source, sample.index)) is not None:
                insort(self._skips[sample.split], (event.step, index))
        self._events_seen += 1
        self._latest_count.clear()


class Decisions:
    """Finds the samples that a review of labels has skipped or relabelled. The last decision holds."""

    def __init__(self, task: Task) -> None:
        self._lookup, self._steps = SampleLookup(task.train), list[int]()
        self._known: tuple[int, int] = 0, 0  # how many events there are, and how many are in effect
        self._effect: tuple[frozenset[int], dict[int, Relabel]] = frozenset(), {}

    def at(self, step: float, journal: Journal) -> tuple[frozenset[int], dict[int, Relabel]]:
        """Returns the indices that are skipped at that step, and the new labels."""
        events = journal.of_kind(DecisionEvent)
        if len(events) != len(self._steps):
            self._steps = sorted(event.step for event in events)
        if (known := (len(events), bisect_right(self._steps, step))) != self._known:
            latest = {self.index_of(each.sample): each for each in events if each.step <= step}
            applied = {index: each for index, each in latest.items() if index is not None and each.is_applied}
            skipped = frozenset(index for index, each in applied.items() if each.action == "skip")
            labels = {
                index: (each.position, each.label)
                for index, each in applied.items()
                if each.label is not None
            }
            self._known, self._effect = known, (skipped, labels)
        return self._effect

    def index_of(self, sample: SampleRef) -> int | None:
        return self._lookup.find(sample.source, sample.index)


def newest_decisions(journal: Journal) -> list[DecisionEvent]:
    """Returns the last decision on each sample."""
    return list({event.sample.index: event for event in journal.of_kind(DecisionEvent)}.values())


def original_indices(samples: Iterable[SampleRef], sampler: StepSampler) -> tuple[int | None, ...]:
    """Returns each training sample's index in the dataset with which the run began."""
    return tuple(sampler.first_index_of(each.index) if each.split == "train" else None for each in samples)


def sampler_for(task: Task, batch_size: int, seed: int, journal: Journal, size: int) -> StepSampler:
    """Builds the sampler of a run that began with `size` samples.

    The sampler has that size only if all samples that have been deleted since were blamed or skipped.
    """
    gone = _deleted(journal, task.train, size) if task.sampler is None else ()
    return StepSampler(len(task.train) + len(gone), batch_size, seed, task.sampler, gone, task.lengths())


def _deleted(journal: Journal, dataset: Any, size: int) -> tuple[int, ...]:
    lookup, named = SampleLookup(dataset), dict(_blamed_or_skipped(journal)) if len(dataset) < size else {}
    gone = sorted(place for place, source in named.items() if lookup.find(source, place) is None)
    return tuple(gone) if len(dataset) + len(gone) == size else ()


def _blamed_or_skipped(journal: Journal) -> Iterator[tuple[int, str]]:
    lists = [(event.places, event.fault.samples) for event in journal.of_kind(FaultEvent)]
    for places, samples in lists + [(event.places, event.samples) for event in journal.of_kind(SkipEvent)]:
        for place, sample in zip(places, samples, strict=False):
            if place is not None:
                yield place, sample.source
