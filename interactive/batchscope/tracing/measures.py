"""The values and gradients of a traced pass."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from .rows import Row, TensorInfo, Values


def info_of(tensor: Tensor, producer: int | None = None, name: str = "") -> TensorInfo:
    shape = (tensor.size(0),) if tensor.is_nested else tuple(tensor.shape)
    size = math.prod(shape) * tensor.element_size()
    return TensorInfo(
        shape, str(tensor.dtype).removeprefix("torch."), str(tensor.device), size, producer, name
    )


class Measures:
    def __init__(self) -> None:
        self._nodes: set[Any] = set()
        self._weights: list[tuple[TensorInfo, Tensor]] = []
        self._found_bad_gradient = False

    @torch.no_grad()
    def values(self, tensor: Tensor) -> Values | None:
        if tensor.layout != torch.strided or tensor.is_nested or tensor.is_meta or not tensor.numel():
            return None
        numbers = tensor.detach().abs() if tensor.is_complex() else tensor.detach()
        numbers = numbers if numbers.dtype == torch.float64 else numbers.float()
        low, high = (float(end) for end in numbers.aminmax())
        if math.isfinite(low) and math.isfinite(high):
            return Values(low, float(numbers.mean()), high, 0, 0)
        finite, nans = numbers[numbers.isfinite()], int(numbers.isnan().sum())
        infinities = numbers.numel() - len(finite) - nans
        if not len(finite):
            return Values(None, None, None, nans, infinities)
        return Values(float(finite.min()), float(finite.mean()), float(finite.max()), nans, infinities)

    def watch_weights(self, infos: Sequence[TensorInfo], weights: Sequence[nn.Parameter]) -> None:
        for info, weight in zip(infos, weights, strict=True):
            info.values = self.values(weight)
            self._weights.append((info, weight))

    def watch_gradients(self, infos: Sequence[TensorInfo], tensors: Sequence[Tensor]) -> None:
        for info, tensor in zip(infos, tensors, strict=True):
            if tensor.grad_fn is not None:  # a hook on a leaf would outlive the pass
                tensor.register_hook(partial(_note_norm, info))

    def claim_nodes(self, row: Row, outputs: Sequence[Tensor]) -> None:
        """Whatever is new in the autograd graph is this row's backward pass."""
        nodes: list[Any] = [tensor.grad_fn for tensor in outputs]
        while nodes:
            node = nodes.pop()
            if node is not None and node not in self._nodes and node.next_functions:
                self._nodes.add(node)
                node.register_hook(partial(self._judge, row))
                nodes += [earlier for earlier, _ in node.next_functions]

    def backward(self, total: Tensor) -> None:
        try:
            total.backward()
        finally:
            self._nodes.clear()
        for info, weight in self._weights:
            _note_norm(info, weight.grad)

    def _judge(self, row: Row, made: Sequence[Tensor | None], given: Sequence[Tensor | None]) -> None:
        if not self._found_bad_gradient and not all(map(_is_finite, made)) and all(map(_is_finite, given)):
            row.bad_gradient = self._found_bad_gradient = True


def _note_norm(info: TensorInfo, gradient: Tensor | None) -> None:
    if gradient is not None:
        info.grad_norm = float(torch.linalg.vector_norm(_dense(gradient).abs().float()))


def _is_finite(gradient: Tensor | None) -> bool:
    return gradient is None or bool(_dense(gradient).isfinite().all())


def _dense(gradient: Tensor) -> Tensor:
    return gradient.detach().coalesce().values() if gradient.is_sparse else gradient.detach()
