"""YOLOv3-tiny's training throughput, against the network alone and against Ultralytics."""

import tempfile
import timeit
from collections.abc import Iterator
from contextlib import ExitStack

import torch
from torch.utils.data import Subset
from torch.utils.flop_counter import FlopCounterMode

import batchscope as bs

from . import bccd, precisions, ultra
from .lines import ResultRow, Setting, figure, ratios
from .step_timer import Loop, StepTimer

MEASURE = "YOLOv3-tiny on BCCD at 320 px"
ALONE = "The network alone takes the same optimizer's step, but has no data loading, targets or EMA."
THEIRS = "Ultralytics' head is anchor-free and larger. On a CPU it trains in fp32 and channels-first."


def throughput(setting: Setting) -> Iterator[ResultRow]:
    train, clock = bccd.load(setting, "train"), StepTimer()
    rows = bccd.full_batch_indices(train)
    with ExitStack() as stack:
        # Copying the dataset also fills batchscope's cache.
        data = stack.enter_context(ultra.copy_dataset(train, rows, train))
        loops = {"theirs": stack.enter_context(clock.in_subprocess(ultra.train_endlessly, data))}
        for precision in precisions.NATIVE:
            tasks = [
                bs.detection.yolov3(Subset(train, rows), backbone="tiny", size=bccd.SIZE) for _ in range(2)
            ]
            tasks[0].loss = clock.ticking(tasks[0].loss)
            options = {"folder": stack.enter_context(tempfile.TemporaryDirectory()), "precision": precision}
            loops[precision] = bs.Run(
                tasks[0], epochs=30, batch_size=bccd.BATCH, device="cpu", **options
            ).train
            loops[f"{precision} alone"] = _network_alone(tasks[1], precision, clock)
        seconds = clock.in_turns(loops, *setting.size((11, 8, 2), (1, 1, 0)))
    speeds = {
        name: figure([bccd.BATCH / each for each in times], "images/s") for name, times in seconds.items()
    }
    for precision in precisions.NATIVE:
        for name, peer, least, note in (
            (f"{precision} alone", "The network alone", 0.95, ALONE),
            ("theirs", "Ultralytics", 3, THEIRS),
        ):
            result = ratios(seconds[name], seconds[precision])
            yield ResultRow(
                f"{MEASURE}, {precision}",
                speeds[precision],
                f"{peer} {speeds[name]}",
                result,
                least=least,
                note=note,
            )
    yield _ceiling(tasks[1].model, seconds["theirs"])
    yield from precisions.skipped(MEASURE)


def _ceiling(model, their_seconds: list[float]) -> ResultRow:
    """Computes the speed if a step were nothing but its convolutions, at the cores' best FLOP/s."""
    with FlopCounterMode(display=False) as counter:
        model(torch.rand(bccd.BATCH, 3, bccd.SIZE, bccd.SIZE)).sum().backward()
    matrix = torch.rand(2048, 2048)
    flops_per_second = 2 * len(matrix) ** 3 / min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=20))
    least = counter.get_total_flops() / flops_per_second
    return ResultRow(
        "Its ceiling in fp32, against Ultralytics",
        figure([bccd.BATCH / least], "images/s"),
        results=[seconds / least for seconds in their_seconds],
        note=f"{counter.get_total_flops() / bccd.BATCH / 1e9:.1f} GFLOP an image, at the "
        f"{flops_per_second / 1e9:.0f} GFLOP/s of one large matrix product.",
    )


def _network_alone(task, precision: str, clock: StepTimer) -> Loop:
    model = task.model.to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    images = torch.rand(bccd.BATCH, 3, bccd.SIZE, bccd.SIZE).to(memory_format=torch.channels_last)

    def train(steps):
        for _ in range(steps):
            clock.tick()
            optimizer.zero_grad()
            with precisions.autocast(precision):
                raw = model(images)
            raw.float().square().mean().backward()
            optimizer.step()

    return train
