"""Chooses where the progress of a long call shows: in a terminal, in a cell, or in a widget that began it."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

from batchscope.utils.fault import Fault
from batchscope.utils.messages import kernel

Advance = Callable[[int], object]

_WIDGET_SECONDS = 0.1

_redirected = ContextVar[Callable[[str], object] | None]("redirected", default=None)


def progress(doing: str, total: int, unit: str = "samples") -> AbstractContextManager[Advance]:
    """Shows a progress bar if the work takes a while, and gives the function that advances it."""
    if show := _redirected.get():
        return nullcontext(_counter(doing, total, unit, show, 0, _WIDGET_SECONDS))
    if kernel() is None:
        from .terminal import progress_bar

        return progress_bar(doing, total, unit)
    return _progress_line(doing, total, unit)


def findings_so_far() -> AbstractContextManager[Callable[[Sequence[Fault]], object]]:
    """Gives a function that shows the headlines of what a long call has found, until the call returns."""
    if _redirected.get():
        return nullcontext(lambda _: None)
    if kernel() is None:
        from .terminal import new_headlines

        return nullcontext(new_headlines())
    return _headlines()


@contextmanager
def _headlines() -> Iterator[Callable[[Sequence[Fault]], None]]:
    from .outputs import passing_text

    with passing_text() as show:
        yield lambda faults: show(
            "\n  ".join(["Found so far:", *(f"{each.severity}: {each.headline}" for each in faults)])
        )


@contextmanager
def redirect_progress(show: Callable[[str], object]) -> Iterator[None]:
    """Hands all progress to `show` as a line of text, since a button has no cell to show it in."""
    token = _redirected.set(show)
    try:
        yield
    finally:
        _redirected.reset(token)


@contextmanager
def _progress_line(doing: str, total: int, unit: str) -> Iterator[Advance]:
    from .outputs import passing_text

    with passing_text() as show:
        yield _counter(doing, total, unit, show, 1, 1)


def _counter(
    doing: str, total: int, unit: str, show: Callable[[str], object], delay: float, gap: float
) -> Advance:
    """Returns a function that counts, and shows the count after `delay` seconds and then every `gap`."""
    done, due = 0, time.monotonic() + delay

    def advance(count: int) -> None:
        nonlocal done, due
        done += count
        if time.monotonic() >= due:
            show(f"{doing}: {done:,} of {total:,} {unit}")
            due = time.monotonic() + gap

    return advance
