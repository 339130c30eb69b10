"""Checks that augmentation and shuffling draw other random numbers in each worker and each epoch."""

import pickle
import random
from itertools import combinations, pairwise
from typing import Any

import torch
from torch.utils.data import RandomSampler

from ....data.reader import Reader
from ....data.rng import derive_seed, global_states
from ....data.stage_trace import StageTracer
from ....utils.errors import try_user_code
from ....utils.generators import GENERATORS, generator_state
from ....utils.reachable import reachable
from ..evidence import Evidence
from ..registry import CannotCheck, Results, When, check, fault


def _state_of(generator: Any) -> bytes | None:
    if not isinstance(generator, GENERATORS) or isinstance(generator, random.SystemRandom):
        return None
    state = generator_state(generator)
    return pickle.dumps(state.numpy() if isinstance(state, torch.Tensor) else state)


@check("each worker draws its own random numbers", finding=When.EARLY, needs_run=True)
def generator_copied_to_workers(evidence: Evidence) -> Results:
    """Finds a random generator of the dataset's own, of which each of a watched loop's workers gets a copy.

    It can't be checked where a `worker_init_fn` may seed it.
    """
    loader: Any = evidence.loop and evidence.loop.loader
    if not getattr(loader, "num_workers", 0):
        return
    if getattr(loader, "worker_init_fn", None) is not None:
        raise CannotCheck("the loader's worker_init_fn may seed the dataset's generators")
    is_kept = getattr(loader, "persistent_workers", False)
    trial = evidence.passes.trained.trials(1)[0]
    reader: Reader = trial.reader
    seeded = {id(each) for each in reachable(reader.own_generators)}  # which batchscope seeds for each sample
    seeded |= {id(torch.default_generator), id(getattr(loader, "generator", None))}
    held = reachable([reader.dataset, reader.collate])
    generators = [each for each in held if _state_of(each) and id(each) not in seeded]
    with trial.replay.reading():
        states = [list(map(_state_of, generators))]
        for _ in range(2):  # a generator that is seeded for each sample repeats itself
            StageTracer(reader, trial.spec).trace_batch(trial.slots[:1])
            states.append(list(map(_state_of, generators)))
    drawn = [
        each for each, *own in zip(generators, *states, strict=True) if all(a != b for a, b in pairwise(own))
    ]
    if drawn and not (is_kept and loader.num_workers == 1):
        yield fault(
            "every worker draws the same random "
            f"numbers{'' if is_kept else ', and the same again in every epoch'}",
            f"the dataset keeps a {type(drawn[0]).__name__} of its own, "
            "and each worker starts with a copy of it",
            help="draw from Python's, NumPy's or torch's global generator, "
            "or seed this one in a worker_init_fn "
            "from torch.initial_seed()",
        )


@check(
    "worker_init_fn gives each worker and each epoch another seed", finding=When.PERIODICALLY, needs_run=True
)
def fixed_seed_in_workers(evidence: Evidence) -> Results:
    """Finds a `worker_init_fn` that seeds a generator alike in every worker, or in every epoch.

    `np.random.seed(worker_id)` does so. A generator from which the dataset never draws is left alone.
    """
    loop = evidence.loop
    if loop is None or not (starts := loop.worker_starts):
        return
    repeats = [
        (name, first.epoch == second.epoch)
        for first, second in combinations(starts, 2)
        for name, state in first.states.items()
        if state == second.states[name]
    ]
    drawn = _generators_drawn_from(evidence) if repeats else ()
    if repeats := [each for each in repeats if each[0] in drawn]:
        name, is_in_one_epoch = max(repeats, key=lambda each: each[1])
        yield fault(
            f"worker_init_fn gives {name} the same seed in every {'worker' if is_in_one_epoch else 'epoch'}, "
            "so the dataset draws the same random numbers again",
            "bs.watch seeds each sample itself, so this does harm only when the loop runs without it",
            help="seed it from torch.initial_seed() % 2**32, or leave it out: torch seeds each worker itself",
        )
    elif len({each.epoch for each in starts}) < 2 and not getattr(loop.loader, "persistent_workers", False):
        raise CannotCheck("the loop has not begun its second epoch")


def _generators_drawn_from(evidence: Evidence) -> set[str]:
    """Names the global generators that reading a batch moves on, and does not seed anew."""
    trial = evidence.passes.trained.trials(1)[0]
    reader, states = trial.reader, []
    with trial.replay.reading(), try_user_code():
        for _ in range(2):
            reader.batch_stages[0].function([reader.dataset[index] for _, index in trial.slots])
            states.append(global_states())
    if len(states) < 2:
        raise CannotCheck("no batch could be read")
    return {name for name, state in states[0].items() if state != states[1][name]}


@check("no stage seeds the global generators with a fixed number")
def fixed_seed_in_reader(evidence: Evidence) -> Results:
    """Finds a stage that leaves a global generator in one state, whatever the sample and the epoch.

    A seed that follows from the sample's index is fine.
    """
    passes = evidence.passes
    slots = passes.trained.trials(1)[0].slots[:2]
    states: list[dict[str, int]] = []
    for epoch, slot in enumerate([*slots, *slots]):
        trial = passes.trial([(derive_seed(epoch) % 2**31, slot[1])], epoch=epoch)
        with trial.replay.reading():
            records = StageTracer(trial.reader, trial.spec, copies=False).trace_sample(trial.slots[0])
            states.append(global_states())
    fixed = [name for name in states[0] if len({each[name] for each in states}) == 1]
    if fixed and len(slots) > 1:
        yield fault(
            f"reading a sample resets the seed of {' and '.join(fixed)} to a fixed number, "
            "so every sample gets the same random numbers in every epoch",
            f"the stages are {', '.join(dict.fromkeys(record.name for record in records))}",
            help="seed once, at the start of the program, and not in __getitem__ or in a transform",
        )


@check("each epoch is shuffled anew", finding=When.PERIODICALLY, needs_run=True)
def same_order_each_epoch(evidence: Evidence) -> Results:
    """Finds a watched loop whose random sampler gives the same order in each epoch.

    Either `set_epoch` is not called, or a seed is set inside the loop.
    """
    record, loader = evidence.record, evidence.loop and evidence.loop.loader
    sampler = getattr(getattr(loader, "batch_sampler", None), "sampler", None)
    has_epochs = hasattr(sampler, "set_epoch") and getattr(sampler, "shuffle", True)
    if not (isinstance(sampler, RandomSampler) or has_epochs):
        return
    length = record.steps_per_epoch
    if record.steps < length + min(length, 2):
        raise CannotCheck("the loop has not begun its second epoch")
    try:
        spec = evidence.replay.spec
        first, second = ([spec(start + step) for step in range(min(length, 2))] for start in (0, length))
    except IndexError as error:
        raise CannotCheck("which samples made each step is not known") from error
    order, again = ([index for each in specs for index in each.indices] for specs in (first, second))
    if order == again and len(order) >= 12 and order != sorted(order) and first[0].epoch != second[0].epoch:
        yield fault(
            "every epoch has the same order of samples, though the sampler is meant to shuffle",
            help="call sampler.set_epoch(epoch) before each epoch"
            if has_epochs
            else "set the seed once, before the loop: inside it, each epoch gets the same random numbers, "
            "for dropout too",
        )
