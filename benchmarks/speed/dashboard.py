"""The time of a training step in a Jupyter kernel, with the dashboard open in a browser."""

import os
from collections.abc import Iterator

import torch
from IPython.display import clear_output

from .kernel import run_in_notebook
from .lines import ResultRow, Setting
from .mlp import MlpLoops
from .step_timer import Loop
from .steps import LIGHTNING, against_bare

BROWSER = "Chromium shares the cores, and draws without a GPU."
_LEAST_LONG_STEP = 0.05  # seconds


def short_steps(setting: Setting) -> Iterator[ResultRow]:
    # The warm-up also lets the browser build the dashboard.
    seconds = run_in_notebook(short_turns, *setting.size((9, 1500, 1500), (1, 500, 1500)))
    yield against_bare("A 1 ms step, dashboard open", seconds, 1.35, f"{BROWSER} {LIGHTNING}")


def long_steps(setting: Setting) -> Iterator[ResultRow]:
    for threads, seconds in run_in_notebook(long_turns, *setting.size((15, 35, 30), (1, 20, 40))).items():
        measure = f"A step of 50 ms or more, dashboard open, torch on {threads} of {os.cpu_count()} cores"
        yield against_bare(measure, seconds, 1.02, BROWSER)


def short_turns(rounds: int, steps: int, warm_up: int) -> dict[str, list[float]]:
    contest = MlpLoops()
    loops = {"ours": contest.run("run").train, "bare": contest.bare(), "Lightning": contest.lightning()}
    return contest.clock.in_turns(
        {name: _clearing_output(loop) for name, loop in loops.items()}, rounds, steps, warm_up
    )


def long_turns(rounds: int, steps: int, warm_up: int) -> dict[int, dict[str, list[float]]]:
    """Times long steps with all of torch's threads, and with one core left for the browser."""
    results, most = {}, torch.get_num_threads()
    for threads in sorted({most, max(most - 1, 1)}, reverse=True):
        torch.set_num_threads(threads)
        contest = _slow_enough()
        loops = {
            "ours": _clearing_output(contest.run(f"run-{threads}").train),
            "bare": _clearing_output(contest.bare()),
        }
        results[threads] = contest.clock.in_turns(loops, rounds, steps, warm_up)
    return results


def _slow_enough() -> MlpLoops:
    """Widens the network until its step takes at least 50 ms."""
    hidden = 1024
    while True:
        contest = MlpLoops((hidden, hidden), batch_size=256)
        if contest.clock.seconds_per_step(contest.bare(), 5, 2) >= _LEAST_LONG_STEP * 1.1:
            return contest
        hidden += 256


def _clearing_output(loop: Loop) -> Loop:
    """Makes a loop clear the cell's output first, so that earlier rounds' dashboards are not drawn too."""

    def train(steps):
        clear_output()
        loop(steps)

    return train
