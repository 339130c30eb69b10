"""`run.branch`, and the inspectors with the weights that a step really had."""

import shutil
from pathlib import Path

import pytest
import torch
from torch import nn

import batchscope as bs
from batchscope_widgets.compared_curves import compared_curves
from store import sample_runs
from toys import assert_identical, copy_of, noisy_run, outcome, plain_task, squared_error, trained

RARELY = bs.Checkpoints(every=1000)


def losses(run):
    return run.history.between("loss", 0).values.tolist()


@pytest.mark.parametrize("step", [0, 2, 5, 7, 12])
def test_with_no_changes_it_repeats_its_parent_bit_for_bit_and_leaves_it_whole(step):
    parent = noisy_run(folder="parent", checkpoints=RARELY)
    parent.train(4)
    parent.set(lr=0.02)
    parent.skip([3])
    parent.train()
    before, weights = outcome("parent"), copy_of(parent.task.model)
    files = {file: file.read_bytes() for file in Path("parent").rglob("*") if file.is_file()}
    assert step in (0, 12) or step not in parent._training.checkpoints.steps()

    branch = parent.branch(step)
    assert (branch.step, branch.folder.name, losses(branch)) == (
        step,
        f"parent-branch-{step}",
        losses(parent)[:step],
    )
    branch.train()
    assert_identical(outcome(branch.folder) | {"best": 0}, before | {"best": 0})
    assert all(branch.batch(each).is_original for each in range(12))
    assert_identical(copy_of(parent.task.model), weights)
    assert files == {file: file.read_bytes() for file in Path("parent").rglob("*") if file.is_file()}


def test_a_torch_scheduler_and_an_optimizer_that_names_the_layers_carry_over():
    task = plain_task()

    def optimizer(_):
        return torch.optim.Adam(
            [{"params": task.model[0].parameters()}, {"params": task.model[2].parameters(), "lr": 1}]
        )

    schedule = bs.schedules.Torch(lambda each: torch.optim.lr_scheduler.StepLR(each, 2, 0.5))
    parent = trained(
        bs.Run(task, steps=9, batch_size=4, optimizer=optimizer, schedule=schedule, checkpoints=RARELY)
    )
    assert losses(trained(parent.branch(5))) == losses(parent)
    assert losses(trained(trained(parent.branch(3)).branch(5))) == losses(parent)
    assert trained(parent.branch(5, lr=0.1)).history["lr"].values[5:] == pytest.approx(
        [0.025, 0.0125, 0.0125, 0.00625]
    )


@pytest.mark.parametrize(
    ("changes", "rates"),
    [
        ({"lr": 0.5}, [0.5] * 3),
        ({"steps": 10}, [0.01] * 5),
        ({"optimizer": lambda weights: torch.optim.SGD(weights, 0.2, momentum=0.9)}, [0.2] * 3),
        ({"schedule": lambda step, total: 1 / step}, [0.01 / 5, 0.01 / 6, 0.01 / 7]),
        ({"updates": bs.Updates(ema=0.5, clip=0.1), "micro_batch": 2}, [0.01] * 3),
    ],
    ids=lambda each: " and ".join(each) if isinstance(each, dict) else "",
)
def test_changes_hold_from_the_step_on_with_the_same_batches(changes, rates):
    parent = trained(bs.Run(plain_task(), steps=8, batch_size=4, lr=0.01, checkpoints=RARELY))
    branch = trained(parent.branch(5, folder="branch", **changes))
    assert branch.history["lr"].values.tolist() == pytest.approx([0.01] * 5 + rates)
    assert losses(branch)[:6] == pytest.approx(losses(parent)[:6])
    assert ("steps" in changes) == (losses(branch)[7] == losses(parent)[7])
    parts = [branch.batch(7, part).samples for part in range(changes.get("micro_batch", 1))]
    assert sum(parts, ()) == parent.batch(7).samples


def test_a_branch_resumes_with_its_own_arguments_and_its_parent_trains_on():
    parent = bs.Run(plain_task(), steps=12, batch_size=4, checkpoints=RARELY)
    parent.train(6)
    parent.branch(3, lr=0.1, folder="branch").train(2)
    resumed = trained(bs.Run(plain_task(), steps=12, batch_size=4, lr=0.1, folder="branch", resume=True))
    assert losses(resumed) == losses(trained(parent.branch(3, lr=0.1)))
    assert losses(trained(parent)) == losses(trained(bs.Run(plain_task(), steps=12, batch_size=4)))


@pytest.mark.parametrize("name", ["yolov3", "classifier", "tagger"])
def test_a_built_in_task_branches(name):
    parent = trained(sample_runs.run_of(name, "parent", preflight=False))
    weights = copy_of(parent.task.model)
    branch = trained(parent.branch(3))
    assert losses(branch) == losses(parent)
    assert_identical(copy_of(parent.task.model), weights)
    assert bs.load_model(branch.folder).model is not None


def test_a_replay_that_differs_from_the_record_says_so():
    parent = trained(bs.Run(plain_task(), steps=8, batch_size=4, checkpoints=RARELY))
    parent.task.loss = lambda model, batch: 1.5 * squared_error(model, batch)
    with pytest.warns(bs.BatchscopeWarning, match="In 3 of the 3 steps that were replayed, from step 0 on"):
        branch = parent.branch(3)
    assert [fault.kind for fault in bs.open_run(branch.folder).faults] == ["replay"]
    with pytest.warns(bs.BatchscopeWarning, match="not exactly those that the run had"):
        parent.shapes(3, weights="step")


def test_what_cannot_branch_is_refused_and_leaves_no_folder():
    task = plain_task()
    parent = trained(bs.Run(task, steps=8, batch_size=4, folder="parent"))
    for step, changes, said in [
        (9, {}, "from 0 to 8"),
        (2.5, {}, "no step 2.5"),
        (3, {"batch_size": 2}, "its parent's batches"),
        (5, {"steps": 4}, "starts at step 5"),
        (3, {"learning_rate": 1}, "learning_rate"),
        (3, {"folder": "parent"}, "the branch's parent"),
    ]:
        with pytest.raises((IndexError, ValueError, TypeError), match=said):
            parent.branch(step, **changes)
    task.loss = lambda _, batch, model=task.model: squared_error(model, batch)
    with pytest.raises(ValueError, match="names the model"):
        parent.branch(3)
    assert [path.name for path in Path().iterdir()] == ["parent"]


def test_compare_draws_a_branch_from_where_it_parts():
    parent = trained(bs.Run(plain_task(), steps=8, batch_size=4, folder="runs/parent"))
    branch = trained(parent.branch(5, lr=0.1))
    comparison = bs.compare("runs")
    assert [each["points"]["step"][0] for each in compared_curves(comparison.runs)] == [0, 4]
    assert [line.get_xdata()[0] for line in comparison.plot().axes[0].lines] == [0, 4]
    assert "parent, at 5" in repr(comparison)
    assert compared_curves(bs.compare(branch).runs)[0]["points"]["step"][0] == 0


def test_the_inspectors_show_a_step_with_the_weights_that_it_had():
    def loss(model, batch):
        return torch.dist(model(batch[0])[:, 0], batch[1])  # which can't be split by sample

    run = trained(bs.Run(plain_task(loss), steps=12, batch_size=4, lr=0.1, checkpoints=RARELY, folder="run"))
    weights = copy_of(run.task.model)
    then, now = (
        run.shapes(4, weights=which).with_values().rows[-1].outputs[0].values.mean
        for which in ("step", "current")
    )
    assert then == pytest.approx(losses(run)[4]) != now
    assert "with the weights of step 4." in str(run.batch(4, weights="step"))
    assert_identical(copy_of(run.task.model), weights)
    with pytest.raises(ValueError, match="only an open Run can replay"):
        bs.open_run("run", run.task).shapes(4, weights="step")


def test_a_loss_that_is_a_module_is_copied_with_its_weights():
    class Scaled(nn.Module):
        def __init__(self):
            super().__init__()
            self.scale = nn.Parameter(torch.ones(()))

        def forward(self, model, batch):
            return self.scale.square() * squared_error(model, batch)

    task = plain_task(loss := Scaled())
    parent = bs.Run(
        task, steps=6, batch_size=4, optimizer=lambda each: torch.optim.Adam([*each, loss.scale], 0.1)
    )
    scale = trained(parent).task.loss.scale.item()
    assert (losses(trained(parent.branch(3))), loss.scale.item()) == (losses(parent), scale)


def test_a_frozen_branch_opens_and_resumes():
    shutil.copytree(Path(__file__).parents[1] / "store/formats/2-branch", "branch")
    assert "parent, at 3" in repr(bs.compare("branch"))
    resumed = trained(sample_runs.run_of("own_task", "branch", resume=True))
    assert losses(resumed) == pytest.approx(losses(trained(sample_runs.write("own_task", "whole"))), rel=1e-3)
