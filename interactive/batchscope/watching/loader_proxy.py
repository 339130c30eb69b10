"""Intercepts a user's `DataLoader`, to learn which samples make each batch.

The loader stays the user's object, since a framework may hold it. Its iterator comes from an inner loader
with the same sampler, workers and generator, which therefore draws the same random numbers.
"""

import operator
import signal
from collections import deque
from collections.abc import Callable, Iterator, Sized
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, get_worker_info

from ..data.loader_reader import LoaderReader, reads_together
from ..data.reader import MicroBatch, ReadError
from ..data.rng import global_states, preserve_rng
from ..data.sampler import BatchSpec
from ..data.workers import WorkerResult, identity
from ..diagnosis.learning.record import WorkerStart
from ..utils import torch_private
from ..utils.errors import try_user_code
from ..utils.pickling import CloudPickled, PortableError

_SETTINGS = (
    *("num_workers", "pin_memory", "timeout", "multiprocessing_context", "generator"),
    *("prefetch_factor", "persistent_workers", "in_order"),
)
_MOST_AHEAD = 4096  # batches that a framework may fetch before it trains on them
_FIRST_EPOCHS = 3  # in which the workers' first random states are noted

Skipped = Callable[[int], frozenset[int]]


@dataclass
class LoadedBatch:
    """What is known of a batch that the loader gave the loop, or of the error that it raised instead."""

    spec: BatchSpec
    part: MicroBatch | None = None  # without its data
    error: ReadError | None = None


class LoaderProxy:
    """Loads a `DataLoader`'s batches in its place, under seeds that let each be rebuilt.

    Attributes:
        skipped: Gives the indices that a step is to go without.
        goes_past: Is told of a batch that can't be read, and tells whether it has skipped the culprits.
        first_batch: The number of the batch with which an epoch starts. Those before it are not read.
    """

    def __init__(
        self, loader: DataLoader[Any], seed: int, next_step: Callable[[], int], skipped: Skipped
    ) -> None:
        self._loader, self.next_step, self.skipped = loader, next_step, skipped
        self.goes_past: Callable[[BatchSpec, ReadError], bool] = lambda _spec, _error: False
        self.first_batch = 0
        self.reader = LoaderReader(loader.dataset, seed, collate=loader.collate_fn)
        self.latest: _ProxyIterator | None = None
        self.epochs_started, self.is_disabled = 0, False
        self.worker_starts: list[WorkerStart] = []
        settings = {name: getattr(loader, name) for name in _SETTINGS if hasattr(loader, name)}
        if torch_private.persistent_iterator(loader) is not None:
            # Its workers are running, so it would draw no more seeds for them.
            settings["generator"] = torch.Generator()
        self._inner_loader: Any = DataLoader(
            _ProxyDataset(self.reader, notes_start=loader.worker_init_fn is not None),
            batch_size=None,
            sampler=_BatchSpecSampler(self),
            collate_fn=identity,
            worker_init_fn=partial(_start_worker, loader.worker_init_fn),
            **settings,
        )

    @classmethod
    def on(
        cls, loader: Any, seed: int, next_step: Callable[[], int], skipped: Skipped
    ) -> "LoaderProxy | None":
        """A proxy for the loader, or `None` unless its batches are made of samples that can be read again."""
        loader = getattr(loader, "base_dataloader", loader)  # behind Accelerate's
        if not torch_private.can_replace_iterator(loader) or loader.batch_sampler is None:
            return None
        is_map_style = isinstance(loader.dataset, Sized) and not isinstance(loader.dataset, IterableDataset)
        return cls(loader, seed, next_step, skipped) if is_map_style and len(loader.dataset) else None

    @property
    def loaded_batches(self) -> deque[LoadedBatch | None]:
        """The batches that the loader has given, and that no step has claimed yet."""
        return deque() if self.is_disabled or self.latest is None else self.latest.loaded_batches

    @contextmanager
    def attached(self) -> Iterator[None]:
        """Makes the user's loader iterate through this proxy."""
        try:
            with torch_private.replace_iterator(self._loader, partial(_ProxyIterator, self)):
                yield
        finally:
            if self.latest is not None:
                torch_private.shut_down_workers(self.latest.results)


class _ProxyIterator:
    """Replaces the loader's iterator. `loaded_batches` has each batch, or error, that it gave."""

    def __init__(self, proxy: LoaderProxy) -> None:
        self._proxy = proxy
        self._reset()

    def __iter__(self) -> "_ProxyIterator":
        return self

    def __len__(self) -> int:
        return len(self._proxy._loader)

    def __next__(self) -> Any:
        proxy, part = self._proxy, None
        while part is None:
            result, spec, start = next(self.results)
            if start and start.epoch < _FIRST_EPOCHS:
                proxy.worker_starts.append(start)
            self.taken += 1
            proxy.latest = self  # the loop may have been through its loader meanwhile, to evaluate
            part = self._opened(result, spec)
        data, part.data = part.data, None
        return data

    def _opened(self, result: WorkerResult, spec: BatchSpec | None) -> MicroBatch | None:
        """Returns the batch, or `None` if it is empty. If a sample is newly skipped, it is read again."""
        proxy = self._proxy
        while True:
            if spec and (kept := _without(spec, proxy.skipped(proxy.next_step()))) is not spec:
                result, spec = proxy._inner_loader.dataset.read(kept)
            try:
                part = next(iter(result.open()), None)
            except ReadError as error:
                failure = error
            else:
                if part is not None:
                    self.loaded_batches.append(LoadedBatch(spec, part) if spec else None)
                return part
            assert spec is not None
            if not proxy.goes_past(spec, failure):
                self.loaded_batches.append(LoadedBatch(spec, error=failure))
                raise failure.__cause__  # type: ignore[misc]  # the loop may be catching it

    def _reset(self, _loader: object = None) -> None:
        """Starts an epoch. A loader with persistent workers calls this for each epoch after the first."""
        self.loaded_batches: deque[LoadedBatch | None] = deque(maxlen=_MOST_AHEAD)
        self.taken = self._proxy.first_batch
        loader = self._proxy._inner_loader
        self.results, self._proxy.latest = iter(loader), self
        if not (loader.num_workers or loader.pin_memory):  # it has drawn its seed, and would add only time
            self.results = map(loader.dataset.__getitem__, loader.sampler.latest)
        self._proxy.epochs_started += 1


@dataclass
class _BatchSpecSampler:
    """Turns the user's batches of indices into `BatchSpec`s. Keys that are not integers stay a list."""

    proxy: LoaderProxy
    latest: Iterator[BatchSpec | list[Any]] | None = None

    def __iter__(self) -> Iterator[BatchSpec | list[Any]]:
        # Not a generator, since a sampler may draw as soon as it is asked for its iterator.
        proxy = self.proxy
        batches = iter(proxy._loader.batch_sampler or ())
        self.latest = self._specs(batches, proxy.next_step(), proxy.epochs_started, proxy.first_batch)
        return self.latest

    def _specs(
        self, batches: Iterator[Any], step: int, epoch: int, first: int
    ) -> Iterator[BatchSpec | list[Any]]:
        place = sum(len(list(keys)) for keys in islice(batches, first))
        for keys in batches:
            try:
                slots = list(enumerate(map(operator.index, keys), place))
            except TypeError:
                yield list(keys)
                continue
            yield (spec := _without(BatchSpec(step, epoch, [slots]), self.proxy.skipped(step)))
            step, place = step + bool(spec.parts[0]), place + len(slots)


def _without(spec: BatchSpec, skipped: frozenset[int]) -> BatchSpec:
    """Leaves samples out of a batch. The others move up, since the journal has only the first one's place."""
    if not skipped or skipped.isdisjoint(indices := spec.indices):
        return spec
    kept = (index for index in indices if index not in skipped)
    return replace(spec, parts=[list(enumerate(kept, spec.parts[0][0][0]))])


class _ProxyDataset(CloudPickled, Dataset[tuple[WorkerResult, BatchSpec | None, WorkerStart | None]]):
    """The inner loader's dataset, which reads a whole batch for each key."""

    def __init__(self, reader: LoaderReader, notes_start: bool) -> None:
        self.reader, self._notes_start = reader, notes_start
        self._gives_samples: bool | None = None

    def __getitem__(
        self, key: BatchSpec | list[Any]
    ) -> tuple[WorkerResult, BatchSpec | None, WorkerStart | None]:
        start = None
        if self._notes_start and isinstance(key, BatchSpec) and (worker := get_worker_info()):
            start, self._notes_start = WorkerStart(key.epoch, worker.id, global_states()), False
        return *self.read(key), start

    def read(self, key: BatchSpec | list[Any]) -> tuple[WorkerResult, BatchSpec | None]:
        if not isinstance(key, BatchSpec):
            return self._read_unrecorded(key), None
        if not key.parts[0]:
            return WorkerResult([]), key
        if not self._gives_single_samples(key):
            return self._read_unrecorded(key.indices), None
        is_worker = get_worker_info() is not None
        try:
            part = self.reader.read_part(key, key.parts[0], nullcontext if is_worker else preserve_rng)
            return WorkerResult([part]), key
        except ReadError as error:
            return WorkerResult([], PortableError.of(error, with_cause=True) if is_worker else error), key

    def _gives_single_samples(self, spec: BatchSpec) -> bool:
        """Whether the dataset gives single samples. Some datasets' `__getitems__` gives a finished batch."""
        if self._gives_samples is None:
            self._gives_samples = True
            if reads_together(dataset := self.reader.dataset):
                with try_user_code(), preserve_rng():
                    samples = dataset.__getitems__(spec.indices[:1])
                    self._gives_samples = isinstance(samples, list) and len(samples) == 1
        return self._gives_samples

    def _read_unrecorded(self, keys: list[Any]) -> WorkerResult:
        """Reads a batch just as `DataLoader` would, with no record of its samples."""
        dataset, collate = self.reader.dataset, self.reader.batch_stages[0].function
        samples = dataset.__getitems__(keys) if reads_together(dataset) else [dataset[key] for key in keys]
        return WorkerResult([MicroBatch(collate(samples), [], [], 0, [])])


def _start_worker(worker_init_fn: Callable[[int], object] | None, number: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    info: Any = get_worker_info()
    object.__setattr__(info, "dataset", info.dataset.reader.dataset)  # users' code expects its own there
    if worker_init_fn is not None:
        worker_init_fn(number)
