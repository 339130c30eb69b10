"""The time to reach an AP on BCCD's `val`, from scratch. Results are saved, so each trainer can run apart."""

import json
import math
import multiprocessing
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import accumulate
from typing import NamedTuple

import batchscope as bs
from batchscope.detection.labels import truth_at
from batchscope.detection.metrics.coco import CocoScores
from batchscope.detection.predictions import Detections
from batchscope.detection.transforms import Flip

from . import bccd, precisions, ultra
from .lines import ResultRow, Setting, figure


class Recipe(NamedTuple):
    """One way to train batchscope's YOLOv3-tiny, and how many seeds to run it with."""

    width: float  # scales each layer's channels
    epochs: int
    lr: float
    seeds: int


THEIR_EPOCHS = 30
PEERS = {"tiny": "Ultralytics' YOLOv3-tiny", "nano": "Ultralytics' YOLO26n"}
# The first was chosen on `val`, for the least time.
RECIPES = {
    "a quarter of its width": Recipe(width=0.25, epochs=15, lr=1e-2, seeds=3),
    "full width": Recipe(width=1.0, epochs=10, lr=3e-3, seeds=1),
}


def their_tiny(setting: Setting) -> Iterator[ResultRow]:
    yield _theirs(setting, "tiny", ultra.TINY)
    yield from _comparisons(setting)


def their_nano(setting: Setting) -> Iterator[ResultRow]:
    yield _theirs(setting, "nano", ultra.NANO)


def ours(setting: Setting) -> Iterator[ResultRow]:
    curves = {
        f"{name}, {precision}": [
            _curve(setting, precision, seed, recipe) for seed in range(setting.size(recipe.seeds, 1))
        ]
        for name, recipe in RECIPES.items()
        for precision in precisions.NATIVE
    }
    (setting.folder / "ap-ours.json").write_text(json.dumps(curves))
    for name, seeds in curves.items():
        seconds, scores = zip(*(curve[-1] for curve in seeds), strict=True)
        result = f"AP {figure(scores, '')} in {figure(seconds, 's')}"
        yield ResultRow(
            f"YOLOv3-tiny at {name}, {len(seeds[0])} epochs on BCCD", result, note=f"Seeds: {len(seeds)}."
        )
    yield from _comparisons(setting)


def _theirs(setting: Setting, peer: str, network: str) -> ResultRow:
    """Trains and scores one of Ultralytics' networks, and saves the result."""
    train, val = bccd.load(setting, "train"), bccd.load(setting, "val")
    epochs, rows = setting.size((THEIR_EPOCHS, range(len(train))), (1, range(2 * bccd.BATCH)))
    scored = range(setting.size(len(val), 4))
    spawning = multiprocessing.get_context("spawn")
    with ultra.copy_dataset(train, rows, val) as data, ProcessPoolExecutor(1, spawning) as process:
        images = list(map(val.source, scored))
        seconds, found = process.submit(ultra.train_and_predict, data, network, epochs, images).result()
    found = [Detections(*each, tuple(val.classes[label] for label in each[1])) for each in found]
    score = CocoScores([truth_at(val, index) for index in scored], found).overall()["AP"]
    (setting.folder / f"ap-{peer}.json").write_text(json.dumps([seconds, score]))
    return ResultRow(
        f"{PEERS[peer]}, {epochs} epochs on BCCD",
        theirs=f"AP {score:.3f} in {seconds:,.0f} s",
        note="One run, in fp32.",
    )


def _curve(setting: Setting, precision: str, seed: int, recipe: Recipe) -> list[tuple[float, float]]:
    """Trains once, and returns the training seconds so far and the AP after each epoch.

    The seconds count from the first step, and leave out evaluation.
    """
    train, val = bccd.load(setting, "train").shrunk(bccd.SIZE), bccd.load(setting, "val")
    augment = [Flip(), Flip(vertical=True)]
    task = bs.detection.yolov3(
        train, val, backbone="tiny", size=bccd.SIZE, width=recipe.width, augment=augment, seed=seed
    )
    starts, ends, loss, evaluate = [], [], task.loss, task.evaluate

    def timed_loss(model, batch):
        if len(starts) == len(ends):
            starts.append(time.perf_counter())
        return loss(model, batch)

    def timed_evaluate(model, batches):
        ends.append(time.perf_counter())
        return evaluate(model, batches)

    # With no best score to keep, evaluating brings no checkpoint with it.
    task.loss, task.evaluate, task.best = timed_loss, timed_evaluate, None
    with tempfile.TemporaryDirectory() as folder:
        length = setting.size({"epochs": recipe.epochs}, {"steps": 2})
        options = {"lr": recipe.lr, "seed": seed, "precision": precision, "device": "cpu"}
        options |= {"preflight": False, "findings": False}  # whose own evaluations would count as epochs
        run = bs.Run(task, **length, batch_size=bccd.BATCH, folder=folder, **options)
        run.train()
    seconds = accumulate(end - start for start, end in zip(starts, ends, strict=True))
    return list(zip(seconds, run.history["AP"].values.tolist(), strict=True))


def _comparisons(setting: Setting) -> Iterator[ResultRow]:
    """Yields the time to reach Ultralytics' AP, if both trainers' results have been saved."""
    files = [setting.folder / f"ap-{name}.json" for name in ("ours", "tiny")]
    if not all(file.exists() for file in files):
        return
    curves, (their_seconds, goal) = (json.loads(file.read_text()) for file in files)
    for name, seeds in curves.items():
        seconds = [next((time for time, score in curve if score >= goal), math.inf) for curve in seeds]
        yield ResultRow(
            f"Time to AP {goal:.3f}, at {name}",
            "A seed did not reach it" if math.inf in seconds else figure(seconds, "s"),
            f"{PEERS['tiny']} {their_seconds:,.0f} s",
            [time / their_seconds for time in seconds],
            most=0.1,
            note="batchscope's settings were chosen on `val`; Ultralytics keeps its own recipe.",
        )
    yield from precisions.skipped("Time to that AP")
