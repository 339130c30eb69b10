"""Runs widgets' callbacks on the kernel's main thread, in order, and only while the model is free.

JupyterLab may send a click to a subshell. There it would use the model and the global RNGs while a cell does.
"""

import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from batchscope.utils.messages import kernel

Callback = Callable[[], object]


def call_later(seconds: float, callback: Callback) -> None:
    """Schedules a call on the kernel's event loop, if there is one. It is safe from any thread."""
    if loop := getattr(kernel(), "io_loop", None):
        loop.add_callback(loop.call_later, seconds, callback)


def is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


@contextmanager
def interrupt_calls(stop: Callback) -> Iterator[None]:
    """Calls `stop` at an interrupt, which an idle kernel would ignore and a `Run` would put off.

    A second interrupt is raised, since the user's code may hang.
    """

    def on_interrupt(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        stop()

    previous = signal.signal(signal.SIGINT, on_interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


class CallbackQueue:
    """The callbacks that have yet to run. An urgent one doesn't use the model, and need not wait for it."""

    def __init__(self) -> None:
        self.urgent_widgets: set[str] = set()  # the ids of those that may send an urgent message
        self._waiting: deque[tuple[Callback, bool]] = deque()
        self._model_users = 0
        self._is_held = False

    @property
    def is_model_free(self) -> bool:
        return not self._model_users

    def call(self, callback: Callback, is_urgent: bool = False) -> None:
        """Runs the callback now if it may run, and otherwise as soon as it may."""
        if hasattr(kernel(), "io_loop"):
            self.call_soon(callback, is_urgent)
            self.run()
        else:
            callback()

    def call_soon(self, callback: Callback, is_urgent: bool = False) -> None:
        """Queues the callback for the idle kernel, or for a cell that waits for training."""
        self._waiting.append((callback, is_urgent))
        call_later(0, self.run)

    def run(self) -> None:
        while is_main_thread() and not self._is_held and (entry := self._next()):
            self._waiting.remove(entry)
            try:
                entry[0]()
            except Exception:  # report it as the kernel does, and train on
                kernel().log.exception("Exception in message handler:")

    @contextmanager
    def model_in_use(self) -> Iterator[None]:
        """Lets only urgent callbacks run in the block."""
        self._model_users += 1
        try:
            yield
        finally:
            self._model_users -= 1

    @contextmanager
    def held(self) -> Iterator[None]:
        """Lets no callback run in the block."""
        self._is_held = True
        try:
            yield
        finally:
            self._is_held = False

    def _next(self) -> tuple[Callback, bool] | None:
        return next((entry for entry in list(self._waiting) if self.is_model_free or entry[1]), None)


callbacks = CallbackQueue()
