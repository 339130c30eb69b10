"""Takes samples of tensors' values on their device, and copies them all to the host at once."""

import math
from typing import Any, TypeGuard

import torch
from torch import Tensor

from ...utils.torch_private import is_plain_tensor
from ...utils.transfers import HostCopy

SAMPLE_SIZE = 4096  # which puts a standard deviation within a few percent

_FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


def is_measurable(value: Any) -> TypeGuard[Tensor]:
    """Tells whether it is a dense tensor of real floating-point numbers that has any."""
    return (
        is_plain_tensor(value)
        and value.dtype in _FLOATS
        and value.layout == torch.strided
        and not (value.is_nested or value.is_meta)
        and value.numel() > 0
    )


class DeviceValues:
    """Collects small tensors. Each is known by its slice of the array that `send` gives."""

    def __init__(self) -> None:
        self._parts: list[Tensor] = []
        self._size = 0
        self._indices: dict[tuple[int, torch.device], Tensor] = {}

    def add(self, vector: Tensor) -> slice:
        start, self._size = self._size, self._size + vector.numel()
        self._parts.append(vector)
        return slice(start, self._size)

    def add_sample(self, tensor: Tensor) -> slice:
        """Copies `SAMPLE_SIZE` of a tensor's values, or all if it has fewer. The places go by its size."""
        key = tensor.numel(), tensor.device
        if key not in self._indices:
            self._indices[key] = _spread_indices(*key)
        return self.add(tensor.take(self._indices[key]))

    def send(self) -> HostCopy[Tensor]:
        """Starts to copy all the values to the host."""
        if not self._parts:
            return HostCopy(torch.empty(0))
        device = next((part.device for part in self._parts if not part.is_cpu), torch.device("cpu"))
        return HostCopy(torch.cat([part.to(device, torch.float32) for part in self._parts]))


def _spread_indices(size: int, device: torch.device) -> Tensor:
    """Returns indices that cover every row and column alike, and that take no random numbers."""
    if size <= SAMPLE_SIZE:
        return torch.arange(size, device=device)
    stride = int(size * _GOLDEN_RATIO)
    while math.gcd(stride, size) > 1:
        stride += 1
    return torch.arange(0, SAMPLE_SIZE * stride, stride, device=device).remainder_(size)
