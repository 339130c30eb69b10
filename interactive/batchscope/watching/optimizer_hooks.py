"""Global optimizer hooks that see each update of a watched model, before and after it is made."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import nn
from torch.optim.optimizer import (
    Optimizer,
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)


@contextmanager
def optimizer_hooks(
    model: nn.Module, before: Callable[[Optimizer], object], after: Callable[[Optimizer], object]
) -> Iterator[None]:
    """Reports each update: `before` it, once the gradients are there, and `after` it."""

    def check(optimizer: Any) -> None:
        before(optimizer)
        under_way.add(optimizer)

    def before_update(optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if optimizer not in is_ours:
            is_ours[optimizer] = not {*model.parameters()}.isdisjoint(_weights_of(optimizer))
        if not is_ours[optimizer] or isinstance(optimizer, torch.optim.LBFGS):  # which backs off by itself
            return None
        if not callable(closure := kwargs.get("closure") or next(iter(args[1:]), None)):
            return check(optimizer)

        def checked_closure() -> Any:
            loss = closure()
            check(optimizer)
            return loss

        return (args, {**kwargs, "closure": checked_closure}) if kwargs else ((args[0], checked_closure), {})

    def after_update(optimizer: Any, *_: Any) -> None:
        if optimizer in under_way:
            under_way.remove(optimizer)
            after(optimizer)

    under_way: set[Any] = set()
    is_ours: WeakKeyDictionary[Any, bool] = WeakKeyDictionary()
    with register_optimizer_step_pre_hook(before_update), register_optimizer_step_post_hook(after_update):
        yield


def _weights_of(optimizer: Any) -> Iterator[torch.Tensor]:
    return (weight for group in optimizer.param_groups for weight in group["params"])
