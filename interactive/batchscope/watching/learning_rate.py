"""`run.set(lr=…)` for a watched loop, whose own code or scheduler sets the learning rate."""

from typing import Any

from torch.optim import Optimizer

from ..session.session import Session


class LearningRateScale:
    """Multiplies the learning rates for the length of each update, so that any schedule goes on beneath.

    The override "lr" is a pair: a learning rate, and the loop's own that it stood for.
    """

    def __init__(self, session: Session) -> None:
        self._session, self._overrides = session, session.journal.overrides
        self._last: tuple[int, Any] | None = None  # the last optimizer's id, and the loop's rate for it
        self._wanted: tuple[float, int | None] | None = None  # a rate, and the id of its optimizer
        self._own: list[tuple[dict[str, Any], Any]] = []  # each group's rate, during an update

    @property
    def wanted(self) -> float | None:
        """The rate that has been set, until an update has used it."""
        return self._wanted and self._wanted[0]

    def set(self, lr: float, step: int) -> None:
        optimizer, own = self._last or (None, 0)
        self._wanted = lr, optimizer
        if own:  # the loop may end before its next update
            self._session.override(step, "lr", [lr, float(own)])

    def apply(self, optimizer: Optimizer, step: int) -> None:
        groups = optimizer.param_groups
        self._last = id(optimizer), (own := groups[0].get("lr"))
        if self._wanted and self._wanted[1] in (None, id(optimizer)) and own:
            self._session.override(step, "lr", [self._wanted[0], float(own)])
            self._wanted = None
        if override := self._overrides.at("lr", step):
            self.undo()
            self._own = [(group, group["lr"]) for group in groups if group.get("lr") is not None]
            for group, rate in self._own:
                group["lr"] = override[0] * (rate / override[1])

    def undo(self) -> None:
        while self._own:
            group, rate = self._own.pop()
            group["lr"] = rate
