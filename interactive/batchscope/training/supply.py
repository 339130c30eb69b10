"""Batches for one stretch of training, and the workers that read them."""

import os
from collections.abc import Callable, Iterator

from ..reading.feed import Feed, Watch, workers_start_unasked
from ..reading.order import Request
from ..reading.reader import Part, Reader
from ..resources import usable_cores
from .hardware import Hardware

_TRIAL_STEPS = 4
_WORTH_A_WORKER = 0.005  # seconds a batch; below that, sending it costs as much as reading it


class Supply:
    """With `workers="auto"` it reads a few steps itself, and calls in workers if that is what takes time."""

    def __init__(
        self,
        reader: Reader,
        request: Callable[[int], Request],
        hardware: Hardware,
        workers: int | str,
        watch: Watch,
    ) -> None:
        self._request, self._hardware = request, hardware
        self._watch = watch
        self._feed = self._feed_for(reader, workers if isinstance(workers, int) else 0)
        self._validation: Feed | None = None
        self._trial: list[tuple[float, float]] | None = [] if workers == "auto" else None
        self._batches: Iterator[list[Part]] | None = None
        self._next_step = 0

    @property
    def workers(self) -> int:
        return self._feed.workers

    def batch(self, step: int, length: int) -> list[Part]:
        if self._batches is None or step != self._next_step:
            self._batches = self._feed.batches(map(self._request, range(step, length)))
        batches, self._batches = self._batches, None  # one that raises is spent
        batch = next(batches)
        self._batches, self._next_step = batches, step + 1
        return batch

    def drop_prefetched(self) -> None:
        self._batches = None

    def validation(self, reader: Callable[[], Reader]) -> Feed:
        if self._validation is None:
            self._validation = self._feed_for(reader(), self.workers)
        return self._validation

    def timed(self, reading: float, computing: float) -> None:
        if self._trial is None:
            return
        self._trial.append((reading, computing))
        if len(self._trial) == _TRIAL_STEPS:
            fastest = [min(times) for times in zip(*self._trial, strict=True)]
            self._trial = None
            if workers := self._workers_needed(*fastest):
                self.close()
                self._feed = self._feed_for(self._feed.reader, workers)

    def close(self) -> None:
        self.drop_prefetched()
        self._feed.close()
        if self._validation is not None:
            self._validation.close()
            self._validation = None

    def _workers_needed(self, reading: float, computing: float) -> int:
        if reading < _WORTH_A_WORKER or not workers_start_unasked():
            return 0
        cores = usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        if self._hardware.device.type != "cpu":
            return min(max(cores - 1, 1), 8)
        # On a CPU, workers take their cores from the model.
        share = reading / (reading + computing)
        return min(round(cores * share), 8)

    def _feed_for(self, reader: Reader, workers: int) -> Feed:
        return Feed(reader, workers, pin=self._hardware.device.type == "cuda", watch=self._watch)
