"""A run in a notebook: the dashboard, and beneath it a still picture for the saved file."""

import base64
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

from IPython.display import DisplayHandle

from batchscope.training.base import BaseRun

from .clicks import Clicks
from .controls import Controls
from .dashboard import Dashboard
from .widget import Message

if TYPE_CHECKING:
    from .inspectors import Inspectors

_REFRESH_EVERY = 0.25  # seconds


class NotebookView:
    def __init__(self, run: BaseRun, kernel: Any) -> None:
        self._run, self._clicks = run, Clicks(kernel)
        self._controls = Controls(run) if hasattr(run, "pause") else None
        self._dashboard = Dashboard(run, self._on_message)
        self._still = DisplayHandle()
        self._waiter: threading.Thread | None = None
        self._complaint = ""
        self._next_refresh = 0.0

    def show(self) -> None:
        self._dashboard.sketch(self._run)
        self._update()
        self._dashboard.show("batchscope dashboard")
        self._still.display(self._picture() if self._run.step else {"text/plain": repr(self._run)}, raw=True)

    @contextmanager
    def training(self, wait: bool, goal: int | None) -> Iterator[None]:
        if self._controls is None or self._controls.is_pressing:
            yield
            return
        self._controls.aim_at(goal)
        self.show()
        if wait:
            with self.waiting():
                yield
        else:
            yield

    @contextmanager
    def waiting(self) -> Iterator[None]:
        earlier, self._waiter = self._waiter, threading.current_thread()
        try:
            yield
        finally:
            self._waiter = earlier
            if self._controls:
                self._controls.let_go()
            self._update()

    def refresh(self) -> None:
        if self._waiter is threading.current_thread():
            self._clicks.deliver()
        elif self._waiter is not None:
            return  # some hosts drop what other threads send, so the one that waits does it
        if time.monotonic() >= self._next_refresh:
            self._update()

    def stopped(self) -> None:
        self._update()
        self._dashboard.sketch(self._run)
        self._still.update(self._picture(), raw=True)

    @property
    def holds_the_cell(self) -> bool:
        return self._controls is not None and self._controls.has_more_to_do

    def _picture(self) -> dict[str, str]:
        from .figure import draw

        return {
            "image/png": base64.b64encode(draw(self._run)._repr_png_()).decode(),
            "text/plain": repr(self._run),
        }

    def _update(self, from_the_start: bool = False) -> None:
        self._next_refresh = time.monotonic() + _REFRESH_EVERY
        deaf = self._waiter is not None and not self._clicks.can_deliver
        task: Any = getattr(self._run, "task", None)
        self._dashboard.update(
            self._run,
            from_the_start=from_the_start,
            controls=self._controls is not None and not deaf,
            follows=self._controls is None,
            inspects=task is not None and not deaf,
            answers=task is not None and not deaf and task._takes_text,
            hint=self._complaint or self._hint(deaf),
        )

    def _hint(self, deaf: bool) -> str:
        if deaf:
            return "In this kernel, buttons can't work while the cell runs. Interrupt the kernel to pause."
        if self._waiter is not None and self.holds_the_cell and self._run.state == "paused":
            return "The cell is still waiting. To run other cells, interrupt the kernel: nothing is lost."
        return ""

    @cached_property
    def _inspectors(self) -> "Inspectors":
        from .inspectors import Inspectors

        return Inspectors(self._dashboard, self._run._replay, debug=getattr(self._run, "debug", None))

    def _on_message(self, message: Message) -> None:
        if "question" in message or "typed" in message:
            self._inspectors.serve(message)
            return
        if self._controls and "press" in message and not self._inspectors.console.is_open:
            self._complaint = ""
            try:
                self._controls.press(message["press"], message.get("value", ""))
            except (ValueError, RuntimeError) as refusal:
                self._complaint = str(refusal)
        self._update(from_the_start=message.get("ask") == "everything")
