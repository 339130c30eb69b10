"""What the dashboard's buttons do. Each is a public call on the run."""

import math
import threading

from batchscope.session.base_run import BaseRun

from .assets import Json


def is_urgent(message: Json) -> bool:
    """Whether a widget's message needs no model, and so can be handled in an evaluation or under `pdb`."""
    return "ask" in message or message.get("press") == "pause" or message.get("diagnosis") == "stop"


class Controls:
    """Handles the presses of Pause, Resume, Step, Skip and Dismiss, and a new learning rate.

    A press of Step or Resume that comes while the run is about to stop is queued until it has stopped.
    """

    def __init__(self, run: BaseRun) -> None:
        self._run = run
        self._goal, self._paused_here = math.inf, False
        self._queued = 0.0  # steps to take; infinity stands for Resume
        self._stepping_to = 0
        self._pressing = threading.local()
        self.refusal = ""

    @property
    def is_pressing(self) -> bool:
        """Whether the caller is inside a button's call."""
        return getattr(self._pressing, "now", False)

    @property
    def has_more_to_do(self) -> bool:
        """Whether the run was paused from here, and is short of the step that the cell asked for."""
        return self._paused_here and self._run.state in ("paused", "running") and self._run.step < self._goal

    @property
    def can_take_queued_steps(self) -> bool:
        """Whether the run has stopped since a press was queued. A watched loop is paused until it wakes."""
        return bool(self._queued) and self._run.state != "running" and self._run.step >= self._stepping_to

    def buttons(self, state: str, is_pausing: bool) -> Json:
        """Returns which buttons a dashboard shows, and which of them can be pressed."""
        can = self._run._capabilities
        goes_on = self._queued == math.inf or (state == "running" and not (is_pausing or self._stepping_to))
        return {
            "controls": bool(can and can.resume),
            "canDismiss": can is not None,
            "isDriven": bool(can and can.skip),
            "setsLr": bool(can and can.set_lr),
            "toggle": "Pause" if goes_on else "Start" if state == "ready" else "Resume",
            "canToggle": state not in ("finished", "faulted"),
            "canStep": state not in ("finished", "faulted") and not goes_on,
        }

    def set_goal(self, goal: float) -> None:
        self._goal, self.refusal = goal, ""
        self.release_cell()

    def release_cell(self) -> None:
        self._paused_here, self._queued, self._stepping_to = False, 0, 0

    def on_stop(self) -> None:
        self._stepping_to = 0
        if self._run.state != "paused":
            self._queued = 0

    def press(self, button: str = "", value: str = "", rate: str = "") -> None:
        """Sets the learning rate if one was typed, does what the button says, and takes any queued steps."""
        run, can = self._run, self._run._capabilities
        self.refusal, self._pressing.now = "", True
        try:
            if can and can.set_lr and rate.strip():
                can.set_lr(_number(rate))
            if can and can.pause and button == "pause":
                self._paused_here, self._queued = True, 0
                can.pause()
            elif can and button == "dismiss":
                can.dismiss(value)
            elif can and can.skip and button == "skip" and run.state == "faulted":
                can.skip()
                self._queued = math.inf
            elif button in ("step", "resume") and self._is_stopped_or_stopping:
                self._queued += 1 if button == "step" else math.inf
            self._take_queued_steps()
        except (ValueError, RuntimeError, OSError) as refusal:
            self.refusal, self._queued = str(refusal), 0
        finally:
            self._pressing.now = False

    @property
    def _is_stopped_or_stopping(self) -> bool:
        return self._run.state != "running" or bool(self._stepping_to) or self._run.progress.is_pausing

    def _take_queued_steps(self) -> None:
        run, can = self._run, self._run._capabilities
        if not (can and can.resume) or run.state == "finished":
            self._queued = 0
        elif self.can_take_queued_steps:
            steps, self._queued = self._queued, 0
            self._stepping_to = 0 if steps == math.inf else run.step + int(steps)
            if steps == math.inf and run.step < self._goal:
                steps = self._goal - run.step
            can.resume(None if steps == math.inf else int(steps))


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"The learning rate must be a number such as 0.001 or 1e-3, not {text!r}.") from None
