"""How long a run may take, on a machine that will be taken away."""

import time

from ..store.history import History

_MARGIN = 2


class Budget:
    def __init__(self, minutes: float) -> None:
        self.minutes, self._end = minutes, time.monotonic() + minutes * 60

    def is_spent(self, history: History, saving_seconds: float) -> bool:
        """True once a step, an evaluation and a checkpoint would no longer fit in with ease."""
        needed = sum((history.latest(name) or (0, 0.0))[1] for name in ("step_seconds", "eval_seconds"))
        return time.monotonic() + _MARGIN * (needed + saving_seconds) + 0.01 * self.minutes * 60 >= self._end

    def advice(self, step: int) -> str:
        return (
            f"The budget of {self.minutes:g} minutes is spent. Step {step:,} is saved: the same Run with "
            "resume=True carries on, and so does run.train() after run.set(budget_minutes=…)."
        )
