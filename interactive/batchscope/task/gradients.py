"""Measures, clips and rescales gradients, without waiting for the device."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor


def gradients_of(parameters: Iterable[Tensor]) -> list[Tensor]:
    """Returns the gradients as dense tensors. For a sparse gradient, that is its values."""
    gradients = []
    for parameter in parameters:
        if (gradient := parameter.grad) is not None:
            if gradient.is_sparse:
                parameter.grad = gradient.coalesce()
                gradient = parameter.grad.values()
            gradients.append(gradient)
    return gradients


def norm_of(gradients: list[Tensor], device: torch.device) -> Tensor:
    """Returns the norm on that device. The gradients may be on several."""
    norms = []
    for group in _by_device(gradients):
        wide = (
            torch.float32 if all(each.dtype == torch.float16 for each in group) else None
        )  # or it overflows
        norms.append(torch.stack(torch._foreach_norm(group, dtype=wide)).to(device))
    if not norms:
        return torch.zeros((), device=device)
    return torch.linalg.vector_norm(norms[0] if len(norms) == 1 else torch.cat(norms))


def norm_on_the_host(gradients: list[Tensor]) -> float:
    """Returns the norm as a number, which on a CPU takes fewer tensor ops."""
    return math.hypot(*map(Tensor.item, torch._foreach_norm(gradients))) if gradients else 0.0


def clip(gradients: list[Tensor], norm: Tensor, max_norm: float) -> None:
    multiply(gradients, (max_norm / (norm + 1e-6)).clamp(max=1.0))


def multiply(gradients: list[Tensor], factor: Tensor | float) -> None:
    for group in _by_device(gradients):
        torch._foreach_mul_(group, factor.to(group[0].device) if isinstance(factor, Tensor) else factor)


def _by_device(tensors: list[Tensor]) -> list[list[Tensor]]:
    groups: dict[torch.device, list[Tensor]] = {}
    for tensor in tensors:
        groups.setdefault(tensor.device, []).append(tensor)
    return list(groups.values())
