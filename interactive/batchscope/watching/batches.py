"""`run.batches()`: what a watched loop iterates over in place of its loader."""

from typing import Any

from .loop import WatchedLoop
from .step import WatchedStep


class WatchedBatches:
    """Stands for the loader: it has the loader's attributes, and each iteration over it is an epoch.

    Attributes:
        start: The number of its first batch, which is 0 unless the loop is resumed within an epoch.
    """

    def __init__(self, loop: WatchedLoop) -> None:
        self._loop, self.start = loop, loop.left_out
        self._epoch: _Epoch | None = None  # for `next(run.batches())`

    def __iter__(self) -> "_Epoch":
        self.start = self._loop.left_out
        return _Epoch(self._loop)

    def __next__(self) -> Any:
        if self._epoch is None:
            self._epoch = iter(self)
        return next(self._epoch)

    def __len__(self) -> int:
        return len(self._loop.batches.loader)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._loop.batches.loader, name)


class _Epoch:
    """One iteration over the loader. Asking for a batch ends the step that has trained."""

    def __init__(self, loop: WatchedLoop) -> None:
        self._loop = loop
        self._step: WatchedStep | None = None
        loop.check_open()
        self._batches = loop.open_epoch()

    def __iter__(self) -> "_Epoch":
        return self

    def __next__(self) -> Any:
        self._loop.check_open()
        batch, self._step = self._loop.fetch(self._batches)
        return batch

    def __del__(self) -> None:
        """Notes a `break`, which has no other sign. An error looks the same, so the step stays open."""
        if self._step is not None and self._step.numbers:
            self._step.was_left = True
