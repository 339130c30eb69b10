"""A loop's loss function, as the calls that led from one batch to its loss.

A call of the model, or of a layer of it, is one entry, so it is made afresh for any batch. What lies
around those calls is replayed op by op.
"""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import torch
from torch import Tensor, nn

from ...utils.pytree import children, leaves, tree_map
from ...utils.source_lines import SourceLine, replayed_line

TreePath = tuple[int, ...]  # the positions that lead into nested containers

BATCH = -1  # in place of a call's number
ASSIGNMENTS = ("__setitem__", "__set__")  # their first argument stands for their result


class ValueRef:
    """A reference to a part of the batch, or of a call's result.

    It is not a dataclass, since `tree_map` would go into one.
    """

    def __init__(self, call: int, path: TreePath = (), device: torch.device | None = None) -> None:
        self.call, self.path, self.device = call, path, device

    def resolve(self, results: dict[int, Any]) -> Any:
        """Looks the value up in the results of a replay's calls."""
        value = reduce(lambda part, place: (children(part) or [])[place][1], self.path, results[self.call])
        return value if self.device is None else tree_map(self._moved, value)

    def _moved(self, leaf: Any) -> Any:
        return leaf.to(self.device) if isinstance(leaf, Tensor) and leaf.device != self.device else leaf


class SizeRef(ValueRef):
    """A reference to the product of some of a tensor's sizes."""

    def __init__(self, of: ValueRef, axes: slice) -> None:
        super().__init__(of.call, of.path)
        self.axes = axes

    def resolve(self, results: dict[int, Any]) -> int:
        return int(math.prod(super().resolve(results).shape[self.axes]))


@dataclass
class RecordedCall:
    """A call of a layer or an op, with a `ValueRef` for each argument that depends on the batch."""

    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    autocast: tuple[str, torch.dtype] | None = None
    line: SourceLine | None = None
    had_grad_enabled: bool = True
    follows_a_backward: bool = False  # so it may write to what an earlier pass has saved

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", "")

    @property
    def values(self) -> list[ValueRef]:
        """The references among its arguments."""
        return [leaf for _, leaf in leaves((self.args, self.kwargs)) if isinstance(leaf, ValueRef)]

    def replay(self, results: dict[int, Any]) -> Any:
        """Makes the call, with its references looked up in the earlier results."""

        def filled(leaf: Any) -> Any:
            if isinstance(leaf, ValueRef):
                return leaf.resolve(results)
            return leaf.clone() if type(leaf) is Tensor else leaf  # the call may write to it

        args, kwargs = tree_map(filled, (self.args, self.kwargs))
        if self.follows_a_backward and self.name.endswith("_") and not self.name.endswith("__"):
            args = (args[0].clone(), *args[1:]) if args and isinstance(args[0], Tensor) else args
        with ExitStack() as stack:
            stack.callback(replayed_line.reset, replayed_line.set(self.line))
            if self.autocast:
                stack.enter_context(torch.autocast(*self.autocast))
            if not self.had_grad_enabled:
                stack.enter_context(torch.no_grad())
            result = self.function(*args, **kwargs)
        return args[0] if self.name in ASSIGNMENTS else result


@dataclass
class LossGraph:
    """A `loss(model, batch)` function that replays the calls that were recorded in one step.

    In a loop whose optimizers have `passes` of their own, it gives a term for each optimizer.
    """

    step: int
    calls: dict[int, RecordedCall]
    end: ValueRef
    is_cut_short: bool  # by an error
    batches: int  # how many the loop had fetched, any of which the calls may name
    passes: dict[str, list[ValueRef]] = field(default_factory=dict)
    _is_opaque = True

    def __call__(self, _model: nn.Module, batch: Any) -> Any:
        results = {BATCH: [batch] * self.batches}
        for number, call in self.calls.items():
            results[number] = call.replay(results)
        if self.passes:
            return {name: sum(end.resolve(results) for end in ends) for name, ends in self.passes.items()}
        loss = self.end.resolve(results)
        if self.is_cut_short and not (isinstance(loss, Tensor) and loss.ndim == 0):
            raise LookupError("The loop failed before it first reached its loss.")
        return loss

    def has_other_constants_than(self, other: "LossGraph") -> bool:
        """Whether it holds a constant tensor that the other graph lacks.

        Class weights stay the same from step to step. A hidden state, or what came through NumPy, does not.
        """
        others = list(other._constants())
        return not all(any(_equal(own, each) for each in others) for own in self._constants())

    def _constants(self) -> Iterator[Tensor]:
        given = leaves([(call.args, call.kwargs) for call in self.calls.values()])
        return (
            leaf for _, leaf in given if type(leaf) is Tensor and leaf.ndim and leaf.layout == torch.strided
        )


def _equal(one: Tensor, other: Tensor) -> bool:
    is_alike = (one.shape, one.dtype, one.device) == (other.shape, other.dtype, other.device)
    return is_alike and (one.is_set_to(other) or torch.equal(one, other))
