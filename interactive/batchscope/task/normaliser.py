"""Reads from a loss's autograd graph what the loss is a mean over: samples, tokens or class weights.

A micro-batch or a rank must be weighted by that count, or its gradient is not its share of the batch's.
The graph must be read before `backward()`, which frees what it has saved.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..utils.torch_private import saved_by
from .graph_values import MEAN, SUM, inputs_of, op_of

# Ops that combine scalars linearly, so that what they get is still the loss's terms.
_LINEAR = {"Add", "Sub", "Neg", "Mul", "Div", "ToCopy", "Clone", "View", "Squeeze", "Unsqueeze"}
_ELEMENTWISE_LOSSES = {
    "MseLoss",
    "SmoothL1Loss",
    "HuberLoss",
    "BinaryCrossEntropy",
    "BinaryCrossEntropyWithLogits",
}
_SELECTIONS = ("Index", "MaskedSelect")
_MOST_NODES, _MOST_ANCESTORS = 64, 8


@dataclass(frozen=True)
class Normaliser:
    """What one micro-batch's loss was divided by.

    Args:
        count: A number, or a scalar on the device. It is `None` for a sum that was not divided at all.
        is_certain: Whether the whole loss has this one normaliser. If not, it is that of the main term.
    """

    count: Any
    is_certain: bool = True


@dataclass(frozen=True)
class _Term:
    """One reduced term of a loss. Its count follows from the tensors in `sources`, if those are known."""

    kind: str  # "nll", "mean", "sum", "unknown", or "bare sum", which may have been normalised earlier
    count: Any = None
    sources: tuple[Tensor, ...] = ()

    def shares_its_count_with(self, other: "_Term", samples: int) -> bool:
        """Tells whether both have the same sources. Single values may be equal by chance."""
        least = 1 if samples == 1 and self.kind == "nll" else 2
        return len(self.sources) == len(other.sources) > 0 and all(
            ours.shape == theirs.shape
            and (
                ours.data_ptr() == theirs.data_ptr() or (ours.numel() >= least and torch.equal(ours, theirs))
            )
            for ours, theirs in zip(self.sources, other.sources, strict=True)
        )


def normaliser_of(loss: Tensor, samples: int) -> Normaliser:
    """Finds the loss's normaliser. A loss that can't be read is taken for a mean over the `samples`."""
    terms = list(_terms(loss.grad_fn, samples))
    # Label smoothing, like a regulariser, adds a term beside that of the cross entropy.
    main = [term for term in terms if term.kind == "nll"] or terms
    is_shared = bool(main) and all(main[0].shares_its_count_with(term, samples) for term in main[1:])
    if is_shared and main[0].kind in ("nll", "mean", "sum"):
        return Normaliser(main[0].count, is_certain=len(main) == len(terms))
    # With a compiled or a fused loss there is one node, which hides any count.
    is_hidden = loss.grad_fn is not None and isinstance(
        loss.grad_fn, torch.autograd.function.BackwardCFunction
    )
    return Normaliser(samples, is_certain=not is_hidden and all(term.kind == "unknown" for term in terms))


def _terms(root: Any, samples: int) -> Iterator[_Term]:
    pending: list[tuple[Any, tuple[Tensor, ...], bool]] = [(root, (), False)] if root else []
    for _ in range(_MOST_NODES):
        if not pending:
            return
        node, divisors, is_scaled = pending.pop()
        name, inputs = op_of(node), inputs_of(node)
        is_of_a_scalar = name in ("Mean", "Sum") and saved_by(node, "self_sym_sizes") == ()
        if not (name in _LINEAR or is_of_a_scalar) or (name == "Div" and any(inputs[1:])):
            yield _term(node, divisors, is_scaled, samples)
            continue
        if name == "Div":
            divisors += (by := torch.as_tensor(saved_by(node, "other")),)
            # A micro-batch with nothing to count must add 0, and not 0 / 0.
            if not by.is_cpu or _value_of(by) == 0:
                node.register_hook(lambda grads, _, by=by: (grads[0].where(by != 0, 0), *grads[1:]))
        pending += [(each, divisors, is_scaled or name == "Mul") for each in inputs if each]
    yield from (_Term("nll"), _Term("nll"))  # too many to be anything but a term for each sample


def _term(node: Any, divisors: tuple[Tensor, ...], is_scaled: bool, samples: int) -> _Term:
    name, reduction = op_of(node), saved_by(node, "reduction")
    divisor = math.prod(map(_value_of, divisors))  # a constant among them cancels out
    if reduction == SUM or (name == "Sum" and not _has_reduced_the_batch(node, "Mean")):
        if divisors:
            return _Term("mean", divisor, divisors)
        return _Term("sum" if reduction == SUM and not is_scaled else "bare sum")
    if samples == 1 and divisors and not isinstance(divisor, Tensor) and divisor == 1:
        return _Term("unknown")  # as in `sum(losses) / len(losses)`, which is a mean over samples
    if reduction == MEAN and name.startswith("NllLoss"):
        sources = (each for each in (saved_by(node, "target"), saved_by(node, "weight")) if each is not None)
        return _Term("nll", _value_of(saved_by(node, "total_weight")), tuple(sources))
    if reduction == MEAN and name in _ELEMENTWISE_LOSSES:
        return _Term("mean", saved_by(node, "self").numel())
    count = saved_by(node, "self_sym_numel")
    if name == "Mean" and count is not None and _counts_the_data(node):
        return _Term("mean", count)
    return _Term("unknown")


def _counts_the_data(mean: Any) -> bool:
    """Tells whether a mean is over the data's own values, and not over what has been reduced already."""
    if not any(op_of(node) in ("Mean", "Sum", "Stack") for node in _ancestors(mean)):
        return True
    is_selection = op_of([*_ancestors(mean)][-1]) in _SELECTIONS
    return is_selection and not _has_reduced_the_batch(mean, "Mean", "Sum", "Stack")


def _has_reduced_the_batch(node: Any, *reductions: str) -> bool:
    """Tells whether one of these ops has just taken the first dimension out of a node's input."""
    for each in _ancestors(node):
        if op_of(each) in reductions:
            dims, sizes = saved_by(each, "dim"), saved_by(each, "self_sym_sizes")
            # A negative dimension is saved as an unsigned 64-bit number.
            if not dims or not sizes or any(dim in (0, -len(sizes), 2**64 - len(sizes)) for dim in dims):
                return True
    return False


def _ancestors(node: Any) -> Iterator[Any]:
    """Yields the ops that made a node's first input, latest first, as far as a selection of elements."""
    for _ in range(_MOST_ANCESTORS):
        if (node := next((each for each, _ in node.next_functions if each), None)) is None:
            return
        yield node
        if op_of(node) in _SELECTIONS:
            return


def _value_of(scalar: Tensor) -> Any:
    """Returns a Python number if the host has it, and otherwise leaves it on its device."""
    return np.asarray(scalar.tolist()).item() if scalar.is_cpu else scalar.float().reshape(())
