"""Finds a stage that doesn't give the same result twice, or that changes the data set's own copy."""

from collections.abc import Sequence

from ..reading.fingerprint import fingerprint
from ..reading.order import Slot
from ..reading.reader import READ
from ..reading.walk import Stop, Walk
from ..values.changes import changes
from .fault import Fault
from .trial import Trial


def unrepeatable(trial: Trial, slots: Sequence[Slot]) -> Fault | None:
    replay, reader, request = trial.replay, trial.reader, trial.request
    for slot in slots:
        trial.clock.tick()
        with replay.reading():
            first, second = (Walk(reader, request).through_sample(slot) for _ in range(2))
            if stop := _first_difference(first, second):
                return _does_not_repeat(stop)
            passes = Walk(reader, request).again_and_again(slot, 3)
        if stop := _first_difference(passes[0], passes[1]):
            return _changes_the_data(trial, slot, passes, stop)
    trial.clock.tick()
    with replay.reading():
        batches = [Walk(reader, request).through_batch(slots[:4]) for _ in range(2 * replay.collates)]
    return _does_not_repeat(stop) if batches and (stop := _first_difference(*batches)) else None


def _first_difference(first: list[Stop], second: list[Stop]) -> Stop | None:
    pairs = zip(first, second, strict=False)
    return next((one for one, other in pairs if fingerprint(one.after) != fingerprint(other.after)), None)


def _does_not_repeat(stop: Stop) -> Fault:
    return Fault(
        kind="unrepeatable",
        severity="warning",
        headline=f"{stop.name} gives another result each time, under one seed",
        stage=stop.name,
        notes=("so a past batch can't be rebuilt, a resumed run will differ, and a fault may not reproduce",),
        help=("draw from `context.rng`, or from Python's, NumPy's or torch's global generator",),
    )


def _changes_the_data(trial: Trial, slot: Slot, passes: list[list[Stop]], differing: Stop) -> Fault:
    name = next((stop.name for stop in passes[0] if stop.works_in_place), READ)
    again = passes[1][passes[0].index(differing)]
    adds_up = _first_difference(passes[1], passes[2]) is not None
    return Fault(
        kind="mutation",
        severity="error" if adds_up else "warning",
        headline=f"{'reading a sample' if name == READ else name} changes the data set's own copy, in place",
        stage=name,
        notes=(
            f"{trial.reader.refer(slot[1])} is another when it is read again: "
            + "; ".join(changes(differing.after, again.after)[:3]),
            *(["the change adds up with each epoch"] * adds_up),
        ),
        help=("work on a copy: `labels = labels + 1` or `labels.clone()`, not `labels += 1`",),
    )
