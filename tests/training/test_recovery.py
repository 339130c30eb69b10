"""Skips, edits, and searches that can't finish."""

import itertools
import linecache
import os
import shutil
import tempfile

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch import nn

import batchscope as bs
from batchscope.data.start_method import forks
from faulty_code import blamed, fault_of, finishes
from photos import photo_task, write_photos
from toys import (
    assert_identical,
    every_step,
    noisy_task,
    outcome,
    plain_task,
    points,
    seeded,
    squared_error,
    trained,
)

FLAWS = ("read", "transform", "collate", "raises", "nan", "gradient")


class Planted:
    def __init__(self, flaws):
        self.flaws = flaws

    def __len__(self):
        return 30

    def __getitem__(self, index):
        assert self.flaws.get(index) != "read"
        return points(30)[index][0], points(30)[index][1], index

    def transform(self, sample):
        inputs, target, index = sample
        flaw = self.flaws.get(index)
        assert flaw != "transform"
        inputs = inputs[:3] if flaw == "collate" else inputs + torch.rand(4)
        return inputs, target * torch.nan if flaw == "nan" else target, index

    def loss(self, model, batch):
        flaws = [self.flaws.get(index) for index in batch[2].tolist()]
        assert "raises" not in flaws
        return (squared_error(model, batch) * torch.tensor([flaw != "gradient" for flaw in flaws])).sqrt()


@settings(max_examples=25 if forks() else 3)  # spawning takes seconds
@example({2: "read"}, 8, 0, 0, 3, 0.0)  # an unreadable sample in the check of the split
@given(
    st.dictionaries(st.integers(0, 29), st.sampled_from(FLAWS), min_size=1, max_size=5),
    st.sampled_from([1, 2, 5, 8, 30]),
    st.sampled_from([0, 0, 1, 2]),
    st.integers(0, 99),
    st.sampled_from([None, 3]),
    st.floats(0, 1),
)
def test_exactly_the_planted_samples_are_blamed_and_the_run_resumes_and_replays(
    flaws, batch_size, workers, seed, micro_batch, stop
):
    def build(folder, workers):
        data = Planted(flaws)
        task = bs.Task(plain_task().model, data, data.loss, transforms=[data.transform])
        options = {"batch_size": batch_size, "seed": seed, "updates": bs.Updates(micro_batch=micro_batch)}
        return bs.Run(task, epochs=2, workers=workers, on_fault="skip", folder=folder, resume=True, **options)

    folders = [tempfile.mkdtemp(dir=".") for _ in range(2)]
    whole = trained(build(folders[0], workers))
    assert sorted(index for fault in whole.faults for index in blamed(fault)) == sorted(flaws)
    assert sorted(sample.index for sample in whole.skipped) == sorted(flaws)
    build(folders[1], 0).train(max(int(stop * whole.step), 1))
    resumed = trained(build(folders[1], 0))
    assert_identical(outcome(resumed.folder), outcome(whole.folder))
    assert all(batch.is_original for batch in every_step(bs.open_run(resumed.folder, resumed.task)))


def test_skipping_stops_when_too_many_are_bad():
    task = plain_task()
    task.train.tensors[1][:6] = torch.nan
    run = bs.Run(task, epochs=1, batch_size=2, on_fault="skip", most_skipped=3)
    assert "too many samples are bad" in str(fault_of(run))
    assert 2 <= len(run.skipped) <= 3


def test_a_skipped_file_may_be_deleted_and_the_data_moved_before_a_resume():
    def build(root, folder):
        return bs.Run(photo_task(root), epochs=4, batch_size=4, on_fault="skip", folder=folder, resume=True)

    root = write_photos()
    for name in ("a/04.jpg", "b/03.jpg"):
        os.truncate(root / name, 100)
    whole = trained(build(root, "whole"))
    build(root, "parts").train(4)
    (root / "a/04.jpg").unlink()
    moved = shutil.move(root, "elsewhere")
    assert_identical(outcome(trained(build(moved, "parts")).folder), outcome(whole.folder))
    assert all(batch.is_original for batch in every_step(bs.open_run("parts", photo_task(moved))))
    os.remove("elsewhere/a/00.jpg")  # noqa: PTH107
    with pytest.raises(bs.RunFolderError, match="training samples is 12 in the folder, but 10 here"):
        build(moved, "parts")


def test_a_failure_that_does_not_happen_again_blames_no_one():
    calls = itertools.count()
    run = bs.Run(
        plain_task(lambda *given: squared_error(*given) + 1 // (next(calls) != 4)), epochs=2, batch_size=8
    )
    fault = fault_of(run)
    assert (fault.samples, len(fault.suspects) > 0, "could not be reproduced" in str(fault)) == (
        (),
        True,
        True,
    )
    assert finishes(run)


@pytest.mark.parametrize(
    ("name", "value", "told"),
    [
        ("diagnosis.diagnose.search", lambda *_: 1 / 0, "failed itself, with ZeroDivisionError"),
        ("diagnosis.trial._SEARCH_SECONDS", (0, 0), "was stopped after 0 s"),
    ],
)
def test_a_search_that_fails_or_takes_too_long_still_gives_the_original_error(monkeypatch, name, value, told):
    monkeypatch.setattr(f"batchscope.{name}", value)
    run = bs.Run(plain_task(lambda model, batch: {}["boom"]), epochs=1, batch_size=8)
    with pytest.raises(bs.TrainingError, match=f"(?s)KeyError: 'boom'.*suspect.*{told}") as caught:
        run.train()
    assert isinstance(caught.value.__cause__, KeyError)


def run_cell(scope, source, numbers=itertools.count()):  # noqa: B008
    name = f"<cell {next(numbers)}>"
    linecache.cache[name] = len(source), None, source.splitlines(True), name
    exec(compile(source, name, "exec"), scope)


@pytest.mark.parametrize(
    ("cell", "use", "swap"),
    [
        (
            "def scale(sample): return sample[0] * (1 / N), sample[1]",
            "task.transforms = [scale]",
            "run.task.transforms[0] = scale",
        ),
        (
            "def loss(model, batch): return model(batch[0]).sum() * (1 / N)",
            "task.loss = loss",
            "run.task.loss = loss",
        ),
        (
            "def loss(model, batch, by): return model(batch[0]).sum() * (by / N)",
            "import functools; task.loss = functools.partial(loss, by=2)",
            "from functools import partial; "
            "run.task.loss = partial(loss, *run.task.loss.args, **run.task.loss.keywords)",
        ),
        (
            "class Scale(nn.Linear):\n    def forward(self, x): return super().forward(x) * (1 / N)",
            "task.model[2] = Scale(8, 1)",
            "run.task.model[2].__class__ = Scale",
        ),
        (
            "class Scale:\n    def __init__(self): self.n = N\n"
            "    def __call__(self, s): return s[0] * (1 / self.n), s[1]",
            "task.transforms = [Compose([tuple, Scale()])]",
            "run.task.transforms[0].transforms[1] = Scale()",
        ),
    ],
)
def test_an_edited_cell_is_noticed_and_the_line_that_is_given_swaps_it(cell, use, swap):
    scope = {"__name__": "__main__", "task": plain_task(), "nn": nn}
    run_cell(scope, f"from torchvision.transforms import Compose\n{cell.replace('N', '0')}\n{use}")
    run = scope["run"] = bs.Run(scope["task"], epochs=1, batch_size=8)
    run_cell(scope, "\n" + cell.replace("N", "0"))
    assert "edited" not in str(fault_of(run))
    run_cell(scope, cell.replace("N", "2"))
    assert fault_of(run).help[0].endswith(f"the task still holds the old one. Swap it: {swap}")
    run_cell(scope, swap)
    assert finishes(run)


def test_the_optimizer_keeps_its_state_for_the_layers_that_remain():
    run = bs.Run(plain_task(), steps=5, batch_size=8)
    run.train(3)
    run.task.model[2] = nn.Linear(8, 1)
    state = torch.load(max((trained(run).folder / "checkpoints").glob("*.pt")))["optimizer"]["state"]
    assert (state["0.weight"]["step"], state["2.weight"]["step"]) == (5, 2)


def test_a_checkpoint_that_could_not_be_loaded_is_found_before_step_0():
    class Extra(nn.Linear):
        def get_extra_state(self):
            return itertools.repeat

    fault = fault_of(
        bs.Run(bs.Task(seeded(lambda: Extra(4, 1)), points(), squared_error), epochs=1, batch_size=8)
    )
    assert (fault.kind, fault.step, "itertools.repeat" in fault.headline) == ("storage", 0, True)


def test_neither_check_nor_preflight_changes_what_training_does():
    def build(**options):
        return bs.Run(noisy_task(), epochs=2, batch_size=6, **options)

    run = build()
    assert bs.check(run.task).faults == []
    assert_identical(outcome(trained(run).folder), outcome(trained(build(preflight=False)).folder))
