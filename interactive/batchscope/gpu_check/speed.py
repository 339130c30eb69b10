"""Times a task under `Run` and in a bare loop, and counts the calls that make the host wait."""

import copy
import tempfile
import time
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import torch
from torch.optim import Optimizer

from ..data.checksum import checksum_and_shapes
from ..optim.cuda_settings import CudaSettings
from ..session.observer import Observer
from ..task.device import Hardware
from ..task.task import Task
from ..training.run import Run
from .jobs import Job

TARGET = 0.97  # of the bare loop's speed
BARE_LOOP = "The bare loop has the same loss, fused optimizer, clipping and EMA, and reads nothing."

_ROUNDS, _KEPT_BATCHES, _WARM_UP = 5, 4, 12


@dataclass
class Speeds:
    """Samples a second in each round, and the largest share of a round that `Run` waited for data."""

    precision: str
    bare: list[float] = field(default_factory=list)
    ours: list[float] = field(default_factory=list)
    waiting: float = 0.0
    waits: Counter[str] | None = None  # in ten steps, by source line; only CUDA counts them

    @property
    def ratios(self) -> list[float]:
        return [ours / bare for ours, bare in zip(self.ours, self.bare, strict=True)]


def measure(job: Job, device: str, precision: str, workers: int, seconds: float) -> Speeds:
    """Lets the two loops take turns. It runs one round, and more until `seconds` have passed."""
    deadline, task, warm_up = time.monotonic() + seconds, job.task, _WARM_UP if seconds else 1
    hardware = Hardware.choose(device, precision, tuned=True)
    speeds, clock = Speeds(hardware.precision), _Clock(hardware)
    with tempfile.TemporaryDirectory() as folder:
        options: Any = {"device": device, "precision": precision, "workers": workers, "preflight": False}
        run = Run(task, steps=10**6, batch_size=job.batch_size, folder=folder, **options)
        run._session.add_observer(clock)
        bare = _bare_loop(task, [run.batch(step).data for step in range(_KEPT_BATCHES)], hardware, clock)
        run.train(2 * warm_up)  # past the checks that come early in a run
        steps = max(round(seconds / 4 / _ROUNDS / clock.seconds_per_step(bare, warm_up, warm_up)), 2)
        loops = [(bare, speeds.bare), (run.train, speeds.ours)]
        while not speeds.ours or (len(speeds.ours) < _ROUNDS and time.monotonic() < deadline):
            for loop, results in loops:
                results.append(job.batch_size / clock.seconds_per_step(loop, steps, warm_up))
            loops.reverse()
            waits, wholes = (run.history[each].values[-steps:] for each in ("wait_seconds", "step_seconds"))
            speeds.waiting = max(speeds.waiting, float(waits.sum() / wholes.sum()))
        speeds.waits = waits_in(run, 10) if hardware.device.type == "cuda" else None
        run.close()
    return speeds


def waits_in(run: Run, steps: int) -> Counter[str]:
    """Trains for that many steps, and counts by source line the calls in them that synchronize with CUDA."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.filterwarnings("always", "called a synchronizing")
        run._session.add_observer(strict := _SyncDebugger())
        try:
            run.train(steps)
        finally:
            strict.is_on = False
            torch.cuda.set_sync_debug_mode("default")
    return Counter(f"{Path(each.filename).name}:{each.lineno}" for each in caught)


class _SyncDebugger(Observer):
    """Has torch warn of each synchronizing call from a step's start to the end of its update."""

    is_on = True

    def before_step(self, step: int) -> None:
        if self.is_on:
            torch.cuda.set_sync_debug_mode("warn")

    def after_update(self, step: int, optimizer: Optimizer) -> None:
        if self.is_on:
            torch.cuda.set_sync_debug_mode("default")


class _Clock(Observer):
    """Times some steps in the middle of a loop, from when the device is idle until it is idle again."""

    def __init__(self, hardware: Hardware) -> None:
        self._device, self._steps, self._timed = hardware.device, 0, (-1, -1)
        self._times: list[float] = []

    def before_step(self, step: int) -> None:
        if self._steps in self._timed:
            getattr(torch, self._device.type).synchronize()
            self._times.append(time.perf_counter())
        self._steps += 1

    def seconds_per_step(self, loop: Callable[[int], object], steps: int, warm_up: int) -> float:
        self._steps, self._timed, self._times = 0, (warm_up, warm_up + steps), []
        loop(warm_up + steps + 1)
        return (self._times[1] - self._times[0]) / steps


def _bare_loop(task: Task, batches: list[Any], hardware: Hardware, clock: _Clock) -> Callable[[int], None]:
    model, updates, endless = copy.deepcopy(task.model).train(), task.recipe().updates, cycle(batches)
    weights: Any = list(model.parameters())
    averages = [weight.detach().clone() for weight in weights]
    optimizer = torch.optim.AdamW(weights, lr=1e-5, fused=True)
    scaler = torch.GradScaler(hardware.device.type, enabled=hardware.precision == "fp16")

    def train(steps: int) -> None:
        for step, batch in enumerate(islice(endless, steps)):
            clock.before_step(step)
            optimizer.zero_grad()
            with hardware.autocast():
                loss: Any = task.loss(model, batch)
            total: Any = sum(loss.values()) if isinstance(loss, dict) else loss
            scaler.scale(total.mean()).backward()
            scaler.unscale_(optimizer)
            if updates.clip:
                torch.nn.utils.clip_grad_norm_(weights, updates.clip)
            scaler.step(optimizer)
            scaler.update()
            if updates.ema:
                with torch.no_grad():
                    torch._foreach_lerp_(averages, weights, 1 - updates.ema)

    def train_with_tf32_and_cudnn_benchmark(steps: int) -> None:
        settings = CudaSettings()
        with settings.applied(hardware):
            settings.note_shapes(shapes)
            train(steps)

    shapes = checksum_and_shapes(batches[0])[1]
    return train_with_tf32_and_cudnn_benchmark
