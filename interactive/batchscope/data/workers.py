"""Loads batches in this process, or in persistent `DataLoader` workers whose deaths are traced."""

import multiprocessing
import multiprocessing.connection
import os
import signal
import sys
import time
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset, get_worker_info

from ..utils import heartbeat, torch_private
from ..utils.pickling import CloudPickled, PortableError
from ..utils.pytree import tree_map
from ..utils.resources import memory_text
from ..utils.transfers import pinned
from ..utils.watchdog import Watchdog, end_for_hanging
from .reader import MicroBatch, Reader, ReadError
from .sampler import BatchSpec

_POLL_SECONDS = 0.2  # between checks on the workers, while a batch is awaited
_until_exit = ExitStack()  # keeps a worker's heartbeat going for as long as it lives


@dataclass(frozen=True)
class WorkerMonitor:
    """The folder for the workers' heartbeat files, and how long a worker may make no progress."""

    folder: Path
    rank: int
    hang_seconds: float


class WorkerLostError(Exception):
    """A worker died, or a batch was lost.

    `status` is the exit code. It is negative for a signal, and `None` if all workers are idle though a batch
    never came.
    """

    def __init__(self, record: heartbeat.HeartbeatRecord | None, status: int | None, memory: str) -> None:
        super().__init__(record, status, memory)
        self.record, self.status, self.memory = record, status, memory


class WorkerPool:
    """The worker processes that run a `Reader`. With no workers, it reads in this process."""

    def __init__(
        self, reader: Reader, workers: int, pin: bool = False, watch: WorkerMonitor | None = None
    ) -> None:
        self.reader, self.workers = reader, workers
        self._specs = _SpecSampler()
        self._loader: Any = None
        if workers:
            assert watch is not None
            self._dataset = _WorkerDataset(reader, watch, os.getpid())
            self._heartbeat_files = list(map(self._dataset.file_of, range(workers)))
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "This DataLoader will create")  # more workers than cores
                self._loader = DataLoader(
                    self._dataset,
                    batch_size=None,
                    sampler=self._specs,
                    collate_fn=identity,
                    num_workers=workers,
                    persistent_workers=True,
                    pin_memory=pin,
                    worker_init_fn=_start_worker,
                    generator=torch.Generator(),  # or it would draw from the global one
                )
            self._loader.check_worker_number_rationality = lambda: None

    def batches(self, specs: Iterable[BatchSpec]) -> Iterator[list[MicroBatch]]:
        """Yields each spec's micro-batches, in order. Whatever an earlier call had prefetched is dropped."""
        if self._loader is None:
            yield from map(self.reader.read, specs)
            return
        self._specs.source = specs
        results = self._restart()
        while (result := self._next(results)) is not None:
            yield result.open()

    def close(self) -> None:
        """Stops the workers now. Garbage collection won't do: a traceback may keep the loader alive."""
        if torch_private.close_loader(self._loader):
            for file in self._heartbeat_files:
                file.unlink(missing_ok=True)
                file.with_suffix(".stack").unlink(missing_ok=True)

    def _restart(self) -> Iterator["WorkerResult"]:
        if (running := torch_private.persistent_iterator(self._loader)) is not None:
            torch_private.set_timeout(running, 0)
        try:
            results = iter(self._loader)
        except Exception:
            self._raise_if_lost()
            raise
        torch_private.disable_worker_death_handler(results)
        torch_private.set_timeout(results, _POLL_SECONDS)
        return results

    def _next(self, results: Any) -> "WorkerResult | None":
        """Waits for the next result, and checks meanwhile that the workers are alive and at work."""
        idle_since = None
        for polls in range(sys.maxsize):
            try:
                return next(results, None)
            except Exception as error:
                is_late = isinstance(error, RuntimeError) and "timed out" in str(error)
                self._raise_if_lost(wait_seconds=0 if is_late else 1)
                if not is_late:
                    raise
            heartbeat.mark(-1, b"", f"waiting for workers ({polls})")  # they watch themselves
            records = map(heartbeat.read_heartbeat, self._heartbeat_files)
            is_idle = all(record is not None and record.phase == heartbeat.Phase.IDLE for record in records)
            idle_since = (idle_since or time.monotonic()) if is_idle else None
            if idle_since and time.monotonic() - idle_since > min(self._dataset.watch.hang_seconds, 60):
                raise WorkerLostError(None, None, memory_text())
        return None

    def _raise_if_lost(self, wait_seconds: float = 1) -> None:
        workers = torch_private.worker_processes(self._loader)
        multiprocessing.connection.wait([worker.sentinel for worker in workers], wait_seconds)
        for number, worker in enumerate(workers):
            worker.join(0.01 * wait_seconds)
            if worker.exitcode is not None:
                record = heartbeat.read_heartbeat(self._heartbeat_files[number])
                _ = record and record.stack  # read it before its file is deleted
                raise WorkerLostError(record, worker.exitcode, memory_text()) from None


@dataclass
class WorkerResult:
    """A worker's micro-batches, or its error.

    The error is returned, since `DataLoader` would turn a raised one into text, and lose where it arose.
    """

    parts: list[MicroBatch]
    error: PortableError | ReadError | None = None

    def open(self) -> list[MicroBatch]:
        """Returns the micro-batches, or raises the worker's error."""
        if self.error is not None:
            raise self.error.error() if isinstance(self.error, PortableError) else self.error
        return self.parts

    def pin_memory(self) -> "WorkerResult":
        for part in self.parts:
            part.data = tree_map(pinned, part.data)
        return self


@dataclass(eq=False)
class _WorkerDataset(CloudPickled, Dataset[WorkerResult]):
    """The dataset that the workers run, whose keys are whole `BatchSpec`s."""

    reader: Reader
    watch: WorkerMonitor
    parent: int

    def __getitem__(self, spec: BatchSpec) -> WorkerResult:
        (worker_heartbeat := heartbeat.active()).at(spec.step, spec.step, heartbeat.Phase.READING)
        worker_heartbeat.hold(spec.indices)
        try:
            return WorkerResult(self.reader.read(spec))
        except ReadError as error:
            return WorkerResult([], PortableError.of(error, with_cause=True))
        finally:
            worker_heartbeat.at(spec.step, spec.step, heartbeat.Phase.IDLE)

    def file_of(self, worker: int) -> Path:
        """The path of that worker's heartbeat file."""
        return heartbeat.file_of(self.watch.folder, self.watch.rank, f"{self.reader.split}-{worker}")


class _SpecSampler:
    """A sampler whose specs can be replaced while the workers keep running."""

    source: Iterable[BatchSpec] = ()

    def __iter__(self) -> Iterator[BatchSpec]:
        return iter(self.source)


def identity(result: Any) -> Any:
    """A collate function that changes nothing."""
    return result


def _start_worker(number: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C and Interrupt Kernel reach the whole process group
    dataset: Any = get_worker_info().dataset  # type: ignore[union-attr]
    own = heartbeat.Heartbeat(dataset.file_of(number))
    own.at(0, 0, heartbeat.Phase.IDLE)
    watchdog = Watchdog(own, dataset.watch.hang_seconds, end_for_hanging(own), dataset.parent)
    _until_exit.enter_context(own.beating(watchdog))
