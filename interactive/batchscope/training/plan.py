"""What is fixed for a run, and what each step therefore is: its samples and its rate."""

import math
from dataclasses import dataclass

from ..reading.order import Order, Request
from .course import Course
from .schedules import Plateau, Schedule, bound
from .skips import Skips


def request_of(step: int, order: Order, course: Course, skips: Skips) -> Request:
    return order.request(step, course.at("micro_batch", step), skips.at(step), course.at("least_batch", step))


@dataclass
class Plan:
    order: Order
    course: Course
    skips: Skips
    schedule: Schedule
    lr: float

    def __post_init__(self) -> None:
        self._multiplier = bound(self.schedule, self.order.steps_per_epoch)

    def request(self, step: int) -> Request:
        return request_of(step, self.order, self.course, self.skips)

    def rate(self, step: int, plateaus: int) -> float:
        # `set(lr=)` pins the rate at its step, where the schedule had the recorded multiplier.
        lr, pinned_at = self.course.at("lr", step) or (self.lr, 1.0)
        return lr * (self.multiplier(step, plateaus) / pinned_at)

    def base_rate(self, step: int) -> float:
        """What the schedule scales."""
        lr, pinned_at = self.course.at("lr", step) or (self.lr, 1.0)
        return lr / pinned_at

    def pin_rate(self, step: int, rate: float, plateaus: int) -> None:
        # At the very end, or at a warm-up's start, a schedule may be at 0, which no factor can lift.
        if not (multiplier := self.multiplier(step, plateaus)):
            raise ValueError(
                f"The schedule is at 0 at step {step:,}, so there is no rate to scale. "
                "If the run is finished, give more `epochs` with it."
            )
        self.course.change(step, "lr", [rate, multiplier])

    def multiplier(self, step: int, plateaus: int) -> float:
        multiplier = float(self._multiplier(step, self.course.at("steps", step)))
        if not 0 <= multiplier < math.inf:
            raise ValueError(f"The schedule returned {multiplier} for step {step}.")
        return (
            multiplier * self.schedule.factor**plateaus if isinstance(self.schedule, Plateau) else multiplier
        )
