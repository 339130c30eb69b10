"""Compares the speed of detection data loading on one core with Ultralytics', without training."""

import time
from collections.abc import Iterator
from itertools import count, islice

import cv2
from torch.utils.data import Subset

import batchscope as bs
from batchscope.data.sampler import StepSampler
from batchscope.task.task import training_reader

from . import bccd, ultra
from .lines import ResultRow, Setting, figure, ratios
from .step_timer import Loop, StepTimer

MEASURE = "The reader with mosaic and colour, per core"
SHRUNK = "Both keep decoded images at 320 px: batchscope by `train.shrunk(320)`. It also takes a checksum."
WHOLE = "As `load` gives them, at 640 px, so that a crop has all their detail."
UNCACHED = (
    "For a mosaic, batchscope decodes four images. Ultralytics takes three from the last 64, which it keeps."
)


def per_core(setting: Setting) -> Iterator[ResultRow]:
    cv2.setNumThreads(0)
    whole = bccd.load(setting, "train")
    sets = {"shrunk": whole.shrunk(bccd.SIZE), "whole": whole}
    seconds = _time_loaders(sets, True, *setting.size((11, 40, 10), (2, 2, 0)))
    yield _result_row(MEASURE, seconds, "shrunk", least=2, note=SHRUNK)
    yield _result_row("The same, on whole images", seconds, "whole", note=WHOLE)
    sets = {"shrunk": bccd.load(setting, "train", cache_gb=0).shrunk(bccd.SIZE)}
    seconds = _time_loaders(sets, False, *setting.size((9, 8, 1), (2, 2, 0)))
    yield _result_row("The same, with no cache", seconds, "shrunk", least=1, note=UNCACHED)


def _time_loaders(sets: dict, cache: bool, *lengths: int) -> dict[str, list[float]]:
    """Returns each loader's seconds per batch. `lengths` are the rounds, steps and warm-up steps."""
    *_, files = sets.values()
    clock, rows = StepTimer(time.process_time), bccd.full_batch_indices(files)
    loops = {name: _loading_loop(Subset(train, rows), clock) for name, train in sets.items()}
    with (
        ultra.copy_dataset(files, rows, files) as data,
        clock.in_subprocess(ultra.read_endlessly, data, cache) as theirs,
    ):
        return clock.in_turns({**loops, "theirs": theirs}, *lengths)


def _result_row(measure: str, seconds: dict[str, list[float]], name: str, **rest) -> ResultRow:
    ours, theirs = (
        figure([bccd.BATCH / each for each in seconds[who]], "images/s") for who in (name, "theirs")
    )
    return ResultRow(measure, ours, f"Ultralytics {theirs}", ratios(seconds["theirs"], seconds[name]), **rest)


def _loading_loop(train, clock: StepTimer) -> Loop:
    task = bs.detection.yolov3(train, backbone="tiny", size=bccd.SIZE)
    task.transforms[0].p = 1  # a mosaic every time, as Ultralytics makes
    order = StepSampler(len(train), bccd.BATCH, 0, None, (), None)
    read, steps = clock.ticking(training_reader(task, order).read), count()
    for index in range(len(train)):  # Ultralytics fills its cache before it starts, too
        train[index]

    def loop(batches):
        for step in islice(steps, batches):
            read(order.spec(step))

    return loop
