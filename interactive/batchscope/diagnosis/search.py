"""Finds the samples without which a batch passes.

A sample is tried in the company of others that are known to pass. Alone, an image of an odd size would
pass collate, and any sample would fail BatchNorm.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import cycle, islice

from ..reading.order import Slot
from .trial import Attempt, Trial

_PAIRS_TRIED = 5


@dataclass
class Finding:
    """Args:
    slots: Those at which the batch fails.
    guilty: The samples to blame: those slots' own, or others that they drew.
    company: Samples that pass. Empty if none were found, so that the fault is no sample's.
    fails_at_its_size: Others pass in a batch of another size, but not in one of this.
    rest_passes: What is left of the batch was seen to pass.
    """

    slots: list[Slot] = field(default_factory=list)
    guilty: list[int] = field(default_factory=list)
    company: list[Slot] = field(default_factory=list)
    fails_at_its_size: bool = False
    rest_passes: bool = False


def search(trial: Trial, failed: Attempt, found: Finding) -> None:
    """Fills `found` as it goes."""
    unread, rest = failed.rebuilt.unread, failed.rebuilt.slots
    if unread and _nothing_can_be_read(trial, failed):
        return
    found.slots += unread
    for slot, error in unread.items():
        drew_the_culprit = error.indices != [slot[1]]
        found.guilty += (
            error.indices if drew_the_culprit else _among_drawn(trial, slot, _good_index(trial, rest))
        )
    if unread and (not rest or not trial.fails(rest)):
        found.company, found.rest_passes = rest, bool(rest)
        return
    found.company = next((group for group in _companies(trial, rest) if not trial.fails(group)), [])
    if found.company:
        _search_in_company(trial, rest, found)


def bisect(suspects: Sequence[Slot], fails: Callable[[Sequence[Slot]], bool]) -> list[Slot]:
    if len(suspects) == 1:
        return list(suspects) if fails(suspects) else []
    halves = suspects[: len(suspects) // 2], suspects[len(suspects) // 2 :]
    return [slot for half in halves if len(half) == 1 or fails(half) for slot in bisect(half, fails)]


def _search_in_company(trial: Trial, slots: list[Slot], found: Finding) -> None:
    def at_full_size(group: Sequence[Slot]) -> list[Slot]:
        return [*group, *islice(cycle(found.company), len(slots) - len(group))]

    def beside_company(group: Sequence[Slot]) -> list[Slot]:
        return [*group, *found.company]

    # Small batches are quicker, but a sample may do harm only in a full one.
    for filled in [beside_company, at_full_size][len(found.company) > 2 :]:
        if filled is at_full_size and trial.fails(at_full_size([])):
            found.fails_at_its_size = True
            return
        culprits = bisect(slots, lambda group: trial.fails(filled(group)))  # noqa: B023
        rest = [slot for slot in slots if slot not in culprits]
        found.rest_passes = bool(culprits and rest) and not trial.fails(rest)
        if found.rest_passes or (
            culprits and not trial.fails(at_full_size(rest) + found.company * (len(slots) < 2))
        ):
            found.slots += culprits
            for slot in culprits:
                found.guilty += _among_drawn(trial, slot, found.company[0][1], filled)
            return


def _companies(trial: Trial, slots: list[Slot]) -> Iterator[list[Slot]]:
    """Pairs from other batches, then from this; then a whole batch, for a model that takes no less."""
    strangers = list(islice(trial.strangers(), max(trial.replay.samples_per_pass, 2 * _PAIRS_TRIED)))
    for pool in (strangers, slots):
        yield from islice(map(list, zip(pool[::2], pool[1::2], strict=False)), _PAIRS_TRIED)
    if len(strangers) + len(slots) < 4:  # too few to make a pair that avoids the culprit
        yield from ([slot, slot] for slot in strangers + slots)
    if trial.replay.samples_per_pass > 2 and strangers:
        yield list(islice(cycle(strangers), trial.replay.samples_per_pass))


def _nothing_can_be_read(trial: Trial, failed: Attempt) -> bool:
    """Then it is a stage that is broken, or a disk that has gone, and no sample's fault."""
    if failed.rebuilt.slots:
        return False
    strangers = list(islice(trial.strangers(), 32))
    return len(strangers) + len(trial.slots) > 1 and not any(trial.read([slot]).slots for slot in strangers)


def _good_index(trial: Trial, readable: list[Slot]) -> int:
    return (readable or list(islice(trial.strangers(), 1)) or trial.slots)[0][1]


def _among_drawn(
    trial: Trial, slot: Slot, good: int, filled: Callable[[Sequence[Slot]], list[Slot]] | None = None
) -> list[int]:
    """Which of a mosaic's samples is to blame. A good one stands in for the others, under the same draws."""
    place, own = slot
    drawn = list(dict.fromkeys(index for stop in trial.walk(slot) for index in stop.drew))

    def fails(host: int, kept: int | None) -> bool:
        changed = trial.drawing({index: good for index in drawn if index != kept})
        return (
            changed.fails(filled([(place, host)])) if filled else bool(changed.read([(place, host)]).unread)
        )

    if not drawn or fails(good, None):
        return [own]
    guilty = [index for index in drawn if fails(good, index)]
    return [own, *guilty] if not guilty or fails(own, None) else guilty
