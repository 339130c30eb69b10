"""Measures the weights' gradients, and how far an optimizer's step moves them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .layer_values import SAMPLE_SIZE, DeviceValues, is_measurable


@dataclass
class _Update:
    """One weight's update. Its slices are of the step's `DeviceValues`."""

    weight: Tensor
    before: slice
    after: slice | None = None
    grad_norm: slice | None = None
    grad_sample: slice | None = None


class LayerUpdates:
    """Samples the weights around an update. Copying them whole would double the model's memory."""

    def __init__(self, values: DeviceValues) -> None:
        self._values = values
        self._updates: dict[int, _Update] = {}  # by the weight's id
        self._under_way: list[_Update] = []

    def before(self, weights: Iterable[Tensor], scale: Tensor | None) -> None:
        """Measures the gradients. A `GradScaler` leaves it to a fused optimizer to take out their `scale`."""
        values, self._under_way = self._values, []
        for weight in weights:
            if not (weight.requires_grad and is_measurable(weight)):
                continue
            update = self._updates[id(weight)] = _Update(weight, values.add_sample(weight.detach()))
            self._under_way.append(update)
            if (gradient := weight.grad) is None:
                continue
            if gradient.layout != torch.strided:
                gradient = (gradient.coalesce() if gradient.is_sparse else gradient).values()
            elif gradient.numel() > SAMPLE_SIZE:
                update.grad_sample = values.add_sample(gradient.detach())
            wide = torch.promote_types(gradient.dtype, torch.float32)  # a norm can overflow in fp16
            norm = torch.linalg.vector_norm(gradient.detach(), dtype=wide).view(1)
            update.grad_norm = values.add(norm if scale is None else norm / scale.to(norm.device))

    def after(self) -> None:
        for update in self._under_way:
            update.after = self._values.add_sample(update.weight.detach())
        self._under_way = []

    def has_overflowed(self, values: NDArray[np.float32]) -> bool:
        """Tells whether a gradient is not finite. In a step that is recorded, a loss scaler skips those."""
        norms = [update.grad_norm.start for update in self._updates.values() if update.grad_norm]
        return not np.isfinite(values[norms]).all()

    def statistics(self, weights: Iterable[Tensor], values: NDArray[np.float32]) -> dict[str, float]:
        """Returns the gradient's norm and the update ratio of those weights together."""
        updates = [update for weight in weights if (update := self._updates.get(id(weight))) and update.after]
        if not updates:
            return {}
        norms = [float(values[update.grad_norm.start]) if update.grad_norm else 0.0 for update in updates]
        size = change = 0.0
        for update in updates:
            before = values[update.before].astype(float)
            scale = update.weight.numel() / len(before)
            size += scale * np.square(before).sum()
            change += scale * np.square(values[update.after] - before).sum()
        # The sample may miss the few rows of an embedding that a batch has used.
        may_have_missed = not change and any(
            norm
            and each.weight.numel() > SAMPLE_SIZE
            and not (each.grad_sample and values[each.grad_sample].any())
            for each, norm in zip(updates, norms, strict=True)
        )
        if may_have_missed or not size:
            return {"grad_norm": math.hypot(*norms)}
        ratio = math.sqrt(change / size)
        return {"grad_norm": math.hypot(*norms), "update_ratio": math.inf if math.isnan(ratio) else ratio}
