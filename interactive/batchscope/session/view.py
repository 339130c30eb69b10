"""What a run and the view that shows it know of each other."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from .observer import Observer


class View(Observer):
    """Shows a run, as a dashboard or a progress bar. This base class shows nothing, for ranks above 0."""

    def show(self) -> None:
        """Shows the run as a cell's value."""

    def training(self, wait: bool, goal: float) -> AbstractContextManager[None]:
        """Surrounds a call that trains until step `goal`, or to the run's end if that comes first."""
        return nullcontext()

    def waiting(self) -> AbstractContextManager[None]:
        """Surrounds a call that waits for training in the background."""
        return nullcontext()

    @property
    def blocks_cell(self) -> bool:
        """Whether the user has paused from the view, so that the cells below must not run yet."""
        return False


@dataclass(frozen=True)
class Capabilities:
    """What a view may do to a live run. An action that the run doesn't offer is `None`."""

    dismiss: Callable[[str], None]
    pause: Callable[[], None] | None = None  # it doesn't wait for the step's end
    resume: Callable[[int | None], None] | None = None
    wait: Callable[[], None] | None = None
    skip: Callable[[], None] | None = None
    set_lr: Callable[[float], None] | None = None
    debug: Callable[[Any], None] | None = None
