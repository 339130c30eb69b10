"""Times the steps of training loops, in turns."""

import time
from collections.abc import Callable, Iterator

import torch

Loop = Callable[[int], object]  # takes that many more steps, and ticks once in each


class Clock:
    """Every loop ticks at the same place in its step. What it does to start and to stop is left out."""

    def __init__(self) -> None:
        self._ticks: list[float] = []

    def tick(self) -> None:
        self._ticks.append(time.perf_counter())

    def seconds_per_step(self, loop: Loop, steps: int, warm_up: int) -> float:
        self._ticks.clear()
        loop(warm_up + steps + 1)
        return (self._ticks[-1] - self._ticks[-1 - steps]) / steps

    def in_turns(
        self, loops: dict[str, Loop], rounds: int, steps: int, warm_up: int
    ) -> dict[str, list[float]]:
        """Each one's seconds a step, in each round. The order is reversed from round to round."""
        seconds: dict[str, list[float]] = {name: [] for name in loops}
        for number in range(rounds):
            for name in list(loops)[:: -1 if number % 2 else 1]:
                seconds[name].append(self.seconds_per_step(loops[name], steps, warm_up))
        return seconds


def endless(loader: object) -> Iterator:
    while True:
        yield from loader


def precisions() -> dict[str, bool]:
    """Whether this processor has each. Emulated bf16 would measure only the emulation."""
    return {"fp32": True, "bf16": torch.cpu._is_avx512_bf16_supported()}


NO_BF16 = "Skipped: this processor has no native bf16."
