"""Times rivals in turns, so that a machine's moods fall on all alike."""

import statistics
import time
from collections.abc import Callable


def in_turns(rounds: int, **rivals: Callable[[], object]) -> dict[str, list[float]]:
    """Each one's seconds in each round, after one round to warm up."""
    seconds: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(rounds + 1):
        for name, work in rivals.items():
            started = time.perf_counter()
            work()
            seconds[name].append(time.perf_counter() - started)
    return {name: times[1:] for name, times in seconds.items()}


def spread(values: list[float], digits: int = 2) -> str:
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"
