"""Records a watched loop's steps once their numbers are on the host, which on a GPU is some steps later."""

import math
import threading
from collections import deque
from collections.abc import Callable

from .step import WatchedStep

_MOST = 32  # steps


class EndedSteps(deque[WatchedStep]):
    """The steps that have ended but are not recorded yet, oldest first.

    Args:
        record: Records the oldest step.
    """

    def __init__(self, record: Callable[[WatchedStep], None]) -> None:
        super().__init__()
        self._record, self.thread = record, threading.get_ident()
        self.is_busy = False  # the loop's thread is in batchscope's own code, which must not make it wait

    def record(self, wait: bool) -> bool:
        """Records the steps that are ready, or all. It returns False at one that is not finite."""
        was_busy, self.is_busy = self.is_busy, True
        try:
            while self and (wait or self[0].copy is None or self[0].copy.is_ready or len(self) > _MOST):
                self[0].wait()
                if self[0].is_poisoned or not math.isfinite(self[0].loss):
                    return False
                self._record(self.popleft())
        finally:
            self.is_busy = was_busy
        return True

    def catch_up(self) -> None:
        """Records them all if it is the user's loop that asks, so that it reads the same as on a CPU."""
        if self and not self.is_busy and threading.get_ident() == self.thread:
            self.record(wait=True)
