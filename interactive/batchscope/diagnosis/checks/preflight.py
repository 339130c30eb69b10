"""The preflight checks: they try, before step 0 and in a few seconds, what would otherwise fail late."""

import math
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from ...data.checksum import Shapes, checksum_and_shapes
from ...data.reader import MicroBatch, ReadError
from ...data.rebuild import RestoringBatchBuilder, rebuild
from ...data.sampler import BatchSpec, sequential_specs
from ...replay.replay import Replay
from ...utils.fault import Fault
from ...utils.messages import error_text
from ...utils.snapshot import snapshot
from ..incident import Incident
from ..trial import Attempt, Deadline, DeadlineExceeded, Trial
from .determinism import unrepeatable

_FEW = 2  # samples
_MOST_STEPS_AHEAD = 400
_STEPS_WITHOUT_NEW_SIZE = 64
_MOST_SIZES = 24


def preflight(
    replay: Replay, seconds: float, steps: int, batch_size_is_known: bool = True
) -> Iterator[Incident | Fault]:
    """Runs each check in its share of the time. What fails at step 0 anyway is left to that step.

    The first pass is not counted, since it may load a GPU's libraries or fill a cache.
    """
    trial = Trial(replay, replay.reader(), replay.spec(0), Deadline(math.inf))
    started = time.perf_counter()
    first = trial.attempt(trial.slots[:_FEW])
    if first.failed and (first := trial.attempt(trial.slots)).failed:
        return
    if (taken := time.perf_counter() - started) > seconds / _MOST_SIZES:  # which may be mostly a warm-up
        started = time.perf_counter()
        trial.attempt(first.rebuilt.slots)
        taken = time.perf_counter() - started
    each = taken / len(first.rebuilt.slots)
    checks = (
        lambda trial: _short_batches(trial, steps) if batch_size_is_known else (),
        lambda trial: filter(None, [unrepeatable(trial, trial.slots[:8])]),
        _evaluation,
        lambda trial: _other_sizes(trial, first, steps, each),
    )
    deadline = Deadline(seconds)
    for number, check in enumerate(checks):
        # A check's first pass may be slow too, as on a new shape, and must not cost the next check its turn.
        share = max(deadline.left / min(len(checks) - number, 2), seconds / (2 * len(checks)))
        with suppress(DeadlineExceeded):
            yield from check(replace(trial, deadline=Deadline(share)))


def _short_batches(trial: Trial, steps: int) -> Iterator[Incident]:
    """Tries step 0's own samples, as few as the last batch has in its last part."""
    step = min(trial.replay.sampler.steps_per_epoch, steps) - 1
    count = len(trial.replay.spec(step).parts[-1])
    if count < len(trial.slots) and trial.fails(trial.slots[:count]):
        yield from _foreseen(trial, step)


def _foreseen(trial: Trial, step: int) -> Iterator[Incident]:
    """Yields an incident if that step's own batch fails too, since a check's batch is made up."""
    spec = trial.replay.spec(step)
    for part, slots in enumerate(spec.parts):
        real = replace(trial, spec=spec, part=part, deadline=Deadline(math.inf))
        if step and (attempt := real.attempt(slots)).failed:
            yield replace(real.incident(attempt, 0), spec=spec, foreseen_step=step)
            return


def _other_sizes(trial: Trial, first: Attempt, steps: int, seconds_each: float) -> Iterator[Incident]:
    """Tries later input sizes, largest first, and on a whole batch if there is time, to test the memory."""
    sizes = _sizes_ahead(trial, first, steps)
    for step in (sizes[shapes] for shapes in sorted(sizes, reverse=True)):
        has_time = seconds_each * len(trial.slots) * len(sizes) < trial.deadline.left
        ahead = replace(trial, spec=_as_at(trial, step))
        if ahead.fails(trial.slots if has_time else first.rebuilt.slots):
            yield from _foreseen(trial, step)


def _sizes_ahead(trial: Trial, first: Attempt, steps: int) -> dict[tuple[tuple[int, ...], ...], int]:
    """Finds the first step at which the same samples would make a batch of each other shape."""
    reader, found, last_new = trial.reader, dict[tuple[tuple[int, ...], ...], int](), 0
    if first.rebuilt.part is None or (reader.collate is None and not reader.batch_transforms):
        return {}
    usual, enough = first.rebuilt.part.shapes, trial.deadline.left * 0.7
    with trial.replay.reading():
        for step in range(1, min(steps, _MOST_STEPS_AHEAD)):
            if (
                step > last_new + _STEPS_WITHOUT_NEW_SIZE
                or len(found) == _MOST_SIZES
                or trial.deadline.left < enough
            ):
                break
            shapes = _batch_shapes(trial, _as_at(trial, step), first)
            if shapes[:1] != usual[:1] and tuple(shapes[:1]) not in found:
                found[tuple(shapes[:1])] = last_new = step
    return found


def _as_at(trial: Trial, step: int) -> BatchSpec:
    return replace(trial.spec, step=step, epoch=step // trial.replay.sampler.steps_per_epoch)


def _batch_shapes(trial: Trial, spec: BatchSpec, first: Attempt) -> Shapes:
    reading = RestoringBatchBuilder(trial.reader, spec)
    reading.samples = snapshot(first.rebuilt.samples)
    with reading.restoring(), suppress(ReadError):
        return checksum_and_shapes(reading.batch())[1]
    return []


def _evaluation(trial: Trial) -> Iterator[Incident | Fault]:
    """Tries the evaluation on its first batch. It may need all its data, so a failure is tried on all."""
    replay = trial.replay
    if replay.task.val is None and replay.task.evaluate is None:
        return
    size = 0 if replay.task.val is None else len(replay.task.val)
    specs = list(sequential_specs(size, replay.samples_per_pass, replay.skipped("val")))
    incident = _try_evaluation(trial, specs[:1])
    if incident is None or len(specs) <= 1 or incident.stage:
        yield from filter(None, [incident])
        return
    try:
        yield from filter(None, [_try_evaluation(trial, specs)])
    except DeadlineExceeded:
        yield Fault(
            kind="evaluation",
            severity="warning",
            headline=f"the evaluation fails on its first batch alone: {error_text(incident.error)}",
            notes=("there was no time to try it on all the data, on which it may pass",),
            help=("run.evaluate() tries it in full",),
        )


def _try_evaluation(trial: Trial, specs: list[BatchSpec]) -> Incident | None:
    replay = trial.replay

    def read(specs: Iterable[BatchSpec]) -> Iterator[list[MicroBatch]]:
        for spec in specs:
            trial.deadline.check()
            with replay.reading():
                rebuilt = rebuild(replay.reader("val"), spec, spec.parts[0])
            if rebuilt.error or rebuilt.part is None:
                raise rebuilt.error or LookupError
            yield [rebuilt.part]

    batches = replay.batches(specs, read)
    try:
        replay.evaluate(batches, on_pass=trial.deadline.check)  # it may have data of its own, of any size
    except ReadError as error:
        return Incident("evaluation", 0, batches.current, "val", error.__cause__, error.stage)
    except Exception as error:
        return Incident("evaluation", 0, batches.current, "val", error)
    return None
