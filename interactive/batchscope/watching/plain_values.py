"""Converts a loop's values to and from those that `torch.load(weights_only=True)` takes."""

import copy
from collections import Counter, OrderedDict, deque
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

_TAG = "batchscope"  # the first item of a tuple that stands for another kind of value
_PLAIN = (bool, int, float, complex, str, bytes, type(None), torch.dtype, torch.device, torch.Size)


def encoded(value: Any, name: str = "") -> Any:
    """Returns a value in a form that loads without executing anything, or raises if it has none."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
        return (
            _TAG,
            "array",
            value.dtype.str,
            value.shape,
            torch.from_numpy(np.frombuffer(value.tobytes(), np.uint8).copy()),
        )
    if isinstance(value, Tensor):
        return value.detach() if value.is_cpu else (_TAG, "on the device", value.detach())
    if type(value) in _PLAIN:
        return value
    if isinstance(value, Mapping):
        parts = {encoded(key, name): encoded(part, name) for key, part in value.items()}
        same = type(value)(parts) if type(value) in (Counter, OrderedDict) else parts  # type: ignore[call-arg]
        if hasattr(value, "_metadata") and same is not parts:  # a module's state dict has its version there
            vars(same)["_metadata"] = value._metadata
        return same
    if type(value) in (list, tuple, set, deque):
        kind = list if type(value) is deque else type(value)
        return kind(encoded(part, name) for part in value)
    raise TypeError(
        f"checkpoint[{name!r}] can't be saved, since it holds a {type(value).__name__}. It may hold what has "
        "a state_dict, tensors, arrays, generators, numbers and text, and lists, tuples and dicts of those."
    )


def decoded(value: Any, device: torch.device) -> Any:
    """Undoes `encoded`, and puts on that device the tensors that were on a GPU."""
    if isinstance(value, dict):
        value = copy.copy(value)
        for key in value:
            value[key] = decoded(value[key], device)
        return value
    if type(value) is tuple and value and isinstance(value[0], str) and value[0] == _TAG:
        if value[1] == "array":
            return value[4].numpy().view(np.dtype(value[2])).reshape(value[3]).copy()
        return value[2].to(device)
    if type(value) in (list, tuple):
        return type(value)(decoded(part, device) for part in value)
    return value.clone() if isinstance(value, Tensor) else value  # the loop may write to it
