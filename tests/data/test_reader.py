"""A batch is a function of the seed and the step."""

import os
import random
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch import nn
from torch.utils.data import ConcatDataset, Subset, WeightedRandomSampler
from torchvision.datasets import ImageFolder

import batchscope as bs
from batchscope.data.rng import DrawCheck
from batchscope.data.sampler import StepSampler
from batchscope.data.sources import source_of
from toys import assert_identical, plain_task, run_python, squared_error, trained


def batches_seen(dataset, task_options=None, pauses=(), **options):
    seen = []

    def loss(model, batch):
        seen.append(batch)
        return model.weight.sum()

    run = bs.Run(
        bs.Task(nn.Linear(1, 1), dataset, loss, **task_options or {}),
        **{"epochs": 2, "batch_size": 4, **options},
    )
    for steps in (*pauses, None):
        run.train(steps)
    return seen


@given(st.integers(1, 50), st.integers(1, 60), st.integers(1, 9), st.integers(0, 2**40))
def test_each_epoch_holds_each_sample_once(size, batch_size, micro_batch, seed):
    order = StepSampler(size, batch_size, seed)
    specs = [order.spec(order.steps_per_epoch + step, micro_batch) for step in range(order.steps_per_epoch)]
    assert sorted(index for spec in specs for index in spec.indices) == list(range(size))
    assert all(0 < len(part) <= micro_batch for spec in specs for part in spec.parts)


def test_epochs_and_seeds_give_different_orders():
    orders = [StepSampler(50, 5, seed).of_epoch(epoch).tolist() for seed in (0, 1, 2**32) for epoch in (0, 1)]
    assert len(set(map(tuple, orders))) == 6


def test_a_transform_that_only_sometimes_draws_is_still_repeatable():
    def rarely(index):
        return index + np.random.rand() * 0.5 if index == 9 else float(index)

    options = {"transforms": [rarely]}
    expected = batches_seen(range(14), options, workers=0)
    assert len({value for batch in expected for value in batch.tolist()}) == 15  # 9 differs between epochs
    assert_identical(batches_seen(range(14), options, workers=2), expected)
    assert_identical(batches_seen(range(14), options, pauses=(1, 2, 2), workers=0), expected)


def test_albumentations_and_a_weighted_sampler_follow_the_seed(monkeypatch):
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")
    albumentations = pytest.importorskip("albumentations")
    images = np.random.default_rng(0).integers(256, size=(10, 8, 8, 3), dtype=np.uint8)

    def seen(**options):
        compose = albumentations.Compose([albumentations.RandomCrop(4, 4), albumentations.GaussNoise(p=1)])
        sampler = WeightedRandomSampler([1.0] * 5 + [3.0] * 5, 12)
        return batches_seen(
            images,
            {"transforms": [lambda image: compose(image=image)["image"]], "sampler": sampler},
            **options,
        )

    assert_identical(seen(workers=2), expected := seen(workers=0, pauses=(2,)))
    assert not torch.equal(seen(seed=1)[0], expected[0])


def test_workers_outlive_an_epoch_but_not_the_training():
    pids = set(
        torch.cat(
            batches_seen(range(8), {"transforms": [lambda _: os.getpid()]}, workers=2, epochs=3)
        ).tolist()
    )
    assert len(pids - {os.getpid()}) == 2
    for pid in pids - {os.getpid()}:
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


def test_workers_that_are_spawned_find_what_a_cell_defined():
    out = run_python("""
import multiprocessing; multiprocessing.set_start_method("spawn")
def double(sample): return sample[0] * 2, sample[1]
runs = [trained(bs.Run(plain_task(transforms=[double]), steps=3, batch_size=4, workers=n)) for n in (0, 1)]
print(*(run.history["loss"].values.tolist() for run in runs), sep="\\n")
""")
    assert out.splitlines()[0] == out.splitlines()[1]


def test_sources_are_found_through_subsets_and_concatenations(tmp_path):
    (tmp_path / "cat").mkdir()
    for name in "ab":
        Image.new("RGB", (2, 2)).save(tmp_path / "cat" / f"{name}.png")
    dataset = ConcatDataset([[0, 1, 2], Subset(ImageFolder(tmp_path), [1])])
    assert source_of(dataset, 3) == str(tmp_path / "cat" / "b.png")
    assert source_of(dataset, 2) == "sample 2 of the list (datasets[0])"


@pytest.mark.parametrize(
    "draw", [random.random, partial(random.gauss, 0, 1), np.random.rand, partial(torch.rand, ())]
)
def test_a_draw_is_noticed_and_undone(draw):
    random.gauss(0, 1)  # which keeps the next one ready, so that it takes nothing from the generator
    check = DrawCheck()
    assert not check.undo_draws()
    drawn = draw()
    assert check.undo_draws()
    assert draw() == drawn


@pytest.mark.parametrize("late", ["sample", "batch"])
def test_a_stage_that_first_draws_late_is_seeded_all_the_same(late):
    calls = []

    def now_and_then(value, context):
        return (value[0] + torch.rand(()), value[1]) if context.epoch == 1 else value

    def loss(model, batch):
        calls.append(batch[0])
        return squared_error(model, batch)

    task = plain_task(loss, **{"transforms" if late == "sample" else "batch_transforms": [now_and_then]})
    run = trained(bs.Run(task, epochs=3, batch_size=8, preflight=False))
    assert_identical([run.batch(step).data[0] for step in range(9)], calls[:9])
