"""The base class of the loggers, which call their library on a thread of their own."""

import threading
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from queue import SimpleQueue

from ..session.hooks import Hook, RunInfo, StepInfo
from ..task.spans import positive

_SEND_SECONDS = 1.0
_LONGEST_WAIT = 30.0  # seconds, at a start or a stop
_MOST_WAITING = 600  # calls, each with a second's steps


class Logger(Hook):
    """Sends the steps once a second, so that a slow server doesn't hold training up.

    An error on its thread is raised by the next hook, which makes it the run's one warning.
    """

    def __init__(self, library: str, every: int) -> None:
        if find_spec(library) is None:
            raise ModuleNotFoundError(
                f"bs.loggers.{type(self).__name__} needs {library}: pip install {library}"
            )
        self._every = positive(every, "every")
        self._steps: list[StepInfo] = []
        self._next_send = 0.0
        self._calls: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._error: Exception | None = None

    def _open(self, run: RunInfo) -> None:
        raise NotImplementedError

    def _send(self, steps: list[StepInfo]) -> None:
        raise NotImplementedError

    def _close(self, run: RunInfo) -> None:
        raise NotImplementedError

    def on_start(self, run: RunInfo) -> None:
        self._calls = SimpleQueue()
        threading.Thread(target=self._work, args=[self._calls], name="batchscope logger", daemon=True).start()
        # Importing and starting may draw random numbers, which must not happen during a step.
        self._call_and_wait(partial(self._open, run))

    def on_step(self, step: StepInfo) -> None:
        if step.step % self._every == 0:
            self.on_evaluation(step)

    def on_evaluation(self, scores: StepInfo) -> None:
        self._steps.append(scores)
        if time.monotonic() >= self._next_send:
            self._queue_steps()
            self._raise_if_failed()

    def on_stop(self, run: RunInfo) -> None:
        try:
            self._queue_steps()
            self._call_and_wait(partial(self._close, run))
        finally:
            self._calls.put(None)

    def _queue_steps(self) -> None:
        steps, self._steps, self._next_send = self._steps, [], time.monotonic() + _SEND_SECONDS
        if self._calls.qsize() >= _MOST_WAITING:
            self._error = TimeoutError("it is ten minutes behind, so steps are left out of its log")
        elif steps:
            self._calls.put(partial(self._send, steps))

    def _call_and_wait(self, call: Callable[[], None]) -> None:
        self._calls.put(call)
        self._calls.put((done := threading.Event()).set)
        if not done.wait(_LONGEST_WAIT):
            raise TimeoutError(f"it has not answered in {_LONGEST_WAIT:.0f} s, and goes on in the background")
        self._raise_if_failed()

    def _raise_if_failed(self) -> None:
        if (error := self._error) is not None:
            self._error = None
            raise error

    def _work(self, calls: "SimpleQueue[Callable[[], object] | None]") -> None:
        while call := calls.get():
            try:
                call()
            except Exception as error:
                self._error = self._error or error
