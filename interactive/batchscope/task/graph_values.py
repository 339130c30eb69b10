"""Works out the last few tensors of a loss again, from what their autograd nodes have saved.

A reduction saves only its input's shape. But the ops before it have saved their operands for the backward
pass, so the unreduced loss can be had without another forward pass.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..utils.torch_private import has_unpack_hook, nll_loss_kernel, output_shape, saved_by, saved_getter

NONE, MEAN, SUM = 0, 1, 2  # as a loss's node saves its `reduction`
VIEWS = ("View", "UnsafeView", "ReshapeAlias", "Squeeze", "Unsqueeze")
_DEEPEST = 8


class UnreadableError(Exception):
    """The graph has not saved what is needed."""


def op_of(node: Any) -> str:
    """Returns the name of a node's op, such as "Mul" for `MulBackward0`."""
    return node.name().partition("Backward")[0]


def inputs_of(node: Any) -> list[Any]:
    """Returns the nodes that made an op's inputs, with `None` for an input that needs no gradient."""
    return [each for each, _ in node.next_functions]


def saved(node: Any, name: str) -> Any:
    """Returns what a node has saved, without its graph."""
    if has_unpack_hook(node, name):  # under activation checkpointing, that would run the model again
        raise UnreadableError
    value = saved_by(node, name)
    return value.detach() if isinstance(value, Tensor) and value.requires_grad else _signed(value)


def _loss(function: Callable[..., Tensor], *options: str) -> Callable[[Any], Tensor]:
    """Returns a function that calls `function` with a node's saved outputs, targets and options."""
    arguments = saved_getter("self", "target", *options)

    def unreduced(node: Any) -> Tensor:
        if has_unpack_hook(node):
            raise UnreadableError
        outputs, *others = arguments(node)
        values = function(outputs.data, *others)  # recording a graph would take as long as the kernel
        return values.data if values.requires_grad else values

    return unreduced


def _nll(outputs: Tensor, targets: Tensor, weight: Tensor | None, ignored: int) -> Tensor:
    return nll_loss_kernel(outputs, targets, weight, NONE, _signed(ignored))


# The losses that are one node each, computed again without their reduction.
LOSSES = {
    "NllLoss": _loss(_nll, "weight", "ignore_index"),
    "NllLoss2D": _loss(_nll, "weight", "ignore_index"),
    "MseLoss": _loss(lambda x, y: F.mse_loss(x, y, reduction="none")),
    "SmoothL1Loss": _loss(lambda x, y, beta: F.smooth_l1_loss(x, y, reduction="none", beta=beta), "beta"),
    "HuberLoss": _loss(lambda x, y, delta: F.huber_loss(x, y, "none", delta), "delta"),
    "SoftMarginLoss": _loss(lambda x, y: F.soft_margin_loss(x, y, reduction="none")),
    "MultiMarginLoss": _loss(partial(F.multi_margin_loss, reduction="none"), "p", "margin", "weight"),
    "BinaryCrossEntropy": _loss(partial(F.binary_cross_entropy, reduction="none"), "weight"),
    "BinaryCrossEntropyWithLogits": _loss(
        lambda x, y, w, pos: F.binary_cross_entropy_with_logits(x, y, w, reduction="none", pos_weight=pos),
        "weight",
        "pos_weight",
    ),
}
# The ops that save their input, and the names of their other arguments.
_OF_THE_INPUT: dict[str, tuple[Any, ...]] = {
    "Abs": (torch.abs,),
    "Log": (torch.log,),
    "LogSigmoid": (F.logsigmoid,),
    "Pow": (torch.pow, "exponent"),
    "ClampMin": (torch.clamp_min, "min"),
    "Softplus": (F.softplus, "beta", "threshold"),
    "Gather": (torch.gather, "dim", "index"),
}
_SAVE_THEIR_RESULT = ("LogSoftmax", "Exp", "Sqrt", "Relu", "Norm", "LinalgVectorNorm", "Logsumexp")


def value_of(node: Any, depth: int = 0) -> Tensor:
    """Returns the output of a node's op. Raises `UnreadableError` if the graph doesn't tell it."""
    if node is None or depth > _DEEPEST or _is_of_a_weight(node):
        raise UnreadableError
    op = op_of(node)

    def operand(place: int = 0, name: str = "self") -> Tensor:
        found = saved(node, name)
        return value_of(inputs_of(node)[place], depth + 1) if found is None else found

    if op in LOSSES and saved_by(node, "reduction") == NONE:
        return LOSSES[op](node)
    if op in _OF_THE_INPUT:
        function, *names = _OF_THE_INPUT[op]
        return function(operand(), *(saved(node, name) for name in names))
    if op in _SAVE_THEIR_RESULT or op == "CtcLoss":
        return saved(node, "result0" if op == "CtcLoss" else "result")
    if op in VIEWS:
        return operand().reshape(output_shape(node, 0) or -1)
    if op in ("Sum", "Mean") and (dims := saved(node, "dim")):
        reduce = torch.sum if op == "Sum" else torch.mean
        return reduce(operand(), list(map(_signed, dims)), saved(node, "keepdim"))
    return _arithmetic(node, operand)


def _arithmetic(node: Any, operand: Callable[..., Tensor]) -> Tensor:
    """Returns the output of an op that works on each element, or picks some."""
    op, inputs = op_of(node), inputs_of(node)
    if op in ("Add", "Sub") and len(inputs) == 2:
        sign = saved(node, "alpha") * (1 if op == "Add" else -1)
        return (_entropy_of_target(inputs[1]) if inputs[0] is None else operand()) + sign * operand(
            1, "other"
        )
    if op in ("Mul", "Div"):
        return (torch.mul if op == "Mul" else torch.div)(operand(), operand(1, "other"))
    # What these two put in place of a value is not saved. In a loss it is 0, which the caller checks.
    if op == "MaskedFill":
        return operand().masked_fill(saved(node, "mask"), 0)
    if op == "Where" and inputs[0] is None:
        return operand(1, "other").masked_fill(saved(node, "condition"), 0)
    if op == "Index":
        return operand()[tuple(slice(None) if each is None else each for each in saved(node, "indices"))]
    if op == "IndexCopy" and inputs[0] is None:  # into zeros, likewise
        source = operand(1, "source")
        return source.new_zeros(output_shape(node, 0) or 0).index_copy(
            saved(node, "dim"), saved(node, "index"), source
        )
    if op in ("Neg", "ToCopy", "Clone"):
        return -operand() if op == "Neg" else operand()
    raise UnreadableError


def _is_of_a_weight(node: Any) -> bool:
    """Tells whether an op's only input is a parameter or a view of one, whose rows are not samples."""
    while len(inputs := list(filter(None, inputs_of(node)))) == 1:
        if op_of(node := inputs[0]) not in (*VIEWS, "T", "Transpose", "Permute", "Slice", "ToCopy"):
            return not node.next_functions
    return False


def _entropy_of_target(product: Any) -> Tensor:
    """Returns the constant from which `kl_div` takes `target * input`. The caller checks that guess."""
    if op_of(product) != "Mul" or (target := saved(product, "self")) is None:
        raise UnreadableError
    return torch.xlogy(target, target)


def _signed(value: Any) -> Any:
    """Returns a saved dimension or index as it was given. A negative one is saved as an unsigned number."""
    return value - 2**64 if isinstance(value, int) and value >= 2**63 else value
