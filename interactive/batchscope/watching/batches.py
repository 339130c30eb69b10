"""What a watched loop goes through in place of its loader."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .step import Step
    from .watch import Watch


class Batches:
    """Like the loader, it gives an epoch each time that it is gone through, and has its attributes."""

    def __init__(self, run: "Watch") -> None:
        self._run = run
        self._epoch: Epoch | None = None  # for `next(run.batches())`

    def __iter__(self) -> "Epoch":
        return Epoch(self._run)

    def __next__(self) -> Any:
        if self._epoch is None:
            self._epoch = iter(self)
        return next(self._epoch)

    def __len__(self) -> int:
        return len(self._run._supply.loader)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._run._supply.loader, name)


class Epoch:
    def __init__(self, run: "Watch") -> None:
        self._run = run
        self._step: Step | None = None
        run._check_open()
        run._begin_epoch()
        self._batches = iter(run._supply.loader)

    def __iter__(self) -> "Epoch":
        return self

    def __next__(self) -> Any:
        self._run._check_open()
        self._run._end_step()
        self._step = self._run._begin_step(batch := next(self._batches))
        return batch

    def __del__(self) -> None:
        """The only sign of a `break`. An error looks the same, so the step can't be ended here."""
        if self._step is not None and self._step.numbers:
            self._step.is_left = True
