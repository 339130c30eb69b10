"""Describes a run's model and transforms in text, so that a comparison can say how two runs differ."""

import re
from collections.abc import Mapping
from typing import Any

from torch import nn

from ..data.sources import innermost
from ..store.events import DescriptionEvent
from ..utils.errors import try_user_code
from ..utils.messages import shortened

_LONGEST, _MOST_LAYERS = 1000, 2000


def describe(model: nn.Module, dataset: Any, choices: Mapping[str, Any]) -> DescriptionEvent:
    """Describes the model, the dataset's own transforms, and what else the task says it was built with."""
    weights = [each for each in model.parameters() if not nn.parameter.is_lazy(each)]
    settings: dict[str, Any] = {
        "model": type(model).__name__,
        "parameters": sum(each.numel() for each in weights),
        "frozen parameters": sum(each.numel() for each in weights if not each.requires_grad),
    }
    layers = {}
    with try_user_code():  # any `repr` here is the user's
        settings |= {name: _text(value) for name, value in choices.items()}
        home = None if dataset is None else innermost(dataset, 0)[0]
        own = getattr(home, "transform", None) or getattr(home, "transforms", None)
        settings["the dataset's transform"] = _text(own)
        leaves = [(name, layer) for name, layer in model.named_modules() if not layer._modules]
        for name, layer in leaves[:_MOST_LAYERS]:
            layers[name] = _text(f"{type(layer).__name__}({layer.extra_repr()})")
    return DescriptionEvent(settings, layers)


def _text(value: Any) -> Any:
    """Returns a plain value as it is, and anything else as one line that is the same in every process."""
    if isinstance(value, bool | int | float | None):
        return value
    if isinstance(value, list | tuple):
        text = ", ".join(str(_text(each)) for each in value) or "none"
    elif hasattr(value, "__qualname__"):
        text = value.__name__
    elif repr(value) == object.__repr__(value):
        settings = getattr(value, "__dict__", {}).items()
        plain = (f"{name}={each!r}" for name, each in settings if isinstance(each, int | float | str | tuple))
        text = f"{type(value).__name__}({', '.join(plain)})"
    else:
        text = value if isinstance(value, str) else repr(value)
    return shortened(" ".join(re.sub(r" at 0x\w+", "", text).split()), _LONGEST)
