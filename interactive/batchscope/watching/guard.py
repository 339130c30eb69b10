"""Looks at each update of a watched model before it is made."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from ..training.gradients import norm_of


class UnsoundError(ArithmeticError):
    """A loss or a gradient is not finite."""


@contextmanager
def updates_guarded(model: nn.Module, report: Callable[[float, float], object]) -> Iterator[None]:
    """Reports the rate and the gradients' norm, and raises in place of an unsound update."""

    def check(optimizer: Any) -> None:
        grads = [weight.grad for weight in _weights_of(optimizer) if weight.grad is not None]
        dense = [grad for grad in grads if not grad.is_sparse]
        norm = norm_of(dense, torch.device("cpu")).item()
        if not math.isfinite(norm) and not all(grad.isfinite().all() for grad in dense):
            raise UnsoundError("a gradient is not finite")
        report(float(optimizer.param_groups[0].get("lr") or 0), norm)

    def before_update(optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if optimizer not in verdicts:
            is_ours = not {*model.parameters()}.isdisjoint(_weights_of(optimizer))
            verdicts[optimizer] = is_ours and not isinstance(
                optimizer, torch.optim.LBFGS
            )  # it backs off itself
        if not verdicts[optimizer] or getattr(optimizer, "found_inf", None) is not None:  # as does a scaler
            return None
        if not callable(closure := kwargs.get("closure") or next(iter(args[1:]), None)):
            return check(optimizer)

        def checked_closure() -> Any:
            loss = closure()
            check(optimizer)
            return loss

        return (args, {**kwargs, "closure": checked_closure}) if kwargs else ((args[0], checked_closure), {})

    verdicts: dict[Any, bool] = {}
    with register_optimizer_step_pre_hook(before_update):
        yield


def _weights_of(optimizer: Any) -> Iterator[torch.Tensor]:
    return (weight for group in optimizer.param_groups for weight in group["params"])
