"""The state of the simulated device: its streams, its events, and what it has counted."""

import math
import os
import sys
import warnings
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch

_LAG = 2  # An event has happened once this many later ones have been recorded, or the host has waited.


@dataclass
class SimulatedGpu:
    """`waits` is by the nearest line of batchscope's own, and `ops` by name. `rules` may refuse an op."""

    kind: str
    count: int = 2
    waits: Counter = field(default_factory=Counter)
    ops: Counter = field(default_factory=Counter)
    rules: list = field(default_factory=list)
    has_failed_an_assert: bool = False
    sync_debug_mode: str = "default"
    process: int = field(default_factory=os.getpid)

    def __post_init__(self):
        self.default_stream = self.stream = Stream(self)
        self.recorded = self.reached = 0  # events
        self.is_busy, self.assert_after = False, math.inf  # the events before a kernel that is going to fail
        self.copies = []  # to the host, under way: the events before it, its destination and its values

    def device(self, index=None):
        return torch.device(self.kind, index or 0)

    def wait(self):
        """Waits for all work. On MPS, whose copies all block, that counts only if there is any."""
        if self.is_busy or self.kind == "cuda":
            self.waits[_caller()] += 1
        if self.sync_debug_mode == "warn":
            warnings.warn("called a synchronizing CUDA operation", stacklevel=1)
        self.is_busy = False
        self.reach(self.recorded + 1)

    def reach(self, event):
        """Lets all that was queued before that event happen."""
        self.has_failed_an_assert |= self.assert_after < event
        self.raise_if_unusable()
        self.reached = max(self.reached, min(event, self.recorded))
        while self.copies and self.copies[0][0] < event:
            _, destination, values = self.copies.pop(0)
            destination.data.copy_(values)

    def raise_if_unusable(self):
        if self.has_failed_an_assert:
            raise RuntimeError("CUDA error: device-side assert triggered")
        if os.getpid() != self.process:
            raise RuntimeError("Cannot re-initialize CUDA in forked subprocess.")

    @contextmanager
    def on_stream(self, stream):
        earlier, self.stream = self.stream, stream
        try:
            yield
        finally:
            self.stream = earlier


class Stream:
    def __init__(self, gpu):
        self._gpu = gpu

    def wait_stream(self, _other):
        pass

    def record_event(self, event=None):
        (event := event or Event(self._gpu)).record()
        return event


class Event:
    def __init__(self, gpu):
        self._gpu, self._number = gpu, 0

    def record(self, _stream=None):
        self._gpu.recorded = self._number = self._gpu.recorded + 1

    def query(self):
        self._gpu.reach(self._gpu.recorded - _LAG)
        return self._number <= self._gpu.reached

    def synchronize(self):
        if not self.query():
            self._gpu.wait()

    def elapsed_time(self, later):
        return float(later._number - self._number)


def _caller():
    """Names the nearest line of batchscope's, or "user" if a test's own code is nearer."""
    frame = sys._getframe()
    while frame := frame.f_back:
        file = frame.f_code.co_filename.replace(os.sep, "/")
        if "/interactive/batchscope/" in file or "/batchscope_widgets/" in file:
            if not file.endswith(("transfers.py", "pytree.py")):
                return f"{file.rpartition('/batchscope/')[2]}:{frame.f_lineno}"
        elif "/tests/" in file and "/simulated_gpu/" not in file:
            break
    return "user"
