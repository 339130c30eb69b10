"""Loss scaling, and fused optimizers."""

import math

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import batchscope as bs
from faulty_code import blamed, fault_of
from toys import assert_identical, copy_of, plain_task, points, seeded, squared_error, steep, trained


def dropped_steps(run):
    norms = run.history["grad_norm"]
    return [
        int(step) for step, norm in zip(norms.steps, norms.values, strict=True) if not math.isfinite(norm)
    ]


def scale_in(run):
    return run._folder.checkpoints.newest()["scaler"]


@pytest.mark.devices("cpu", "cuda")
@pytest.mark.parametrize("tuned", [False, True])
def test_overflows_are_skipped_as_a_grad_scaler_skips_them(tuned, monkeypatch):
    monkeypatch.setattr("batchscope.optim.loss_scale._GROWTH_INTERVAL", 4)
    run = bs.Run(plain_task(steep), steps=30, batch_size=4, precision="fp16", tuned=tuned, findings=False)
    run.train(9)
    run.train()
    device = next(run.task.model.parameters()).device
    model, scaler, skipped = (
        plain_task().model.to(device),
        torch.GradScaler(device.type, growth_interval=4),
        [],
    )
    optimizer = torch.optim.Adam(model.parameters(), fused=tuned)
    for step in range(30):
        optimizer.zero_grad()
        with torch.autocast(device.type, torch.float16):
            loss, before = steep(model, run.batch(step).data), scaler.get_scale()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        skipped += [step] * (scaler.get_scale() < before)
    assert dropped_steps(run) == skipped
    assert max(skipped) > 9
    assert scale_in(run) == scaler.state_dict()
    torch.testing.assert_close(copy_of(run.task.model), copy_of(model))


@pytest.mark.devices
@pytest.mark.parametrize("tuned", [False, True])
def test_a_sample_whose_gradient_is_nan_is_no_overflow(tuned):
    inputs = points(64).tensors[0]
    inputs[5] = 0
    task = bs.Task(
        nn.Linear(4, 2, bias=False),
        TensorDataset(inputs),
        lambda model, batch: model(batch[0]).float().square().sum(1).sqrt().mean(),
    )
    run = bs.Run(task, epochs=3, batch_size=8, precision="fp16", tuned=tuned, preflight=False)
    assert (blamed(fault_of(run)), run.step < 8) == ([5], True)
    assert scale_in(run)["scale"] >= 2**14
    run.skip()
    assert trained(run).state == "finished"


def test_processes_keep_the_loss_scale_between_calls_and_a_rank_may_have_no_samples():
    options = {
        "steps": 16,
        "batch_size": 7,
        "preflight": False,
        "findings": False,
    }  # the fourth batch has one
    here = trained(bs.Run(plain_task(steep), precision="fp16", **options))
    run = bs.Run(plain_task(steep), precision="fp16", processes=2, **options)
    # As with "auto" on a T4, where the processes choose fp16 and the kernel's CPU does not.
    run._training.train_step = run._training.train_step.for_task(
        run.task, run._training.config.recipe, run._training.hardware.with_precision("fp32"), 4
    )
    run.train(3)
    run.train()
    assert dropped_steps(run)[:3] == dropped_steps(here)[:3] == [0, 1, 2]
    assert scale_in(run)["scale"] == 2 ** (16 - len(dropped_steps(run)))


@pytest.mark.devices("cpu", "cuda")
def test_under_bf16_the_loss_is_scaled_only_for_cudnns_rnns_which_get_fp16():
    def is_scaled(model, loss):
        run = trained(bs.Run(bs.Task(model, points(), loss), steps=2, batch_size=4, precision="bf16"))
        return scale_in(run) is not None, next(model.parameters()).is_cuda

    scaled, is_cuda = is_scaled(nn.GRU(4, 1), lambda model, batch: model(batch[0])[0].float().square().mean())
    assert scaled == is_cuda
    assert not is_scaled(nn.Linear(4, 1), lambda model, batch: model(batch[0]).float().square().mean())[0]


@pytest.mark.devices("cpu", "cuda")
def test_an_rnns_dropout_follows_the_runs_seed():
    def build(**options):
        task = bs.Task(
            seeded(lambda: nn.LSTM(4, 4, 2, dropout=0.5)),
            points(),
            lambda model, batch: model(batch[0])[0].square().mean(),
        )
        return bs.Run(task, steps=6, batch_size=4, **options)

    whole = trained(build())
    build(folder="run").train(3)
    assert_identical(trained(build(folder="run", resume=True)).weights(), whole.weights())


@pytest.mark.devices
@pytest.mark.parametrize("settings", [{}, {"nesterov": True, "weight_decay": 0.1}, {"dampening": 0.5}])
def test_fused_sgd_unfreezes_a_layer_as_plain_sgd_does(settings):
    def weights(tuned):
        options = {"tuned": tuned, "precision": "fp32", "updates": bs.Updates(unfreeze={"0": 3})}
        options["optimizer"] = lambda weights: torch.optim.SGD(weights, 0.05, 0.9, **settings)
        return trained(bs.Run(plain_task(), steps=7, batch_size=4, **options)).weights()

    torch.testing.assert_close(weights(tuned=True), weights(tuned=False))


@pytest.mark.devices("cpu", "cuda")
def test_watch_records_the_rate_and_the_unscaled_norms_of_a_fused_optimizer_with_a_scaler():
    def watched(scaled):
        task = plain_task()
        device = bs.Run(task, steps=1, batch_size=2).progress.hardware.partition(",")[0]
        optimizer = torch.optim.AdamW(task.model.parameters(), 0.01, fused=True)
        scaler = torch.GradScaler(torch.device(device).type, enabled=scaled)
        with bs.watch(task.model, DataLoader(points(), 4), layers_every=1) as run:
            for batch in run.batches():
                loss = squared_error(task.model, [each.to(device) for each in batch]).mean()
                optimizer.zero_grad()
                scaler.scale(loss).backward()
                scaler.step(optimizer)
                scaler.update()
                run.log(loss=loss)
        return [*run.history["lr"].values, *run.history["grad_norm"].values, *run.layers()["0"].grad_norm]

    assert watched(scaled=True) == pytest.approx(watched(scaled=False), rel=1e-4)
