"""Stops a resumable loop for Ctrl-C or SIGTERM at a place where it can be saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from ..utils.signals import handle_sigterm, release_sigterm


class DeferredStop:
    """Lets a step that has begun its backward pass end before the signal is raised. A second doesn't wait."""

    def __init__(self) -> None:
        self.is_in_step = self.was_terminated = False
        self._pending: BaseException | None = None

    @contextmanager
    def attached(self) -> Iterator[None]:
        previous: Any = signal.getsignal(signal.SIGINT)

        def on_interrupt(*arguments: Any) -> None:
            self._pending = KeyboardInterrupt() if self.is_in_step and not self._pending else None
            if not self._pending:
                previous(*arguments)

        with ExitStack() as undo:
            if threading.current_thread() is threading.main_thread():
                if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:  # or the loop deals with it itself
                    handle_sigterm(self)
                    undo.callback(release_sigterm, self)
                if callable(previous):
                    signal.signal(signal.SIGINT, on_interrupt)
                    undo.callback(signal.signal, signal.SIGINT, previous)
            yield
        self.raise_pending()

    def terminate(self) -> None:
        self.was_terminated, self._pending = True, SystemExit(128 + signal.SIGTERM)
        if not self.is_in_step:
            self.raise_pending()

    def raise_pending(self) -> None:
        if pending := self._pending:
            self._pending = None
            raise pending
