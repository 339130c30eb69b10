"""How fast a run trains, from the timings of its newest steps."""

from dataclasses import dataclass

from .history import History

_WINDOW = 50  # steps
STARVED = 0.25  # the share of the time that steps may wait for data before that is pointed out


@dataclass(frozen=True)
class Pace:
    """The mean seconds of a step, the share of them spent waiting for data, and evaluation's per step."""

    step_seconds: float
    waiting_share: float
    eval_seconds: float


def pace_before(step: int, history: History) -> Pace | None:
    seconds = history.between("step_seconds", step - _WINDOW, step).values
    if not seconds.sum() > 0:
        return None
    eval_seconds = 0.0
    if latest := history.latest("eval_seconds"):
        recent = history.between("eval_seconds", latest[0] - 20 * _WINDOW)
        previous = recent.steps[-2] if len(recent) > 1 else -1
        eval_seconds = latest[1] / float(latest[0] - previous)
    waiting = history.between("wait_seconds", step - _WINDOW, step).values
    return Pace(float(seconds.mean()), float(waiting.sum() / seconds.sum()), eval_seconds)
