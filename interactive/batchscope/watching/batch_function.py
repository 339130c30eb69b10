"""A function as the source of a watched loop's batches, such as nanoGPT's `get_batch`."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from ..data.rng import derive_seed
from ..task.device import Hardware
from ..utils.reachable import reachable
from ..utils.snapshot import preserve_state

_MOST_ATTEMPTS = 100


def check_source(loader: Any) -> None:
    if isinstance(loader, Iterable):
        return
    if not callable(loader):
        raise TypeError(f"`loader` must be a DataLoader, or give batches, not {type(loader).__name__}.")
    try:
        inspect.signature(loader).bind()
    except TypeError as error:
        raise TypeError(
            f'A function that gives batches is called without arguments, as lambda: get_batch("train") is, '
            f"but this one is {error}."
        ) from None


@dataclass
class GeneratorFunction:
    """A function that yields the batches of one epoch."""

    function: Callable[[], Iterator[Any]]

    def __iter__(self) -> Iterator[Any]:
        return self.function()


@dataclass
class BatchFunction:
    """An endless source, which calls a function under a seed for each step, so that it can do that again.

    Args:
        is_skipped: Tells whether a step is to go without that batch, and to have another.
        goes_past: Is told of the function's error at a step, and tells whether to call it again.
    """

    function: Callable[[], Any]
    seed: int
    hardware: Callable[[], Hardware]
    next_step: Callable[[], int]
    is_skipped: Callable[[int, Any], bool]
    goes_past: Callable[[Exception], bool] = lambda _: False

    def __iter__(self) -> "BatchFunction":
        return self

    def __next__(self) -> Any:
        return self.batch(self.next_step(), self.goes_past)

    def batch(self, step: int, goes_past: Callable[[Exception], bool] = lambda _: True) -> Any:
        hardware = self.hardware()
        for attempt in range(_MOST_ATTEMPTS):
            try:
                with hardware.preserve_rng():
                    hardware.seed(derive_seed(self.seed, "function", step, attempt))
                    batch = self.function()
            except Exception as error:
                if isinstance(error, StopIteration) or attempt + 1 == _MOST_ATTEMPTS or not goes_past(error):
                    raise
                continue
            if isinstance(batch, Iterator):
                raise TypeError(
                    "The function has returned an iterator. Have it return a batch, or `yield` them."
                )
            if not self.is_skipped(step, batch):
                return batch
        raise LookupError("The function gives only batches that are skipped.")

    def batch_again(self, step: int) -> Any:
        """Calls the function for an earlier step, and puts back any state that it keeps."""
        if any(isinstance(each, Iterator) for each in reachable([self.function])):
            raise LookupError("it takes them from an iterator")
        with preserve_state([self.function]):
            return self.batch(step)
