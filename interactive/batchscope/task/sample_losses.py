"""Splits a scalar loss into each sample's own, by reading its autograd graph before `backward()`.

Nothing here waits for the device. docs/inspecting.md says what a sample's loss is for each reduction.
"""

import math
from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..utils.errors import logger
from ..utils.torch_private import output_shape
from .graph_values import (
    LOSSES,
    MEAN,
    NONE,
    SUM,
    VIEWS,
    UnreadableError,
    inputs_of,
    op_of,
    saved,
    value_of,
)
from .loss import Losses

_MOST_NODES, _MOST_ANCESTORS = 32, 12
_TOLERANCE = 0.02  # of the loss, which may have been added up in bf16
_KEEP_A_SCALAR = ("ToCopy", "Clone", "Alias", *VIEWS)


@dataclass
class _Term:
    """One reduction in a loss, and the factor by which its result counts."""

    node: Any
    factor: Any = 1
    divisor: Any = None  # the first that its result was divided by, which is not part of `factor`


def read_sample_losses(loss: Tensor, samples: int) -> Tensor | None:
    """Returns each sample's part of a scalar loss, or `None` if the graph doesn't tell.

    Terms that can't be split, such as a regulariser, are shared equally. The result is all NaN if those make
    up most of the loss, or if the parts don't add up to it.
    """
    try:
        if (root := loss.grad_fn) is not None and (op := op_of(root)) in LOSSES:
            # Most losses are this one node, and code that runs once a step runs from cold caches.
            if (values := LOSSES[op](root)).ndim == 1 and values.numel() == samples:
                return values
            return _split(_Term(root), samples, True, values)[0]
        return _split_terms(loss, samples)
    except UnreadableError:
        pass
    except Exception:  # the graph is the user's, and what is wrong with it is for `backward()` to report
        logger.debug("The loss's graph could not be read.", exc_info=True)
    return loss.detach().reshape(1) if samples == 1 else None


def losses_by_sample(losses: Losses, samples: int) -> Tensor | None:
    """Returns each sample's loss: what the loss function gave for it, and its part of the scalar terms."""
    if losses.per_sample is None:
        return read_sample_losses(losses.total, samples)
    values = losses.per_sample
    for term in losses.scalars:
        if (split := read_sample_losses(term, samples)) is not None:
            values = values + (split - term.detach()).nan_to_num(0)
    return values


def outer_factors(node: Any) -> list[Any]:
    """Returns the constants by which a loop has last scaled its loss, as for accumulation, the last first."""
    factors = []
    while node is not None and (scaling := _scaling_of(node)):
        op, (node, constant) = op_of(node), scaling
        if op == "Div" and _is_a_sum(node):  # that is what makes it a mean
            break
        factors.append(constant if op == "Mul" else 1 / constant)
    return factors


def as_float32(losses: Tensor) -> NDArray[np.float32]:
    """Copies losses to the host. `numpy(force=True)` takes four ops even where it has nothing to do."""
    is_ready = losses.is_cpu and losses.dtype == torch.float32 and not losses.requires_grad
    return losses.numpy() if is_ready else losses.float().numpy(force=True)


def _split_terms(loss: Tensor, samples: int) -> Tensor:
    terms, is_whole = _terms_of(loss.grad_fn)
    parts = []
    for term in terms:
        try:
            parts.append(_split(term, samples, is_alone=len(terms) == 1))
        except UnreadableError:
            is_whole = False
    if not parts:
        raise UnreadableError
    values, known = parts[0][0], parts[0][1]()
    for more, total in parts[1:]:
        values, known = values + more, known + total()
    rest = loss.detach() - known
    if is_whole:
        return values.where(rest.abs() <= known.abs() * _TOLERANCE + 1e-6, math.nan)
    return (values + rest).where(rest.abs() <= known.abs(), math.nan)


def _terms_of(root: Any) -> tuple[list[_Term], bool]:
    """Follows a loss through sums and scalings to its terms, and tells whether those are all of it."""
    pending, terms, is_whole = deque([_Term(root)] if root else []), [], True
    for _ in range(_MOST_NODES):
        if not pending:
            break
        term = pending.popleft()
        op, inputs = op_of(node := term.node), inputs_of(node)
        factor = term.factor if term.divisor is None else term.factor / term.divisor
        if op in ("Add", "Sub"):
            second = factor * (saved(node, "alpha") or 1) * (1 if op == "Add" else -1)
            pending += [_Term(*pair) for pair in zip(inputs, (factor, second), strict=False) if pair[0]]
            is_whole &= len(inputs) == 2 and all(inputs)
        elif scaling := _scaling_of(node):
            inner, constant = scaling
            pending.append(_Term(inner, factor, constant) if op == "Div" else _Term(inner, factor * constant))
        elif op == "Neg":
            pending.append(_Term(inputs[0], -term.factor, term.divisor))
        elif op in _KEEP_A_SCALAR or (op in ("Mean", "Sum") and saved(node, "self_sym_sizes") == ()):
            pending.append(_Term(inputs[0], term.factor, term.divisor))
        else:
            terms.append(term)
    return terms, is_whole and not pending


def _scaling_of(node: Any) -> tuple[Any, Any] | None:
    """Returns the input and the constant of a node that multiplies or divides by one."""
    if (op := op_of(node)) not in ("Mul", "Div"):
        return None
    first, second = [*inputs_of(node), None][:2]
    if second is not None and (first is not None or op == "Div"):
        return None
    constant = saved(node, "other" if second is None else "self")
    if isinstance(constant, Tensor):  # arithmetic on Python's numbers takes no op
        constant = np.asarray(constant.tolist()).item() if constant.is_cpu else constant.reshape(())
    return None if isinstance(constant, int | float) and not constant else (first or second, constant)


def _is_a_sum(node: Any) -> bool:
    op = op_of(node)
    if op == "Neg":
        return _is_a_sum(inputs_of(node)[0])
    return op == "Sum" or (op in LOSSES and saved(node, "reduction") == SUM)


def _split(term: _Term, samples: int, is_alone: bool, values: Tensor | None = None) -> tuple[Tensor, Any]:
    """Returns each sample's loss in one term, and a function that gives what they add to the whole loss."""
    node, op = term.node, op_of(term.node)
    if op in LOSSES and (reduction := saved(node, "reduction")) != NONE:
        values = LOSSES[op](node) if values is None else values
    elif op in ("Mean", "Sum"):
        reduction, node = MEAN if op == "Mean" else SUM, inputs_of(node)[0]
        values = value_of(node)
    else:
        raise UnreadableError
    is_nll = op.startswith("NllLoss")
    factor = term.factor if term.divisor is None else term.factor / term.divisor

    def total() -> Tensor:
        count = 1 if reduction == SUM else saved(node, "total_weight") if is_nll else values.numel()
        return values.sum(dtype=torch.float32) * (factor / count)

    if values.shape == (samples,) and reduction == MEAN:
        own, scale = values, factor
    elif values.ndim > 1 and len(values) == samples and reduction == MEAN and not is_nll:
        own, scale = values.flatten(1).mean(1), factor
    elif reduction == SUM and term.divisor is None:
        own, scale = _by_sample(values, None, node, samples)[0], factor
    else:
        counted = _counted(node, values) if is_nll or reduction == SUM else None
        sums, counts = _by_sample(values, counted, node, samples)
        own, scale = sums / counts.clamp(min=1), factor
        if reduction == SUM:  # Hugging Face divides by the tokens of all the batches that it accumulates
            scale = term.factor if is_nll and is_alone else factor * counts.sum()
    return (own if isinstance(scale, int | float) and scale == 1 else own * scale), total


def _counted(node: Any, values: Tensor) -> Tensor | None:
    """Returns which of the values count, if some are ignored or masked out."""
    op = op_of(node)
    if op.startswith("NllLoss"):
        return saved(node, "target") != saved(node, "ignore_index")
    if (
        op in VIEWS
        and op_of(copy := inputs_of(node)[0]) == "IndexCopy"
        and len(output_shape(copy, 0) or ()) == 1
    ):
        flat = torch.zeros_like(values, dtype=torch.bool).flatten()
        return flat.index_fill(0, saved(copy, "index"), True).view_as(values)
    if op == "MaskedFill":
        return ~saved(node, "mask").expand_as(values)
    if op == "Mul" and not all(inputs := inputs_of(node)):
        mask = saved(node, "other" if inputs[0] else "self")
        return (mask != 0).expand_as(values) if isinstance(mask, Tensor) else None
    return None


def _by_sample(values: Tensor, counted: Tensor | None, node: Any, samples: int) -> tuple[Tensor, Tensor]:
    """Adds up each sample's values, and counts them."""
    both = torch.stack([values.float(), (torch.ones_like(values) if counted is None else counted).float()])
    if samples == 1:
        return both.reshape(2, 1, -1).sum(2).unbind()  # type: ignore[return-value]
    if values.ndim and len(values) != samples:
        both = _unflattened(both, node, samples)
    if samples not in both.shape[1:3]:
        raise UnreadableError
    batch_axis = both.shape.index(samples, 1)
    return both.transpose(1, batch_axis).reshape(2, samples, -1).sum(2).unbind()  # type: ignore[return-value]


def _unflattened(both: Tensor, node: Any, samples: int) -> Tensor:
    """Undoes what made rows of a batch's tokens: a view, as from (B, T, V) to (B * T, V), or a mask."""
    for _ in range(_MOST_ANCESTORS):
        rows, op, sizes = both.shape[1], op_of(node), saved(node, "self_sym_sizes") or ()
        if op == "Index" and (mask := saved(node, "indices")[0]) is not None and mask.dtype == torch.bool:
            whole = both.new_zeros(2, *mask.shape, *both.shape[2:])
            whole[:, mask] = both
            if samples in (both := whole).shape[1:3]:
                return both
        elif op in VIEWS and samples in sizes[:2]:
            axes = next((n for n in range(2, len(sizes) + 1) if math.prod(sizes[:n]) == rows), None)
            if axes is not None:
                return both.reshape(2, *sizes[:axes], -1)
        alike = (
            each
            for each, output in node.next_functions
            if each and each.next_functions and (output_shape(each, output) or ())[:1] == both.shape[1:2]
        )
        if (node := next(alike, None)) is None:
            break
    return both
