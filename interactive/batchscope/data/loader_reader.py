"""Reads as a user's `DataLoader` would, but under seeds that let a batch be rebuilt."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from torch.utils.data import Subset, default_collate

from ..utils.errors import try_user_code
from ..utils.snapshot import snapshot
from .reader import COLLATE, Reader
from .rng import derive_seed, preserve_rng, seed_globals
from .sampler import BatchSpec
from .stages import Stage


@dataclass
class LoaderReader(Reader):
    """A reader for the dataset and the collate function of a user's `DataLoader`."""

    _latest_batch: tuple[list[int], dict[int, Any]] = field(default_factory=lambda: ([], {}), init=False)

    def item(self, spec: BatchSpec, index: int) -> Any:
        """Gets one sample, from a read of its whole batch if the dataset has `__getitems__`.

        Such a dataset may pad or mix its samples there.
        """
        if not self._reads_together:
            return self.dataset[index]
        if self._latest_batch[0] != (key := [spec.step, *spec.indices]):
            self._latest_batch = key, self._read_together(spec)
        samples = self._latest_batch[1]
        return snapshot(samples[index]) if index in samples else self.dataset.__getitems__([index])[0]

    def getter(self, spec: BatchSpec) -> Callable[[int], Any]:
        return partial(self.item, spec) if self._reads_together else self.dataset.__getitem__

    @cached_property
    def batch_stages(self) -> list[Stage]:
        """The collate function, which may return `None` for a batch that its loop is to skip."""
        return [Stage(COLLATE, self.collate or default_collate, False, must_return=False)]

    @cached_property
    def _reads_together(self) -> bool:
        return reads_together(self.dataset)

    def _read_together(self, spec: BatchSpec) -> dict[int, Any]:
        """Reads a batch's samples with `__getitems__`, by index.

        The result is empty if that raises, so that each sample is read alone and the error names the bad one.
        """
        with try_user_code(), preserve_rng():
            seed_globals(derive_seed(self.seed, "together", spec.step))
            return dict(zip(spec.indices, self.dataset.__getitems__(spec.indices), strict=True))
        return {}


def reads_together(dataset: Any) -> bool:
    """Whether the dataset has a `__getitems__` of its own, which reads a whole batch at once."""
    if isinstance(dataset, Subset) and type(dataset).__getitems__ is Subset.__getitems__:
        return reads_together(dataset.dataset)
    return callable(getattr(dataset, "__getitems__", None))
