"""`run.diagnose()` leaves a run as it was, keeps to its time, and claims no more than it has checked."""

import random

import numpy as np
import pytest
import torch
from torch import nn

import batchscope as bs
from batchscope.diagnosis import trial
from batchscope.diagnosis.learning import retraining
from diagnosis.learning.parts import blobs, checks_of_any_model, cross_entropy, mlp, shuffled, trained
from toys import assert_identical, copy_of, jitter, noisy_run, outcome, seeded


def stateful():
    """A model with dropout and BatchNorm, whose softmax makes `diagnose` train a copy."""
    layers = lambda: (nn.Linear(8, 16), nn.BatchNorm1d(16), nn.Dropout(0.2), nn.Linear(16, 4), nn.Softmax(1))  # noqa: E731
    return seeded(lambda: nn.Sequential(*layers()))


def generators():
    return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()


def has_tried_a_fix(report):
    return "a copy that was trained" in str(report)


def test_a_run_that_was_diagnosed_ends_as_one_that_was_not():
    tasks = [
        bs.Task(stateful(), seeded(blobs), cross_entropy, val=seeded(blobs), transforms=[jitter])
        for _ in "ab"
    ]
    plain, diagnosed = noisy_run(tasks[0], epochs=1, findings=False), noisy_run(tasks[1], epochs=1)
    plain.train()
    diagnosed.train(30)
    before = generators()
    assert has_tried_a_fix(diagnosed.diagnose())
    assert generators() == before
    diagnosed.train()
    assert_identical(outcome(diagnosed.folder), outcome(plain.folder))


def watched_weights(look, **options):
    """Trains with accumulation and a scheduler, and calls `look(run)` while a gradient is waiting."""
    model, data = stateful(), seeded(blobs)
    torch.manual_seed(1)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 10, 0.9)
    with bs.watch(model, shuffled(data), **options) as run:
        for _ in range(3):
            for number, batch in enumerate(run.batches()):
                (loss := cross_entropy(model, batch)).backward()
                if run.step == 30:
                    look(run)
                if number % 2:
                    optimizer.step()
                    optimizer.zero_grad()
                    scheduler.step()
                run.log(loss=loss)
    return copy_of(model), run.history["loss"].values, run.history["lr"].values


def test_a_watched_loop_that_was_diagnosed_ends_as_one_that_was_not():
    reports = []
    diagnosed = watched_weights(lambda run: reports.append(run.diagnose()))
    assert has_tried_a_fix(*reports)
    assert_identical(diagnosed, watched_weights(lambda run: None, findings=False))


def test_with_no_room_on_the_device_the_optimizer_and_the_gradients_wait_on_the_cpu(monkeypatch):
    roomy, tight = [], []
    plain = watched_weights(lambda run: roomy.append(run.diagnose(seconds=600)))
    monkeypatch.setattr(retraining, "has_room", lambda *_: False)
    assert_identical(watched_weights(lambda run: tight.append(run.diagnose(seconds=600))), plain)
    assert has_tried_a_fix(*tight)
    assert str(*tight) == str(*roomy)


def test_no_second_model_is_made(monkeypatch):
    run = trained(bs.Task(stateful(), blobs(), cross_entropy), 0, steps=30)
    for name in ("__init__", "__setstate__"):
        monkeypatch.setattr(nn.Module, name, lambda *_, **__: pytest.fail("a module was built or copied"))
    assert has_tried_a_fix(run.diagnose())


@pytest.mark.parametrize("calls", [1, 5, 40])
def test_an_interrupt_leaves_the_weights_as_they_were(calls):
    left = [-1]

    def loss(model, batch):
        left[0] -= 1
        if left[0] == 0:
            raise KeyboardInterrupt
        return cross_entropy(model, batch)

    run = trained(bs.Task(model := stateful(), blobs(), loss), 0, steps=30)
    before, left[0] = copy_of(model), calls
    with pytest.raises(KeyboardInterrupt):
        run.diagnose()
    assert_identical(copy_of(model), before)
    assert all(weight.requires_grad for weight in model.parameters())
    assert has_tried_a_fix(run.diagnose())


def test_when_the_time_is_up_the_rest_is_listed_as_not_checked(monkeypatch):
    clock = [0.0]

    def loss(model, batch):
        clock[0] += 1
        return cross_entropy(model, batch)

    run = trained(bs.Task(mlp(), blobs(), loss), 0, steps=30)
    monkeypatch.setattr(trial.time, "monotonic", lambda: clock[0])
    started, report = clock[0], run.diagnose()
    assert 5 < clock[0] - started <= 10
    assert "the time ran out" in report.not_checked.values()


def test_each_check_is_reported_once():
    report = trained(bs.Task(mlp(), blobs(), cross_entropy), 0).diagnose()
    assert (report.faults, report.remarks) == ([], [])
    assert sorted([*report.checked, *report.not_checked]) == sorted(
        each.claim for each in checks_of_any_model()
    )
    assert "validation set" in report.not_checked["no validation sample is also a training sample"]


def test_the_cause_comes_before_its_symptoms():
    model = mlp()
    data = blobs()
    data.tensors[0].zero_()
    report = trained(bs.Task(model, data, cross_entropy), 0).diagnose()
    assert [each.kind for each in report.faults] == ["constant_inputs", "no_better_than_constant"]


def test_a_run_with_no_step_still_has_its_model_checked():
    report = bs.Run(bs.Task(stateful(), blobs(), cross_entropy), steps=5, batch_size=8).diagnose()
    assert [each.kind for each in report.faults] == ["activation_applied_twice"]
    assert "the run has taken no step" in report.not_checked.values()


def test_a_saved_run_is_diagnosed_with_its_task_and_else_gives_its_findings():
    run = trained(task := bs.Task(stateful(), blobs(), cross_entropy), 0, steps=30)
    for saved in (bs.open_run(run.folder, task), bs.open_run(run.folder)):
        report = saved.diagnose()
        assert [each.kind for each in report.faults] == ["activation_applied_twice"]
        assert "gradients are cleared between updates" in report.not_checked


@pytest.mark.parametrize("seconds", [0, -1, "10", True, float("nan")])
def test_a_wrong_time_is_refused(seconds):
    with pytest.raises(ValueError, match="`seconds` must be a number above 0"):
        bs.Run(bs.Task(mlp(), blobs(), cross_entropy), steps=5, batch_size=8).diagnose(seconds=seconds)


def test_check_makes_those_that_need_no_run_and_says_so():
    assert [each.kind for each in bs.check(bs.Task(stateful(), blobs(), cross_entropy)).faults] == [
        "activation_applied_twice"
    ]
    report = bs.check(bs.Task(mlp(), blobs(), cross_entropy))
    assert {*report.checked, *report.not_checked} == {
        each.claim for each in checks_of_any_model() if not each.needs_run
    }
    assert "run.diagnose()" in str(report)


def test_check_does_not_blame_a_loop_whose_loss_was_never_captured():
    with bs.watch(mlp(), shuffled(blobs())) as run:
        for _ in run.batches():
            pass
    report = bs.check(run.task)
    assert report.faults == []
    assert "Only the dataset was checked" in str(report)
