"""Reads each sample's loss as a watched loop calls `backward()`, and scales it as the loss that is logged."""

import math
from dataclasses import dataclass
from itertools import accumulate
from operator import truediv
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ..task.sample_losses import as_float32, outer_factors, read_sample_losses


@dataclass(slots=True)
class BackwardLosses:
    """Each sample's part of the scalar from which a backward pass started, and its last scalings."""

    by_sample: Tensor
    factors: list[Any]
    total: Tensor | None  # kept only beside factors, since each op is felt in a short step

    @property
    def scales(self) -> list[float]:
        """What undoes none of the scalings, the last of them, the last two, and so on."""
        return list(accumulate((abs(float(each)) or 1.0 for each in self.factors), truediv, initial=1.0))

    def scaled(self, scale: float) -> NDArray[np.float32]:
        return as_float32(self.by_sample) * np.float32(scale)


def read_backward(loss: Tensor, samples: int) -> BackwardLosses | None:
    # Most losses are not scaled, and in a step's cold caches a call that finds nothing is felt too.
    factors = outer_factors(root) if (root := loss.grad_fn) and root.name()[:3] in ("Mul", "Div") else []
    if (by_sample := read_sample_losses(loss, samples)) is None:
        return None
    if not factors:
        return BackwardLosses(by_sample, factors, None)
    # A `GradScaler` changes its scale in place.
    factors = [each.clone() if isinstance(each, Tensor) else each for each in factors]
    return BackwardLosses(by_sample, factors, loss.detach())


def losses_as_logged(passes: list[BackwardLosses | None], logged: float | None) -> NDArray[np.float32] | None:
    """Returns the samples' losses in the pass that was of the logged loss, or else in a step's only pass."""
    only = passes[0] if len(passes) == 1 else None
    if only and not only.factors:
        return as_float32(only.by_sample)
    for each in filter(None, passes if logged is not None else ()):
        total = float(each.by_sample.mean() if each.total is None else each.total)
        for scale in each.scales:
            if math.isclose(total * scale, logged or 0.0, rel_tol=0.01):
                return each.scaled(scale)
    return only.scaled(only.scales[-1]) if only else None
