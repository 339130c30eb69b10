"""The time that findings, layer statistics and the samples' losses add to a run, timed in their own code."""

import multiprocessing
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from batchscope.optim.loss_accumulator import LossAccumulator
from batchscope.session.monitoring.finding_monitor import FindingMonitor
from batchscope.session.monitoring.layer_monitor import LayerMonitor
from batchscope.session.monitoring.layer_step import LayerStep
from batchscope.session.session import Session
from batchscope.store import journal
from batchscope.store.journal import StepDetails
from batchscope.watching.gradient_probe import GradientProbe
from batchscope.watching.loop_observer import LoopObserver
from batchscope.watching.step import WatchedStep

from .lines import ResultRow, Setting, figure
from .mlp import MlpLoops

DRIVERS = ("bs.Run", "bs.watch")
# Each network's hidden layers and batch size, the steps of its run, and the most percent that may be added.
NETWORKS = {
    "a 1 ms step": ((128,), 32, 10_000, 3.0),
    "a 50 ms step": ((1024, 1024, 1024), 256, 500, 2.0),
}
_FIRST_STEPS = 25  # in which the code is loaded, and the checks that need passes through the model run

_MONITORS = (LayerMonitor, FindingMonitor, LoopObserver, GradientProbe)
_HOOKS = ("_before_any_update", "_before", "_after")  # the private methods that torch calls
_MONITORING = [
    (kind, name)
    for kind in _MONITORS
    for name, method in vars(kind).items()
    if callable(method) and (name in _HOOKS or not name.startswith("_"))
]
# From the loss's graph to the journal's line.
_RECORDING_LOSSES = [
    (LossAccumulator, "_read_samples"),
    (WatchedStep, "read_loss"),
    (StepDetails, "completed"),
    (journal, "_base64"),
]
_READS = {
    torch.Tensor: "item tolist numpy cpu equal allclose __bool__ __float__ __int__ __index__ __array__",
    torch: "equal allclose is_nonzero",
}


class Meter:
    """Takes the time of each step of one run: inside some functions, and in all."""

    def __init__(self, clock: Callable[[], float] = time.thread_time) -> None:
        self._clock = clock
        self.added, self.ends, self.is_inside = [0.0], list[float](), False

    @property
    def step(self) -> int:
        return len(self.ends)

    @contextmanager
    def timing(self, functions: list[tuple[Any, str]]) -> Iterator[None]:
        def record_step(*arguments: Any, record: Callable = Session.record_step) -> None:
            record(*arguments)
            self.ends.append(self._clock())
            self.added.append(0.0)

        with ExitStack() as patches:
            patches.enter_context(patch.object(Session, "record_step", record_step))
            for owner, name in functions:
                patches.enter_context(patch.object(owner, name, self._timed(getattr(owner, name))))
            yield

    def _timed(self, method: Callable) -> Callable:
        def timed(*arguments: Any, **named: Any) -> Any:
            if self.is_inside:
                return method(*arguments, **named)
            self.is_inside, started = True, self._clock()
            try:
                return method(*arguments, **named)
            finally:
                self.added[-1] += self._clock() - started
                self.is_inside = False

        return timed


def shares(setting: Setting) -> Iterator[ResultRow]:
    for network, (hidden, batch_size, length, most) in NETWORKS.items():
        rounds, steps = setting.size((3, length), (1, 2 * _FIRST_STEPS))
        for driver in DRIVERS:
            # Each run has a new process, so that it pays for loading the checks.
            with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
                runs = pool.starmap(_timed_run, [(driver, hidden, batch_size, steps)] * rounds, chunksize=1)
            first, later, rest = np.transpose(runs)
            later_share = 100 * later / (rest * (steps - _FIRST_STEPS))
            yield ResultRow(
                f"Findings and layer statistics, in {steps:,} steps of `{driver}` with {network}",
                f"{figure(first, 's')} in the first {_FIRST_STEPS} steps, then {figure(later_share, '%')}",
                f"The rest of a step {figure(rest, 'ms', 1000)}",
                list(100 * (first + later) / (rest * steps)),
                "%",
                most,
            )
    for driver in DRIVERS:
        reading, expected = steps_that_read(driver, steps := setting.size(2000, 50))
        measure = f"Ordinary steps of `{driver}` in which they read a tensor, of {steps:,}"
        note = f"{len(expected)} steps record the layers or run checks."
        yield ResultRow(measure, results=[len(reading - expected)], unit="steps", most=0, note=note)


def sample_losses(setting: Setting) -> Iterator[ResultRow]:
    rounds, steps = setting.size((11, 3000), (1, 2 * _FIRST_STEPS))
    for driver in DRIVERS:
        added, rest = [], []
        for _ in range(rounds):
            # The thread's clock is a system call, which would be a fifth of what is timed.
            _train(meter := Meter(time.perf_counter), driver, MlpLoops(), steps, _RECORDING_LOSSES)
            added.append(np.mean(meter.added[_FIRST_STEPS:]))
            rest.append(np.mean(np.diff(meter.ends[_FIRST_STEPS:])) - added[-1])
        yield ResultRow(
            f"Recording each sample's cross entropy and prediction, in `{driver}` with a 1 ms step",
            figure(added, "µs", 1e6),
            f"The rest of a step {figure(rest, 'ms', 1000)}",
            list(100 * np.divide(added, rest)),
            "%",
            3.0,
        )


def steps_that_read(driver: str, steps: int) -> tuple[set[int], set[int]]:
    """Returns the steps in which a monitor reads a tensor, and those that record the layers or run checks."""
    meter, reading, expected = Meter(), set[int](), set[int]()

    def note(owner: Any, name: str, noted: set[int]) -> Any:
        def noting(*arguments: Any, **named: Any) -> Any:
            if meter.is_inside:
                noted.add(meter.step)
            return function(*arguments, **named)

        function = getattr(owner, name)
        return patch.object(owner, name, noting)

    with ExitStack() as patches:
        for owner, names in _READS.items():
            for name in names.split():
                patches.enter_context(note(owner, name, reading))
        patches.enter_context(note(LayerStep, "record", expected))
        patches.enter_context(note(FindingMonitor, "_check", expected))
        _train(meter, driver, MlpLoops(), steps)
    return reading, expected


def _timed_run(driver: str, hidden: tuple[int, ...], batch_size: int, steps: int) -> list[float]:
    """Returns the seconds that are added in the first steps and in the later ones, and the rest of a step."""
    torch.set_num_threads(1)  # or the thread's time would not be all of the work
    _train(meter := Meter(), driver, MlpLoops(hidden, batch_size), steps)
    first, later = sum(meter.added[:_FIRST_STEPS]), sum(meter.added[_FIRST_STEPS:])
    return [first, later, (meter.ends[-1] - meter.ends[_FIRST_STEPS - 1] - later) / (steps - _FIRST_STEPS)]


def _train(
    meter: Meter, driver: str, loops: MlpLoops, steps: int, functions: list[tuple[Any, str]] = _MONITORING
) -> None:
    with tempfile.TemporaryDirectory() as folder, meter.timing(functions):
        (loops.run(folder).train if driver == "bs.Run" else loops.watched())(steps)
