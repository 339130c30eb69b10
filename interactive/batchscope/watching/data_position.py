"""Where a watched loop stands in its data, and how a resumed one gets there again."""

import random
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any

import torch
from torch import nn
from torch.utils.data import Dataset, IterableDataset

from ..data.checksum import checksum_and_shapes
from ..store.checkpoints import State
from ..task.device import Hardware
from ..utils.errors import try_user_code
from ..utils.generators import GENERATORS, generator_state, set_generator_state
from ..utils.messages import warn
from ..utils.reachable import reachable
from .batch_source import BatchSource
from .plain_values import decoded, encoded


class DataPosition:
    """Notes the generators at each epoch's start, from which its batches can be drawn again.

    Args:
        values: The user's `checkpoint` dict, which may hold the source or its state.
    """

    def __init__(self, source: BatchSource, model: nn.Module, values: Mapping[str, Any]) -> None:
        self._source, self._model, self._values = source, model, values
        self._start: State | None = None
        self.expected: dict[int, int] = {}  # the checksums that the batches of some steps had before

    def open_epoch(self) -> Iterator[Any]:
        if self._start is None or not self._is_one_pass:
            self._start, self._source.taken = self.start_now(), 0
        return iter(self._source.loader)

    def start_now(self) -> State:
        """Returns what an epoch would start from now."""
        proxy = self._source.proxy
        states = [Hardware.of(self._model).rng_states(), [*map(generator_state, self._own_generators())]]
        return {"generators": encoded(states), "iterations": proxy.epochs_started if proxy else 0}

    def state_dict(self, taken: int, is_epoch_over: bool = False) -> State:
        if self._start is None or (is_epoch_over and not self._is_one_pass):
            return {**self.start_now(), "taken": 0}
        return {**self._start, "taken": taken}

    def reopen_epoch(self, saved: State, step: int, count_back: Callable[[int], object]) -> Iterator[Any]:
        """Returns an iterator that goes on with the batch of that step. It changes the global generators.

        Args:
            count_back: Makes the loop's next step that many steps earlier.
        """
        source, proxy, taken = self._source, self._source.proxy, saved["taken"]
        self._start = {name: saved[name] for name in ("generators", "iterations")}
        if proxy and saved["iterations"] and getattr(source.loader, "persistent_workers", False):
            iter(source.loader)  # it draws the workers' seed only in its first epoch
        global_states, own_states = decoded(saved["generators"], torch.device("cpu"))
        Hardware.of(self._model).set_rng_states(global_states)
        source.taken = taken
        if any(each is source.given for each in self._values.values()):  # its own state has been loaded
            return iter(source.loader)
        for generator, state in zip(self._own_generators(), own_states, strict=False):
            set_generator_state(generator, state)
        if source.function:
            self._catch_up_with_function(step, taken)
            return source.function
        if proxy:
            proxy.epochs_started, proxy.first_batch = saved["iterations"], max(taken - 1, 0)
        count_back(min(taken, 1))
        try:
            batches, last = iter(source.loader), None
            with try_user_code():  # the last batch that has trained is read again, to check the others' order
                last = next(islice(batches, 0 if proxy else taken - 1, None)) if taken else None
        finally:
            count_back(0)
            if proxy:
                proxy.first_batch = 0
                proxy.loaded_batches.clear()
        if taken:
            self.check(step - 1, last)
        return batches

    def check(self, step: int, batch: Any) -> None:
        """Warns, once, if a step's batch is not the one that it was before the loop was resumed."""
        if step in self.expected and self.expected.pop(step) != checksum_and_shapes(batch)[0]:
            self.expected.clear()
            warn(
                f"The batch of step {step:,} is not the one that it was, so the loop won't go on exactly as "
                "it would have. The data has changed, or its source draws random numbers or keeps a state "
                "that could not be restored. A source that has a state_dict can go into `checkpoint`."
            )

    def _catch_up_with_function(self, step: int, taken: int) -> None:
        """Calls a function that keeps a state once for each earlier step, unless `checkpoint` has that."""
        function, before = self._source.function, self._values_checksum()
        assert function is not None
        batch = function.batch(step - 1) if taken else None
        is_stateless = self.expected.get(step - 1) == checksum_and_shapes(batch)[0]
        if taken and not is_stateless and self._values_checksum() == before:
            for earlier in range(step - taken + 1, step):
                batch = function.batch(earlier)
            self.check(step - 1, batch)

    def _values_checksum(self) -> int:
        others = (
            each for each in self._values.values() if not isinstance(each, nn.Module | torch.optim.Optimizer)
        )
        states = [generator_state(each) if isinstance(each, GENERATORS) else each for each in others]
        return checksum_and_shapes([getattr(each, "state_dict", lambda own=each: own)() for each in states])[
            0
        ]

    def _own_generators(self) -> list[Any]:
        """Finds those of the loader and its sampler. A map-style dataset is read under seeds instead."""

        def is_data(value: object) -> bool:
            return isinstance(value, nn.Module | Dataset) and not isinstance(value, IterableDataset)

        proxy, given = self._source.proxy, self._source.given
        roots = [getattr(given, name, None) for name in ("generator", "batch_sampler")] if proxy else [given]
        found = reachable(roots, until=is_data, through_code=not proxy)
        saved = [torch.default_generator, *self._values.values()]
        return [
            each
            for each in found
            if isinstance(each, GENERATORS)
            and not isinstance(each, random.SystemRandom)
            and not any(each is other for other in saved[: None if self._source.function else 1])
        ]

    @property
    def _is_one_pass(self) -> bool:
        """Whether each epoch goes on where the last has stopped."""
        return isinstance(self._source.loader, Iterator)
