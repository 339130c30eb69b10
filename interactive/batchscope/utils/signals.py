"""Turns Ctrl-C, Interrupt Kernel and SIGTERM into a pause and a checkpoint at the end of the step."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Protocol
from weakref import WeakSet


@contextmanager
def defer_interrupts(pause: Callable[[], None], can_abandon: Callable[[], bool]) -> Iterator[None]:
    """Calls `pause` at the first interrupt, and raises it at the end. A second is raised at once if safe."""
    previous = signal.getsignal(signal.SIGINT)
    if not _is_main_thread() or not callable(previous):
        yield
        return
    interrupted = False

    def on_interrupt(*_: object) -> None:
        nonlocal interrupted
        if interrupted and can_abandon():
            raise KeyboardInterrupt
        interrupted = True
        pause()

    signal.signal(signal.SIGINT, on_interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
    if interrupted:
        raise KeyboardInterrupt


@contextmanager
def pause_on_interrupt(pause: Callable[[], str]) -> Iterator[None]:
    """Pauses at an interrupt, and then raises it, so that the script or the cells below don't go on."""
    try:
        yield
    except KeyboardInterrupt:
        message = pause()
        interrupt = KeyboardInterrupt(message)
        vars(interrupt)["_render_traceback_"] = lambda: [message]  # IPython shows this, and no frames
        raise interrupt from None


class Stoppable(Protocol):
    """A training that SIGTERM can pause."""

    was_terminated: bool

    def terminate(self) -> None: ...


class _SigtermHandler:
    """Pauses every running training at the first SIGTERM, and passes on the next."""

    def __init__(self) -> None:
        self.previous: Any = signal.getsignal(signal.SIGTERM)
        self.running: WeakSet[Stoppable] = WeakSet()
        self._process = os.getpid()

    def __call__(self, *_: object) -> None:
        running = [each for each in self.running if not each.was_terminated]
        if not running or os.getpid() != self._process:  # a forked child inherits it
            signal.signal(signal.SIGTERM, self.previous)
            signal.raise_signal(signal.SIGTERM)
            return
        with ExitStack() as all_of_them:  # one may raise, to stop the main thread
            for each in running:
                all_of_them.callback(each.terminate)


def handle_sigterm(training: Stoppable) -> None:
    handler = signal.getsignal(signal.SIGTERM)
    if not isinstance(handler, _SigtermHandler):
        if not _is_main_thread() or handler in (None, signal.SIG_IGN):
            return
        signal.signal(signal.SIGTERM, handler := _SigtermHandler())
    handler.running.add(training)


def release_sigterm(training: Stoppable) -> None:
    """Stops handling SIGTERM for a training, and raises the signal again if it has come.

    Only the main thread can remove the handler. One that is left passes the signal on.
    """
    handler = signal.getsignal(signal.SIGTERM)
    if not isinstance(handler, _SigtermHandler) or training not in handler.running:
        return
    handler.running.discard(training)
    if not handler.running:
        if _is_main_thread():
            signal.signal(signal.SIGTERM, handler.previous)
        if training.was_terminated:
            os.kill(os.getpid(), signal.SIGTERM)


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
