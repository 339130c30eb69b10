import random

import pytest
import torch
from torch.utils.data import DataLoader

import batchscope as bs
from toys import assert_identical, noisy_run, outcome, plain_task, points, squared_error, trained


class Notes(bs.Hook):
    def __init__(self):
        self.calls, self.losses = [], []

    def on_start(self, run):
        self.calls.append(("start", run.state, run.settings["batch_size"]))

    def on_step(self, step):
        self.calls.append(step.step)
        self.losses.append(step.metrics["loss"])
        random.random(), torch.rand(())

    def on_evaluation(self, scores):
        self.calls.append((scores.step, "val_loss" in scores.metrics))

    def on_fault(self, fault):
        self.calls.append(fault.kind)

    def on_stop(self, run):
        self.calls.append(("stop", run.state, run.step))


def with_run(hooks, **options):
    return trained(bs.Run(plain_task(val=points(4)), epochs=1, batch_size=11, hooks=hooks, **options))


def in_a_process(hooks):
    return with_run(hooks, processes=1)


def with_watch(hooks, **options):
    task = plain_task()
    optimizer = torch.optim.SGD(task.model.parameters(), lr=0.01)
    with bs.watch(task.model, DataLoader(task.train, 11), hooks=hooks, **options) as run:
        for batch in run.batches():
            optimizer.zero_grad()
            (loss := squared_error(task.model, batch).mean()).backward()
            optimizer.step()
            run.log({"AP@50": 0.5}, loss=loss)
        run.log(val_loss=1.0)
    return run


@pytest.mark.parametrize("train", [with_run, in_a_process, with_watch])
def test_hooks_hear_of_every_step_and_score_in_order(train):
    run = train([notes := Notes()])
    assert notes.calls == [("start", "running", 11), 0, 1, (1, True), ("stop", "finished", 2)]
    assert notes.losses == run.history["loss"].values.tolist()


def test_they_hear_of_a_fault_and_of_steps_that_are_done_again_but_not_of_those_before_a_resume():
    task = plain_task()
    bs.Run(task, steps=6, batch_size=4, folder="run").train(2)
    run = bs.Run(task, steps=6, batch_size=4, folder="run", resume=True, hooks=[notes := Notes()])
    run.train(1)
    run.rewind(2)
    run.train(1)
    task.loss = lambda *_: 1 / 0
    with pytest.raises(bs.TrainingError):
        run.train()
    start, stop = ("start", "running", 4), ("stop", "paused", 3)
    assert notes.calls == [start, 2, stop, start, 2, stop, start, "model", ("stop", "faulted", 3)]


def test_a_hook_that_fails_gives_one_warning_and_changes_nothing():
    class Broken:
        def on_step(self, step):
            raise OSError("no network")

    with pytest.warns(bs.BatchscopeWarning, match="Broken has failed: OSError: no network") as warned:
        run = trained(noisy_run(hooks=[Broken(), notes := Notes()]))
    assert (len(warned), len(notes.losses)) == (1, 12)
    assert_identical(outcome(run.folder), outcome(trained(noisy_run()).folder))


@pytest.mark.parametrize(
    ("hooks", "said"),
    [
        (Notes(), "must be a list"),
        ([Notes], r"write Notes\(\)"),
        ([print], "has none"),
        ([type("Typo", (), {"on_step_end": print})()], "on_step_end is no hook"),
    ],
    ids=["no list", "a class", "no method", "a typo"],
)
def test_a_hook_that_would_never_be_called_is_refused(hooks, said):
    with pytest.raises(TypeError, match=said):
        with_run(hooks)
