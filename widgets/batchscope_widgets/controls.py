"""What the dashboard's buttons do. Each is a public call on the run."""

import threading
from typing import Any


class Controls:
    def __init__(self, run: Any) -> None:
        """`run` is a `Run`, or a `Watch`."""
        self._run = run
        self._goal: int | None = None
        self._paused_here = False
        self._pressing = threading.local()

    @property
    def is_pressing(self) -> bool:
        """Whether the caller is inside a button's call."""
        return getattr(self._pressing, "now", False)

    @property
    def has_more_to_do(self) -> bool:
        """Paused from here, and short of where the cell asked to go."""
        return self._paused_here and self._run.state in ("paused", "running") and self._steps_to_goal() != 0

    def aim_at(self, goal: int | None) -> None:
        self._goal = goal
        self.let_go()

    def let_go(self) -> None:
        self._paused_here = False

    def press(self, button: str, value: str = "") -> None:
        run, self._pressing.now = self._run, True
        try:
            if button == "pause":
                self._paused_here = True
                run.pause()
            elif button == "resume" and run.state != "finished":
                self._go_on(self._steps_to_goal() or None)
            elif button == "skip":
                run.skip()
                self.press("resume")
            elif button == "step" and run.state not in ("running", "finished"):
                self._go_on(1)
            elif button == "rate":
                run.set(lr=_number(value))
        finally:
            self._pressing.now = False

    def _go_on(self, steps: int | None) -> None:
        if hasattr(self._run, "train"):
            self._run.train(steps, wait=False)
        else:
            self._run.resume(steps)

    def _steps_to_goal(self) -> int | None:
        return None if self._goal is None else max(self._goal - self._run.step, 0)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"The rate must be a number such as 0.001 or 1e-3, not {text!r}.") from None
