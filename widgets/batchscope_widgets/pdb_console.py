"""Runs `pdb` inside a widget.

A button has no cell, so the kernel's own prompt would have nowhere to show.
"""

import io
import pdb
import re
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from batchscope.utils.messages import kernel

from .ipykernel_internals import CommPump
from .main_thread import callbacks, interrupt_calls

_COLOURS = re.compile(r"\x1b\[[\d;]*m")  # in a kernel, `pdb.Pdb` is IPython's
_POLL_SECONDS = 0.01
_MOST_SHOWN = 50_000  # characters


class PdbConsole(io.TextIOBase):
    """The stdin and stdout of a `pdb` that a button has started.

    While it is open the kernel is busy, as under any debugger. Running a cell closes it.

    Args:
        show: Is given all that `pdb` has written whenever it waits for a line, and `None` when it ends.
    """

    def __init__(self, show: Callable[[str | None], None]) -> None:
        self._show = show
        self._typed_lines: deque[str] = deque()
        self._written = ""
        self._should_quit = False

    def run(self, debug: Callable[[Any], None], in_a_cell: str) -> None:
        """Calls `debug` with a new `Pdb`. `in_a_cell` is the code to suggest where that can't work."""
        self._pump = CommPump(kernel())
        if not self._pump.can_deliver_here:
            raise RuntimeError(f"In this kernel a button can't start the debugger. In a cell: {in_a_cell}")
        self._typed_lines.clear()
        self._written, self._should_quit = "", False
        try:
            with callbacks.model_in_use(), interrupt_calls(self.quit), suppress(KeyboardInterrupt):
                debug(pdb.Pdb(stdin=self, stdout=self, nosigint=True, readrc=False))  # type: ignore[arg-type]
        finally:
            self._show(None)

    def type(self, line: str) -> None:
        self._typed_lines.append(line)

    def quit(self) -> None:
        self._should_quit = True

    def write(self, text: str) -> int:
        self._written = (self._written + text)[-_MOST_SHOWN:]
        return len(text)

    def readline(self, size: int | None = -1) -> str:  # type: ignore[override]
        self._show(_COLOURS.sub("", self._written))
        while not self._typed_lines:
            if "execute_request" in self._pump.deliver() or self._should_quit:
                return "quit\n"
            time.sleep(_POLL_SECONDS)
        self.write(line := self._typed_lines.popleft() + "\n")
        return line
