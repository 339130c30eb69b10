"""Keeps a watched loop's optimizers from applying a gradient that is not finite."""

import math
from typing import Any
from weakref import WeakSet

from torch import Tensor

from ..task.gradients import norm_of, norm_on_the_host
from ..utils.torch_private import is_shard, obeys_found_inf
from ..utils.transfers import to_host


class UpdateGuard:
    """Measures the gradients before each update.

    A fused optimizer on CUDA skips its update if the flag `found_inf` on the device is set, so there the host
    need not wait. Once a step was not finite, that flag holds back all later updates too.
    """

    def __init__(self) -> None:
        self.poison: Tensor | None = None  # on the device: 0 until a step was not finite, and then NaN
        self._has_state: WeakSet[Any] = WeakSet()  # a first update makes it, which no flag holds back
        self._flagged: set[Any] = set()
        self.is_sharded = False
        self.is_accumulating = self.has_bad_gradient = False  # since the last update

    def note(self, number: Tensor) -> None:
        """Holds back all updates from now on if this loss or norm, which is on a GPU, is not finite."""
        self.poison = number * 0 if self.poison is None else self.poison.add(number.to(self.poison), alpha=0)

    def check(self, optimizer: Any, may_run_ahead: bool) -> float | Tensor | None:
        """Returns the gradients' norm, or `None` if the host has found that the update must not be made."""
        self.release(optimizer)
        grads = [
            grad
            for group in optimizer.param_groups
            for weight in group["params"]
            if (grad := weight.grad) is not None and not grad.is_sparse
        ]
        if self.is_sharded:  # the whole norm would take a collective, for which other ranks may not come
            grads = [grad.to_local() if is_shard(grad) else grad for grad in grads]
        device = next((grad.device for grad in grads if not grad.is_cpu), None)
        norm: Any = norm_on_the_host(grads) if device is None else norm_of(grads, device)
        runs_ahead = may_run_ahead and optimizer in self._has_state
        if not runs_ahead and grads and all(grad.is_cuda for grad in grads) and obeys_found_inf(optimizer):
            self._has_state.add(optimizer)
        if getattr(optimizer, "found_inf", None) is not None:  # a `GradScaler` deals with these gradients
            if runs_ahead and self.poison is not None:
                optimizer.found_inf = ((optimizer.found_inf != 0) | self.poison.isnan()).float()
            scale = getattr(optimizer, "grad_scale", None)
            return norm if scale is None else norm / (float(scale) if device is None else scale.to(device))
        if runs_ahead and device is not None:
            self.note(norm)
            optimizer.found_inf = self.poison.isnan().float()  # type: ignore[union-attr]
            self._flagged.add(optimizer)
            return norm
        return self._wait_for(norm, grads)

    def release(self, optimizer: Any) -> None:
        if optimizer in self._flagged:
            self._flagged.remove(optimizer)
            del optimizer.found_inf

    def release_all(self) -> None:
        for optimizer in list(self._flagged):
            self.release(optimizer)

    def _wait_for(self, norm: Any, grads: list[Tensor]) -> float | None:
        if isinstance(norm, Tensor) or self.poison is not None:
            norm, poison = to_host((norm, self.poison))
            if poison is not None and poison.isnan():
                return None
        # The norm of finite gradients may overflow.
        return float(norm) if math.isfinite(norm) or all(grad.isfinite().all() for grad in grads) else None
