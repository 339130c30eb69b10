"""Checks the arguments that `Run` and `watch` have in common."""

import math
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

from ..data.sources import source_of
from ..task.spans import positive
from ..utils.fault import Fault
from ..utils.messages import one_of
from ..utils.sample_ref import SampleRef

_LEAST_SKIPS, _SHARE_OF_SKIPS = 10, 0.05


def options_or_default(given: Any, kind: type, name: str) -> Any:
    if given is not None and not isinstance(given, kind):
        raise TypeError(f"`{name}` must be a bs.{kind.__name__}(…), not {given!r}.")
    return kind() if given is None else given


def checked_lr(lr: Any) -> float | None:
    if lr is not None and (not is_number(lr) or not 0 <= lr < math.inf):
        raise ValueError(f"`lr` must be a number such as 0.001, and not negative. Got {lr!r}.")
    return None if lr is None else float(lr)


def check_skipping(on_fault: Any, most_skipped: Any) -> None:
    one_of(on_fault, ("pause", "skip"), "`on_fault`")
    if most_skipped is not None:
        positive(most_skipped, "most_skipped")


def most_skips(samples: int) -> int:
    """Returns how many of that many samples `on_fault="skip"` may leave out, by default."""
    return min(max(_LEAST_SKIPS, int(samples * _SHARE_OF_SKIPS)), samples // 2)


def samples_to_skip(given: Iterable[Any] | None, fault: Fault | None, dataset: Any) -> list[SampleRef]:
    """Accepts samples as faults and batches give them, or indices into the dataset. `None` is the fault's."""
    if given is None:
        if fault and fault.samples:
            return list(fault.samples)
        why = "No sample is to blame for this fault" if fault else "The run has no fault"
        raise ValueError(f"{why}, so there is nothing to skip. run.skip(samples) skips those given.")
    chosen = []
    for sample in given:
        if isinstance(sample, Integral) and 0 <= int(sample) < len(dataset):
            sample = SampleRef(int(sample), source_of(dataset, int(sample)))
        if not isinstance(sample, SampleRef):
            raise ValueError(
                f"{sample!r} is neither a sample, such as run.batch().samples[0], nor the index of one."
            )
        chosen.append(sample)
    return chosen


def is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
