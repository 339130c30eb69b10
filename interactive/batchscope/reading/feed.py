"""Keeps batches coming, from this process or from workers that outlive an epoch."""

import multiprocessing
import os
import pickle
import signal
import sys
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from ..nested import mapped
from .order import Request
from .reader import Part, Reader, ReadError


class Feed:
    def __init__(self, reader: Reader, workers: int, pin: bool = False) -> None:
        self.reader, self.workers = reader, workers
        self._requests = _Requests()
        self._loader = None
        if workers:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "This DataLoader will create")  # more workers than cores
                self._loader = DataLoader(
                    _Jobs(reader),
                    batch_size=None,
                    sampler=self._requests,
                    collate_fn=_as_is,
                    num_workers=workers,
                    persistent_workers=True,
                    pin_memory=pin,
                    worker_init_fn=_ignore_interrupts,
                    generator=torch.Generator(),  # or it would draw from the global one
                )
            self._loader.check_worker_number_rationality = lambda: None  # type: ignore[method-assign]

    def batches(self, requests: Iterable[Request]) -> Iterator[list[Part]]:
        """Each request's parts, in order. Whatever an earlier call had prefetched is dropped."""
        if self._loader is None:
            yield from map(self.reader.read, requests)
            return
        self._requests.source = requests
        for delivery in self._loader:
            yield delivery.open()

    def close(self) -> None:
        # A traceback may keep the loader alive, and it has no public way to stop its workers.
        if self._loader is not None and (iterator := self._loader._iterator) is not None:
            iterator._shutdown_workers()  # type: ignore[attr-defined]
            self._loader._iterator = None


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def workers_start_unasked() -> bool:
    """Without fork, a worker runs the user's script again, which few scripts expect."""
    method = multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
    if multiprocessing.current_process().daemon:
        return False
    return method == "fork" or not hasattr(sys.modules["__main__"], "__file__")


class WorkerError(Exception):
    """The traceback that a worker saw, as the cause of what it raised."""


@dataclass
class _Delivery:
    """A worker's answer. The loader would turn an exception into text, and lose where it arose."""

    parts: list[Part]
    error: ReadError | None = None
    cause: BaseException | None = None
    traceback: str = ""

    def open(self) -> list[Part]:
        if self.error is not None and self.cause is not None:
            self.cause.__cause__ = WorkerError("\n" + self.traceback)
            raise self.error from self.cause
        return self.parts

    def pin_memory(self) -> "_Delivery":
        for part in self.parts:
            part.data = mapped(lambda leaf: getattr(leaf, "pin_memory", lambda: leaf)(), part.data)
        return self


class _Jobs(Dataset[_Delivery]):
    def __init__(self, reader: Reader) -> None:
        self.reader = reader

    def __getitem__(self, request: Request) -> _Delivery:
        try:
            return _Delivery(self.reader.read(request))
        except ReadError as error:
            cause = error.__cause__ or error
            return _Delivery([], error, _portable(cause), "".join(traceback.format_exception(cause)))

    def __reduce__(self) -> tuple[Callable[[bytes], Any], tuple[bytes]]:
        """Under spawn and forkserver, pickle can't find what a notebook's cell defines."""
        import cloudpickle

        return _load_jobs, (cloudpickle.dumps(self.reader),)


def _load_jobs(pickled: bytes) -> _Jobs:
    return _Jobs(pickle.loads(pickled))


class _Requests:
    """A sampler whose requests can be replaced while the workers live on."""

    source: Iterable[Request] = ()

    def __iter__(self) -> Iterator[Request]:
        return iter(self.source)


def _portable(error: BaseException) -> BaseException:
    try:
        return pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")


def _as_is(delivery: Any) -> Any:
    return delivery


def _ignore_interrupts(_worker: int) -> None:
    """Ctrl-C and Interrupt Kernel reach the whole process group."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
