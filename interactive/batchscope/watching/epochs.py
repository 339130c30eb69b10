"""Counts a watched loop's epochs, from where a resumed loop had left off."""

from ..session.progress import EPOCH, EPOCH_LENGTH, TOTAL_STEPS
from ..store.checkpoints import State
from ..utils.messages import counted, warn
from .options import WatchOptions


class Epochs:
    """The loop's place among its epochs.

    Attributes:
        current, next: The epoch that has begun last, which is -1 before the first, and the one to come.
        total: How many the loop will take, if that is known.
        are_counted: The loop keeps its own count, or has it from `run.epochs()`.
        is_exhausted: The loader has run out of batches.
        is_over: The loop has gone on from the epoch, perhaps by a `break`.
        is_resumed: The epoch has begun in its middle.
        resumed_at: The batches of the next epoch that were taken before the resume.
    """

    def __init__(self, options: WatchOptions, saved: State | None) -> None:
        self.total, self.current = options.epochs, -1
        self.next: int = saved["loop"]["epoch"] if saved else 0
        self.resumed_at: int = saved["loop"]["data"]["taken"] if saved else 0
        self.are_counted = any(isinstance(each, int) for each in (options.checkpoint or {}).values())
        self.is_exhausted = self.is_over = self.is_resumed = False

    def warn_if_counted_again(self) -> None:
        if self.current < 0 < self.next and not self.are_counted:
            warn(
                f"The loop is resumed after {counted(self.next, 'epoch')}, which a `range` would count "
                "again. Write `for epoch in run.epochs(count):`, or keep the count in `checkpoint`."
            )

    def begin(self, step: int, length: int | None, taken: int, steps_left: int | None) -> dict[str, float]:
        """Begins the next epoch at that step, after `taken` of its batches, and returns its numbers."""
        self.current, self.next, self.resumed_at = self.next, self.next + 1, 0
        self.is_exhausted = self.is_over = False
        self.is_resumed = taken > 0
        if steps_left is None and length and self.total:
            steps_left = length * max(self.total - self.current, 1) - taken
        numbers = {EPOCH_LENGTH: length or 0, TOTAL_STEPS: 0 if steps_left is None else step + steps_left}
        return {**numbers} if taken else {EPOCH: self.current, **numbers}
