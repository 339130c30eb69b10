"""Keeps track of a watched loop's batches, so that they can be rebuilt and skipped."""

import inspect
import time
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any
from zlib import crc32

import torch
from torch import nn

from ..data.checksum import checksum_and_shapes
from ..replay.skips import Skips
from ..store.events import SkipEvent
from ..store.journal import Journal
from ..task.device import Hardware
from ..tracing.eager_calls import observe_eager_calls
from ..utils.errors import try_user_code
from ..utils.sample_ref import SampleRef
from .batch_cache import BatchCache
from .batch_function import BatchFunction, GeneratorFunction
from .batch_layout import LayoutListener, arrays_of, is_time_first
from .loader_proxy import LoaderProxy
from .step import WatchedStep


def seed_for(loader: Any) -> int:
    """Derives a new run's seed from the user's generator. Drawing one would move that on."""
    generator = getattr(loader, "generator", None) or torch.default_generator
    return crc32(generator.get_state().numpy().data)


class BatchSource:
    """A proxy on the loader where that tells the samples, and otherwise a cache of its newest batches.

    Args:
        steps: Those that are open, whose numbers of samples may be known only at their forward pass.
    """

    def __init__(
        self,
        given: Any,
        model: nn.Module,
        seed: int,
        journal: Journal,
        steps: Sequence[WatchedStep],
        next_step: Callable[[], int],
        batch_first: bool | None,
    ) -> None:
        self.given = self.loader = given
        self.seed, self._journal, self._steps, self._next_step = seed, journal, steps, next_step
        self.function: BatchFunction | None = None
        if not isinstance(given, Iterable) and inspect.isgeneratorfunction(given):
            self.loader = GeneratorFunction(given)
        elif not isinstance(given, Iterable):
            self.function = BatchFunction(
                given, seed, lambda: Hardware.of(model), next_step, self._is_skipped
            )
            self.loader = self.function
        self.proxy = LoaderProxy.on(self.loader, seed, next_step, self.skipped)
        self.cache = BatchCache(None if batch_first is None else not batch_first, self.function)
        self._skips = Skips(self.proxy.reader.dataset if self.proxy else None)
        self._looking_at_layout = ExitStack()
        self.first_proxied = 0
        self.taken = 0  # the batches of this epoch up to the newest step's, with any that were skipped
        sizes = (getattr(each, "batch_size", None) for each in (getattr(given, "batch_sampler", None), given))
        self.batch_size: int | None = next(filter(None, sizes), None)

    @property
    def length(self) -> int | None:
        with suppress(TypeError):  # a loader asks its dataset, which may have none
            return len(self.loader) if isinstance(self.loader, Sized) else None
        return None

    @property
    def settings(self) -> dict[str, Any]:
        samples = len(self.proxy.reader.dataset) if self.proxy else None
        return {"seed": self.seed, "batch_size": self.batch_size, "training samples": samples}

    def change(self, loader: Any, is_first_step: bool) -> LoaderProxy | None:
        """Switches to a framework's new loader, and returns a proxy to attach to it.

        Before the first step it is one of several loaders, whose batches are joined and so are cached.
        """
        older, self.loader = self.proxy, loader
        if older is None:
            return None
        newer = LoaderProxy.on(loader, self.seed, self._next_step, self.skipped)
        if is_first_step or newer is None or newer.reader.dataset is not older.reader.dataset:
            older.is_disabled = True
            return None
        self.proxy, newer.epochs_started, newer.goes_past = newer, older.epochs_started, older.goes_past
        return newer

    # Steps

    def fetch(self, batches: Iterator[Any]) -> Any:
        """Returns the loader's next batch that is not skipped."""
        batch, taken = next(batches), self.taken + 1
        while not self.function and self._is_skipped(self._next_step(), batch):
            batch, taken = next(batches), taken + 1
        proxied = self.proxy.latest if self.proxy else None
        self.taken = taken if proxied is None else proxied.taken
        return batch

    def step(self, number: int, batch: Any, started: float) -> WatchedStep:
        loaded_batches = self.proxy.loaded_batches if self.proxy else None
        while loaded_batches and loaded_batches[0] and loaded_batches[0].error:  # the loop has caught it
            loaded_batches.popleft()
        loaded = loaded_batches.popleft() if loaded_batches else None
        step = WatchedStep(number, batch, started, time.perf_counter())
        if loaded and loaded.part:
            if self.is_cached:  # a resumed `Trainer` ends its first epoch with another loader
                self.cache, self.first_proxied = BatchCache(), number
            # The sampler has counted a step for any batch that was caught failing, or that was left empty.
            step.spec = loaded.spec if loaded.spec.step == number else replace(loaded.spec, step=number)
            step.count = len(loaded.part.indices)
            step.checksums, step.shapes = [loaded.part.checksum], loaded.part.shapes
        else:
            self._cache(step)
        self.batch_size = self.batch_size or step.count
        return step

    def _cache(self, step: WatchedStep) -> None:
        if not self.is_cached and self.cache.time_first is None:
            with try_user_code():
                self.cache.time_first = is_time_first(step.batch, self.batch_size)
            if self.cache.time_first is None:
                self._looking_at_layout.enter_context(observe_eager_calls(LayoutListener(self._found_size)))
        step.count, step.shapes = self.cache.add(step.number, step.batch)
        if self.function and all(getattr(each, "is_cpu", True) for each in arrays_of(step.batch)):
            checksum, step.shapes = checksum_and_shapes(step.batch)
            step.checksums = [checksum]

    def _found_size(self, samples: int) -> None:
        self.stop_looking_at_layout()
        shape = next((each for step in self._steps for each in step.shapes if len(each) > 1), ())
        if shape and shape[0] != samples == shape[1]:
            counts, self.batch_size = self.cache.put_time_first(), samples
            for step in self._steps:
                step.count = counts.get(step.number, step.count)

    def stop_looking_at_layout(self) -> None:
        self._looking_at_layout.close()

    def failed_step(self, number: int, error: BaseException) -> WatchedStep | None:
        """Returns the step whose batch could not be read, if that is what raised."""
        for loaded in self.proxy.loaded_batches if self.proxy else ():
            if loaded and loaded.error and loaded.error.__cause__ is error:
                spec = replace(loaded.spec, step=number)  # a framework may read ahead
                return WatchedStep(number, None, 0, 0, spec=spec, error=loaded.error)
        return None

    @property
    def is_cached(self) -> bool:
        return self.cache.steps > 0

    def dataset_and_collate(self) -> tuple[Any, Any]:
        if self.is_cached:
            return self.cache, self.cache.collate
        if self.proxy is None:
            raise IndexError("The loop has taken no step yet.")
        return self.proxy.reader.dataset, self.proxy.reader.collate

    # Skips

    def skip(self, samples: Sequence[SampleRef], step: int) -> None:
        """Leaves samples out from that step on. A cached row goes with its batch, known by its checksum."""
        checksums = {self.cache.checksum_with(each.index) for each in samples} if self.is_cached else ()
        self._journal.add(SkipEvent(step, tuple(samples), batches=tuple(sorted(checksums))))

    def skipped(self, step: float) -> frozenset[int]:
        has_any = self._journal.of_kind(SkipEvent) and not self.is_cached
        return self._skips.at(step, "train", self._journal) if has_any else frozenset()

    def _is_skipped(self, step: int, batch: Any) -> bool:
        if not (events := self._journal.of_kind(SkipEvent)):
            return False
        skipped = {checksum for event in events if event.step <= step for checksum in event.batches}
        return bool(skipped) and checksum_and_shapes(batch)[0] in skipped
