"""A step that fails leaves the run unharmed, and able to try again."""

import errno
import time

import pytest
import torch

import batchscope as bs
from toys import (
    assert_identical,
    copy_of,
    noisy_run,
    noisy_task,
    outcome,
    plain_task,
    points,
    squared_error,
    trained,
)


def raising(_losses):
    raise KeyError("boom")


def raising_backwards(losses):
    losses.register_hook(raising)
    return losses


@pytest.mark.devices
@pytest.mark.parametrize(
    ("spoil", "headline"),
    [
        (raising, "KeyError: 'boom'"),
        (raising_backwards, "KeyError: 'boom'"),
        (lambda losses: losses * torch.nan, "the loss is nan"),
        (lambda losses: losses + (losses * 0).sqrt(), "a gradient is not finite"),
    ],
)
def test_a_failed_step_is_not_applied_and_a_retry_ends_as_if_it_never_failed(spoil, headline, monkeypatch):
    monkeypatch.setattr("batchscope.session.session._POLL_SECONDS", 0)

    def build(loss):
        options = {"tuned": True, "precision": "fp32", "preflight": False}
        return noisy_run(noisy_task(loss), evaluation=bs.Evaluation(every=100), **options)

    def loss(model, batch):
        losses = squared_error(model, batch)
        return spoil(losses) if next(parts) == 11 else losses  # step 6's second, or step 5's only one

    parts, healthy = iter(range(1000)), build(squared_error)
    run = build(loss)
    with pytest.raises(bs.TrainingError) as caught:
        run.train()
    assert (run.state, run.step, run.fault.step, run.fault.headline) == ("faulted", 6, 6, headline)
    assert caught.value.fault == run.fault == bs.open_run(run.folder).fault
    assert isinstance(caught.value.__cause__, KeyError) == ("KeyError" in headline)
    healthy.train(6)
    assert_identical(copy_of(run.task.model), copy_of(healthy.task.model))
    assert_identical(outcome(trained(run).folder), outcome(trained(healthy).folder))
    assert (run.fault, len(run.faults)) == (None, 1)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_failing_transform_is_named_with_its_sample_and_can_be_replaced(workers):
    bad = points()[13][1]

    def fragile(sample):
        if sample[1] == bad:
            raise IndexError("index 28 is out of bounds")
        return sample

    run = bs.Run(plain_task(transforms=[fragile]), epochs=1, batch_size=4, workers=workers)
    with pytest.raises(bs.TrainingError, match=r"(?s)sample 13.*index 28.*in stage fragile") as caught:
        run.train()
    assert isinstance(caught.value.__cause__, IndexError)
    run.task.transforms.clear()
    assert_identical(trained(run).weights(), trained(bs.Run(plain_task(), epochs=1, batch_size=4)).weights())


def test_a_fault_in_the_background_is_raised_by_wait():
    run = bs.Run(plain_task(lambda model, batch: raising(None)), steps=2, batch_size=4)
    run.train(wait=False)
    with pytest.raises(bs.TrainingError, match="boom"):
        run.wait()


def test_a_failed_evaluation_is_tried_again():
    run = bs.Run(plain_task(evaluate=lambda model, batches: 1 / 0), epochs=1, batch_size=8, preflight=False)
    with pytest.raises(bs.TrainingError, match="ZeroDivisionError"):
        run.train()
    assert (run.fault.kind, run.step) == ("evaluation", 3)
    run.task.evaluate = lambda model, batches: {"mae": 2}
    assert (trained(run).state, run.history["mae"].values.tolist()) == ("finished", [2])


def test_a_full_disk_spares_the_older_checkpoints(monkeypatch):
    def half_a_save(_state, file):
        file.write(b"PK")
        raise OSError(errno.ENOSPC, "No space left on device")

    run = noisy_run()
    run.train(2)
    weights = run.weights()
    with monkeypatch.context() as patch:
        patch.setattr(torch, "save", half_a_save)
        with pytest.raises(bs.TrainingError, match="No space left"):
            run.train()
    assert run.fault.kind == "storage"
    assert_identical(bs.open_run(run.folder).weights(), weights)
    assert_identical(outcome(trained(run).folder), outcome(trained(noisy_run()).folder))


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (lambda output: {"loss": output.mean()}, 'the key "loss"'),
        (lambda output: output.expand(-1, 3), r"shape \(8, 3\).*each of the 8 samples"),
        (lambda output: None, "must be a tensor, not NoneType"),
    ],
)
def test_a_loss_of_the_wrong_form_is_explained(result, message):
    run = bs.Run(plain_task(lambda model, batch: result(model(batch[0]))), steps=1, batch_size=8)
    with pytest.raises(bs.TrainingError, match=message):
        run.train()


@pytest.mark.parametrize("broken", ["loss", "evaluate"])
def test_a_slow_first_pass_costs_preflight_neither_the_real_error_nor_its_checks(broken, monkeypatch):
    monkeypatch.setattr("batchscope.training.recovery._PREFLIGHT_SECONDS", 1.0)
    delays = [1.2]

    def loss(model, batch):
        time.sleep(delays.pop() if delays else 0)
        return squared_error(model, batch) if broken != "loss" else {}["boom"]

    run = bs.Run(plain_task(loss, val=points(), evaluate=lambda *_: {}["boom"]), epochs=1, batch_size=8)
    with pytest.raises(bs.TrainingError, match="KeyError: 'boom'"):
        run.train()
    assert run.step == 0
