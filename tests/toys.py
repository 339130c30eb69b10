"""Small tasks, and ways to compare the runs that train them."""

import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import TensorDataset

import batchscope as bs


def points(count=22, seed=0):
    generator = torch.Generator().manual_seed(seed)
    inputs = torch.randn(count, 4, generator=generator)
    return TensorDataset(inputs, inputs @ torch.tensor([1.0, -2.0, 0.5, 0.0]))


def squared_error(model, batch):
    return F.mse_loss(model(batch[0])[:, 0], batch[1], reduction="none")


class Fp16Gradient(torch.autograd.Function):
    """Rounds a gradient as an fp16 layer does, also on the simulated device, which has no autocast."""

    @staticmethod
    def forward(_, values):
        return values.clone()

    @staticmethod
    def backward(_, gradient):
        return gradient.half().to(gradient.dtype)


def steep(model, batch):
    """A loss whose first steps overflow under fp16's loss scaling."""
    return 20 * (Fp16Gradient.apply(model(batch[0])[:, 0].float()) - batch[1]).square().mean()


def seeded(build):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return build()


def plain_task(loss=squared_error, **options):
    model = seeded(lambda: nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1)))
    return bs.Task(model, points(), loss, **options)


def jitter(sample, context):
    """Draws from every generator that a user's transform might."""
    noise = random.random() + np.random.rand() + torch.rand(()).item() + context.rng.random()
    return sample[0] + 0.01 * noise + 0.01 * context.draw()[0], sample[1]


def shake(batch):
    return batch[0] + 0.01 * torch.randn_like(batch[0]), batch[1]


def noisy_task(loss=squared_error):
    """Everything that has state or draws at random."""
    model = seeded(
        lambda: nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.2), nn.Linear(8, 1))
    )
    return bs.Task(
        model, points(), loss, val=points(7, seed=1), transforms=[jitter], batch_transforms=[shake]
    )


def noisy_run(task=None, **options):
    """12 steps, with every kind of option that keeps state."""
    defaults = {
        "epochs": 3,
        "batch_size": 6,
        "lr": 0.05,
        "workers": 0,
        "schedule": bs.schedules.Plateau(warmup=2, patience=1, factor=0.5),
        "updates": bs.Updates(clip=1.0, ema=0.9, micro_batch=4, unfreeze={"0": 3}),
        "evaluation": bs.Evaluation(every=3, min_delta=5),
    }
    return bs.Run(task or noisy_task(), **{**defaults, **options})


def trained(run):
    run.train()
    return run


def copy_of(model):
    return {name: value.clone() for name, value in model.state_dict().items()}


def assert_identical(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def outcome(folder):
    """All that a run's folder holds, except for timings."""
    run = bs.open_run(folder)
    last = torch.load(max(Path(folder, "checkpoints").glob("*.pt")), weights_only=True)
    history = {name: vars(series) for name, series in run.history.items() if not name.endswith("_seconds")}
    return {
        "history": history,
        "live": last["model"],
        "last": run.weights("last"),
        "best": run.weights("best"),
    }


def start_python(code, **options):
    """A new process, which can import these helpers."""
    prelude = "import torch; torch.set_num_threads(1)\nimport batchscope as bs\nfrom toys import *\n"
    prelude += "import error_log; error_log.install()\n"
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "CUDA_VISIBLE_DEVICES": ""}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(
        [sys.executable, "-c", prelude + code], env=environment, text=True, **pipes, **options
    )


def run_python(code):
    process = start_python(code)
    out, err = process.communicate(timeout=300)
    assert process.returncode == 0, err
    return out


def every_step(run):
    for step in range(run.step):
        yield from (run.batch(step, part) for part in range(run.batch(step).parts))
