"""The short trainings that `check-gpu` makes. Each returns whether it has passed, and what it has seen."""

import copy
import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from ..detection.samples import Sample
from ..detection.yolo.task import yolov3
from ..task.options import Evaluation
from ..task.task import Task
from ..training.run import Run
from ..utils.fault import TrainingError
from ..utils.transfers import to_host
from ..watching.watch import watch

Outcome = tuple[bool, str]

_BAD = 37  # the index of the sample that is spoilt


def training(device: str, folder: Path, steps: int) -> Outcome:
    """Trains a small YOLOv3 on coloured boxes, from a first loss that must be the CPU's."""
    scenes = [_scene(seed) for seed in range(16)]
    task = yolov3(scenes, scenes, backbone="tiny", size=96, width=0.25, augment=[], classes=["red", "green"])
    on_the_cpu = copy.deepcopy(task.model)
    run = Run(
        task, steps=steps, batch_size=8, device=device, folder=folder, evaluation=Evaluation(every=steps)
    )
    terms = task.loss(on_the_cpu, to_host(run.batch(0).data))
    expected = sum(term.mean().item() for term in terms.values())
    run.train()
    first, last = run.history["loss"].values[[0, -1]]
    seen = f"loss {first:.3g} (CPU {expected:.3g}) to {last:.3g}, AP50 {run.history['AP50'].values[-1]:.2f}"
    run.close()
    return math.isclose(
        first, expected, rel_tol=0.05
    ) and last < first * 0.8, f"{run.progress.hardware}: {seen}"


def fault(device: str, folder: Path) -> Outcome:
    """Trains on a sample with a NaN, which must be named and never applied, and then goes on without it."""
    run = _run(device, folder, spoilt=True)
    try:
        run.train()
    except TrainingError as error:
        named, is_finite = [each.index for each in error.fault.samples], _is_finite(run.task.model)
        if named != [_BAD] or not is_finite:
            return False, f"it named {named} for sample {_BAD}; the weights are finite: {is_finite}"
        run.skip()
        run.train()
        return (
            run.state == "finished",
            f"sample {_BAD} named at step {error.fault.step}, skipped, {run.state}",
        )
    return False, "the NaN went unnoticed"


def resume(device: str, folder: Path) -> Outcome:
    """Stops a run, and resumes it as a new one, which must end with the weights of an unbroken run."""
    whole, first = _run(device, folder / "whole"), _run(device, folder / "broken")
    whole.train()
    first.train(13)
    first.close()
    (second := _run(device, folder / "broken", resume=True)).train()
    pairs = zip(whole.weights("last").values(), second.weights("last").values(), strict=True)
    difference = max(float((one - other).abs().max()) for one, other in pairs)
    return difference < 1e-3, f"the weights differ by {difference:.2g} at most"


def watched_loop(device: str, folder: Path) -> Outcome:
    """Watches a loop with a fused optimizer, whose losses must be recorded and its NaN held back."""
    task, losses = _task(spoilt=True), list[Tensor]()
    optimizer = torch.optim.AdamW(task.model.to(device).parameters(), fused=True)
    try:
        with watch(task.model, DataLoader(task.train, 4), folder) as run:
            for batch in run.batches():
                losses.append(_loss(task.model, [each.to(device) for each in batch]))
                optimizer.zero_grad()
                losses[-1].backward()
                optimizer.step()
                run.log(loss=losses[-1])
    except TrainingError as error:
        named, recorded = [each.index for each in error.fault.samples], run.history["loss"].values
        is_right = np.allclose(recorded, [each.item() for each in losses[: _BAD // 4]])
        seen = f"{len(recorded)} losses recorded, then sample {', '.join(map(str, named)) or 'none'} named"
        return named == [_BAD] and is_right and _is_finite(task.model), seen
    return False, "the NaN went unnoticed"


def _scene(seed: int) -> Sample:
    rng, image = np.random.default_rng(seed), np.zeros((96, 96, 3), np.uint8)
    (left, top), (width, height), label = rng.integers(0, 48, 2), rng.integers(16, 48, 2), seed % 2
    image[top : top + height, left : left + width, label] = 255
    return Sample(image, np.array([[left, top, left + width, top + height]]), np.array([label]))


def _loss(model: nn.Module, batch: Any) -> Tensor:
    return F.cross_entropy(model(batch[0]), batch[1])


def _task(spoilt: bool) -> Task:
    torch.manual_seed(0)
    inputs = torch.randn(64, 8)
    labels = (inputs.sum(dim=1) > 0).long()
    if spoilt:
        inputs[_BAD, 0] = math.nan
    model = nn.Sequential(nn.Linear(8, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Dropout(0.1), nn.Linear(32, 2))
    return Task(model, TensorDataset(inputs, labels), _loss)


def _run(device: str, folder: Path, spoilt: bool = False, resume: bool = False) -> Run:
    options: Any = {"device": device, "folder": folder, "resume": resume, "tuned": True}
    return Run(_task(spoilt), epochs=4, batch_size=8, **options)


def _is_finite(model: nn.Module) -> bool:
    return all(value.isfinite().all() for value in model.state_dict().values())
