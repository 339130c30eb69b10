"""Measures the values and gradients of a traced pass."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..utils.torch_private import saved_by
from .rows import TensorInfo, TraceRow, Values


def info_of(tensor: Tensor, producer: int | None, name: str, with_values: bool) -> TensorInfo:
    """Describes a tensor. Statistics of its values cost time."""
    shape = (tensor.size(0),) if tensor.is_nested else tuple(tensor.shape)
    dtype, size = str(tensor.dtype).removeprefix("torch."), math.prod(shape) * tensor.element_size()
    values = _values_of(tensor) if with_values else None
    return TensorInfo(shape, dtype, str(tensor.device), size, producer, name, values)


@torch.no_grad()
def _values_of(tensor: Tensor) -> Values | None:
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_meta or not tensor.numel():
        return None
    numbers = (tensor.abs() if tensor.is_complex() else tensor).detach()
    numbers = numbers if numbers.dtype == torch.float64 else numbers.float()
    low, high = map(float, numbers.aminmax())
    if math.isfinite(low) and math.isfinite(high):
        return Values(low, float(numbers.mean()), high, 0, 0)
    finite, nans = numbers[numbers.isfinite()], int(numbers.isnan().sum())
    infinities = numbers.numel() - len(finite) - nans
    if not len(finite):
        return Values(None, None, None, nans, infinities)
    return Values(float(finite.min()), float(finite.mean()), float(finite.max()), nans, infinities)


@dataclass(frozen=True)
class BadGradient:
    """The first gradient that is not finite, with the node that made it and the operands that it saved."""

    node: Any
    saved: dict[str, Tensor]
    gradient: Tensor


class Measures:
    """Measures gradient norms, and finds the first row whose gradient is not finite."""

    def __init__(self) -> None:
        self._nodes: dict[int, Any] = {}  # by id, since a hook that held its node would keep it alive
        self.weights: list[tuple[TensorInfo, Tensor]] = []  # those whose gradients are to be measured
        self.bad_gradient: BadGradient | None = None

    def watch_gradients(self, infos: Sequence[TensorInfo], tensors: Sequence[Tensor]) -> None:
        for info, tensor in zip(infos, tensors, strict=True):
            if tensor.grad_fn is not None:  # a hook on a leaf would outlive the pass
                tensor.register_hook(partial(_note_norm, info))

    def claim_nodes(self, row: TraceRow, outputs: Sequence[Tensor]) -> None:
        """Hooks the autograd nodes that are new since the last row, which are this row's backward pass."""
        nodes: list[Any] = [tensor.grad_fn for tensor in outputs]
        while nodes:
            node = nodes.pop()
            if node is not None and id(node) not in self._nodes and node.next_functions:
                self._nodes[id(node)] = node
                node.register_hook(partial(self._check_node, row, id(node)))
                nodes += [earlier for earlier, _ in node.next_functions]

    def backward(self, total: Tensor) -> None:
        total.backward()
        for info, weight in self.weights:
            _note_norm(info, weight.grad)

    def release(self) -> None:
        """Lets go of the graph. Its hooks hold this object, in a cycle that Python can't collect."""
        self._nodes.clear()
        self.weights, self.bad_gradient = [], None

    def _check_node(
        self, row: TraceRow, node_id: int, made: Sequence[Tensor | None], given: Sequence[Tensor | None]
    ) -> None:
        """Marks the row if it is the first to turn finite gradients into ones that are not."""
        bad = (
            [] if self.bad_gradient else [each for each in made if each is not None and not _is_finite(each)]
        )
        if bad and all(map(_is_finite, given)):
            node, saved = self._nodes[node_id], {}
            for name in ("self", "other", "result", "target", "mat1", "mat2"):
                with suppress(RuntimeError):  # activation checkpointing gives it only once
                    if isinstance(operand := saved_by(node, name), Tensor):
                        saved[name] = _dense(operand)
            row.bad_gradient, self.bad_gradient = True, BadGradient(node, saved, _dense(bad[0]))


def _note_norm(info: TensorInfo, gradient: Tensor | None) -> None:
    if gradient is not None:
        info.grad_norm = float(torch.linalg.vector_norm(_dense(gradient).abs().float()))


def _is_finite(gradient: Tensor | None) -> bool:
    return gradient is None or bool(_dense(gradient).isfinite().all())


def _dense(gradient: Tensor) -> Tensor:
    return gradient.detach().coalesce().values() if gradient.is_sparse else gradient.detach()
