"""When the next checkpoint is due."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from .options import Checkpoints
from .spans import in_steps

_MOST_OF_THE_TIME = 0.02


class SaveClock:
    def __init__(self, options: Checkpoints, steps_per_epoch: int) -> None:
        self._options = options
        self._every = max(in_steps(options.every or "1 epoch", steps_per_epoch), 1)
        self._cost = 0.0
        self.restart()

    def restart(self) -> None:
        self._last = time.monotonic()

    def is_due(self, step: int) -> bool:
        unsaved = time.monotonic() - self._last
        affordable = self._options.every is not None or self._cost <= unsaved * _MOST_OF_THE_TIME
        return unsaved >= self._options.minutes * 60 or (step % self._every == 0 and affordable)

    @contextmanager
    def timing(self) -> Iterator[None]:
        started = time.monotonic()
        yield
        self.restart()
        self._cost = self._last - started
