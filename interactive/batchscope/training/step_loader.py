"""Loads each step's batch, in this process or through worker processes."""

import multiprocessing
import os
import sys
from collections.abc import Iterator
from itertools import chain

from torch import Tensor, nn

from ..data.reader import MicroBatch, Reader
from ..data.start_method import workers_would_rerun_the_script
from ..data.workers import WorkerMonitor, WorkerPool
from ..replay.step_source import SeededSteps
from ..task.device import Hardware
from ..task.task import Task, training_reader, validation_reader
from ..utils import heartbeat
from ..utils.messages import warn
from ..utils.pytree import leaves
from ..utils.reachable import reachable
from ..utils.resources import shared_memory, usable_cores

_TRIAL_STEPS = 4
_BATCHES_A_WORKER = 8  # three for training and three for evaluation, with room for larger ones
_WORTH_A_WORKER = 0.005  # seconds a batch; below that, sending it costs as much as reading it
_UNGUARDED = (
    "Worker processes would read the batches faster, but here each would run this script again, so none is "
    'started. Put the training under `if __name__ == "__main__":`, or give Run workers=0.'
)


class StepLoader:
    """The data loader of a `Run`. Its workers start at first use, and again after `close`.

    With `workers="auto"` it reads a few steps itself, and starts workers if reading is what takes time.
    """

    def __init__(
        self, task: Task, source: SeededSteps, hardware: Hardware, workers: int | str, monitor: WorkerMonitor
    ) -> None:
        self._task, self._source, self._monitor = task, source, monitor
        self._device, self._asked = hardware.device.type, workers
        self._pools: dict[str, WorkerPool] = {}  # by split
        self._batches: Iterator[list[MicroBatch]] | None = None
        self._trial: list[tuple[float, float]] | None = None  # the first steps' times, under "auto"
        self.workers = self._next_step = self._bytes = 0
        self._would_rerun_script = workers == "auto" and workers_would_rerun_the_script()
        self._has_gpu_batches = False
        self._last_choice: int | None = None
        self.close()

    @property
    def adjustable_workers(self) -> int | None:
        """The number of workers, as last chosen, or `None` if more would not help or would not start."""
        return self._last_choice if self._asked == "auto" else int(self._asked)

    def batch(self, step: int) -> list[MicroBatch]:
        """Returns this rank's micro-batches of that step."""
        if self._batches is None or step != self._next_step:
            if "train" not in self._pools:
                self._start_pool(training_reader(self._task, self._source.sampler))
            specs = map(self._source.spec, range(step, self._source.count))
            self._batches = self._pools["train"].batches(spec.for_rank(self._monitor.rank) for spec in specs)
        batches, self._batches = self._batches, None  # one that raises is spent
        batch = next(batches)
        self._batches, self._next_step = batches, step + 1
        heartbeat.active().hold([*chain(*(part.indices for part in batch))])
        if self._trial is not None:
            tensors = [leaf for part in batch for _, leaf in leaves(part.data) if isinstance(leaf, Tensor)]
            self._bytes = max(self._bytes, sum(each.numel() * each.element_size() for each in tensors))
            self._has_gpu_batches |= not all(each.is_cpu for each in tensors)
        return batch

    def validation_pool(self) -> WorkerPool | None:
        if "val" not in self._pools and self._task.val is not None:
            self._start_pool(validation_reader(self._task, self._source.sampler.seed, self._task.val))
        return self._pools.get("val")

    def note_times(self, reading: float, computing: float) -> None:
        """Takes a step's seconds, from which `workers="auto"` chooses the number of workers."""
        if self._trial is None:
            return
        self._trial.append((reading, computing))
        if len(self._trial) == _TRIAL_STEPS:
            fastest = [min(times) for times in zip(*self._trial, strict=True)]
            workers = min(self._workers_needed(*fastest), self._workers_that_fit())
            if workers and self._would_rerun_script:
                workers = 0
                warn(_UNGUARDED)
            if workers:
                self.close()
            self.workers, self._trial = workers, None
            is_worth_it = self._device != "cpu" or fastest[0] >= _WORTH_A_WORKER
            is_possible = not (self._would_rerun_script or self._reads_on_a_gpu())
            self._last_choice = workers if is_worth_it and is_possible else None

    def _reads_on_a_gpu(self) -> bool:
        """Tells whether the data or a transform is on a GPU, which a forked worker can't use."""
        task = self._task
        stages = [task.train, task.val, task.transforms, task.val_transforms, task.collate]
        held = reachable([*stages, task.batch_transforms], until=lambda each: isinstance(each, nn.Module))
        weights = (
            weight for each in held if isinstance(each, nn.Module) for weight in each.state_dict().values()
        )
        return self._has_gpu_batches or any(
            isinstance(each, Tensor) and not each.is_cpu for each in (*held, *weights)
        )

    def drop_prefetched(self) -> None:
        self._batches = None

    def close(self) -> None:
        """Stops the workers. The next step gets new ones, which see any edit to the task or its data."""
        self.drop_prefetched()
        while self._pools:
            self._pools.popitem()[1].close()
        self.workers = 0 if self._asked == "auto" else int(self._asked)
        self._trial = [] if self._asked == "auto" else None

    def _start_pool(self, reader: Reader) -> None:
        self._pools[reader.split] = WorkerPool(reader, self.workers, self._device == "cuda", self._monitor)

    def _workers_needed(self, reading: float, computing: float) -> int:
        if reading < _WORTH_A_WORKER or multiprocessing.current_process().daemon or self._reads_on_a_gpu():
            return 0
        cores = usable_cores() // _local_world_size()
        if self._device != "cpu":
            return min(max(cores - 1, 1), 8)
        # On a CPU, workers take their cores from the model.
        return min(round(cores * reading / (reading + computing)), 8)

    def _workers_that_fit(self) -> int:
        """Counts the workers whose batches fit into /dev/shm, of which a container may have 64 MB."""
        used, most = shared_memory() or (0, sys.maxsize)
        return (most - used) // _local_world_size() // (_BATCHES_A_WORKER * self._bytes or 1)


def _local_world_size() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))
