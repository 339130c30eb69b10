"""Turns Ctrl-C and Interrupt Kernel into a pause at the end of the step."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def interrupts_deferred(pause: Callable[[], None], can_abandon: Callable[[], bool]) -> Iterator[None]:
    """The first interrupt calls `pause`, and is raised at the end. Another is raised at once where safe."""
    previous = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(previous):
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
def pausing_on_interrupt(pause: Callable[[], str]) -> Iterator[None]:
    """Raises the interrupt all the same, so that the script or the cells below don't go on."""
    try:
        yield
    except KeyboardInterrupt:
        message = pause()
        interrupt = KeyboardInterrupt(message)
        vars(interrupt)["_render_traceback_"] = lambda: [message]  # IPython shows this, and no frames
        raise interrupt from None
