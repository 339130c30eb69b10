"""Copies users' objects, and restores their state in place after their code has run."""

import copy
import dis
import random
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from types import CodeType, FunctionType
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.modules.lazy import LazyModuleMixin
from torch.utils.data import Dataset

from .errors import try_user_code
from .generators import GENERATORS, generator_state, set_generator_state
from .pytree import children, tree_map
from .reachable import LONGEST_LIST, is_users, reachable

_LARGEST_STATE = 2**16  # elements; a larger array is data, of which only the part in use is remembered
_DEEPEST = 8


class Snapshot:
    """The saved state of some objects, which `restore` writes back into them."""

    def __init__(self) -> None:
        self._undo: list[Callable[[], object]] = []
        self._seen: dict[int, object] = {}

    def add(self, value: Any) -> None:
        """Remembers this object, but not those that it holds."""
        if id(value) not in self._seen and (undo := _undoer(value)) is not None:
            self._seen[id(value)] = value
            self._undo.append(undo)

    def add_data(self, value: Any, depth: int = 0) -> None:
        """Remembers a sample, with all that it holds."""
        if isinstance(value, str | int | float) or id(value) in self._seen or depth > _DEEPEST:
            return
        self.add(value)
        for _, part in children(value) or attributes(value).items():
            self.add_data(part, depth + 1)

    def add_state(self, roots: Iterable[object]) -> None:
        """Remembers what a call of the roots might change: attributes, short lists, variables, generators.

        A list that code merely names is left alone: it is more likely the user's log than state.
        """
        roots = list(roots)
        for value in reachable(roots, through_code=False, until=_is_torchs_layer):
            if _is_small(value) and not isinstance(value, nn.Parameter):
                self.add(value)
        for value in reachable(roots, until=_is_torchs_layer):
            if isinstance(value, (*GENERATORS, FunctionType)):
                self.add(value)

    def restore(self) -> None:
        while self._undo:
            self._undo.pop()()
        self._seen.clear()


@contextmanager
def preserve_state(roots: Iterable[object]) -> Iterator[Snapshot]:
    """Restores the state of the roots, and of what they hold, when the block ends."""
    saved = Snapshot()
    saved.add_state(roots)
    try:
        yield saved
    finally:
        saved.restore()


def snapshot(value: Any) -> Any:
    """A copy that later changes to `value` don't reach. Unlike `deepcopy`, it copies only a view's part."""
    return tree_map(_copied, value)


def attributes(value: Any) -> dict[str, Any]:
    """The attributes of an instance of a user's own record class, which `children` doesn't open."""
    is_record = is_users(type(value).__module__) and not callable(value)
    if not is_record or isinstance(value, Tensor | Dataset) or hasattr(value, "__array_interface__"):
        return {}
    if getattr(type(value), "_is_opaque", False):
        return {}
    slots = (name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ()))
    filled = {name: getattr(value, name) for name in slots if name[0] != "_" and hasattr(value, name)}
    return filled | getattr(value, "__dict__", {})


def _copied(leaf: Any) -> Any:
    if isinstance(leaf, Tensor):
        return leaf.detach().clone().requires_grad_(leaf.requires_grad)
    if isinstance(leaf, np.ndarray):
        return leaf.copy(order="K")
    if isinstance(leaf, Image.Image):
        return leaf.copy()
    if isinstance(leaf, nn.utils.rnn.PackedSequence):
        return leaf._replace(data=_copied(leaf.data))
    if is_users(type(leaf).__module__):
        with try_user_code():  # what can't be copied, such as an open file, is shared
            return copy.deepcopy(leaf) if attributes(leaf) else leaf
    return leaf


def _undoer(value: Any) -> Callable[[], object] | None:
    """A function that puts `value` back as it is now, or `None` if it has no state to restore."""
    if isinstance(value, GENERATORS):
        is_stateless = isinstance(value, random.SystemRandom)
        return None if is_stateless else partial(set_generator_state, value, generator_state(value))
    if isinstance(value, Tensor):
        if value.layout != torch.strided or value.is_meta or value.is_nested or nn.parameter.is_lazy(value):
            return None
        return partial(_restore_tensor, value, value.data, value.data.clone())
    if isinstance(value, np.ndarray):
        writable = value.flags.writeable and not value.dtype.hasobject
        return partial(_restore_array, value, np.array(value)) if writable else None
    if isinstance(value, Image.Image):  # one that is still in its file is no one's copy
        return None if getattr(value, "tile", None) else partial(_restore_image, value, value.copy())
    if isinstance(value, list | dict | set | deque):
        return _container_undoer(value)
    if isinstance(value, FunctionType):
        return _variables_undoer(value) if is_users(value.__module__) else None
    keeps_state = isinstance(value, nn.Module) or is_users(type(value).__module__)
    if keeps_state and isinstance(state := getattr(value, "__dict__", None), dict):
        return None if isinstance(value, LazyModuleMixin) else partial(_restore_dict, state, dict(state))
    return None


def _container_undoer(container: Any) -> Callable[[], object]:
    if isinstance(container, dict):
        return partial(_restore_dict, container, dict(container))
    if isinstance(container, list):
        return partial(container.__setitem__, slice(None), list(container))
    kept, refill = list(container), container.update if isinstance(container, set) else container.extend
    return lambda: (container.clear(), refill(kept))


def _variables_undoer(function: FunctionType) -> Callable[[], object] | None:
    """A function that restores the variables to which `function` assigns as `global` or `nonlocal`."""
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    scope, undo = function.__globals__, list[Callable[[], object]]()
    for opcode, name in _assigned_in(function.__code__):
        if opcode == "STORE_GLOBAL" and name in scope:
            undo.append(partial(scope.__setitem__, name, scope[name]))
        elif opcode == "STORE_DEREF" and name in cells:
            with suppress(ValueError):  # not bound yet
                undo.append(partial(setattr, cells[name], "cell_contents", cells[name].cell_contents))
    return (lambda: [each() for each in undo]) if undo else None


@lru_cache(maxsize=4096)
def _assigned_in(code: CodeType) -> set[tuple[str, str]]:
    steps = dis.get_instructions(code)
    return {(step.opname, step.argval) for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}


def _is_torchs_layer(value: Any) -> bool:
    return type(value).__module__.startswith("torch.nn.") and not getattr(value, "_modules", None)


def _is_small(value: Any) -> bool:
    if isinstance(value, Tensor):
        return not nn.parameter.is_lazy(value) and value.numel() <= _LARGEST_STATE
    if isinstance(value, np.ndarray):
        return value.size <= _LARGEST_STATE
    if isinstance(value, deque):
        return len(value) <= _LARGEST_STATE
    return not isinstance(value, list | dict | set) or len(value) <= LONGEST_LIST


# These write only what has changed, since the memory may be mapped from a user's file.


def _restore_tensor(tensor: Tensor, data: Tensor, values: Tensor) -> None:
    with torch.inference_mode(data.is_inference()):
        if not (torch.equal(data, values) or torch.allclose(data, values, 0, 0, equal_nan=True)):
            data.copy_(values)
        if not tensor.is_set_to(data):
            tensor.data = data


def _restore_array(array: np.ndarray, values: np.ndarray) -> None:
    if array.shape == values.shape and array.tobytes() != values.tobytes():
        array[...] = values


def _restore_image(image: Image.Image, kept: Image.Image) -> None:
    with suppress(ValueError):  # it has been closed
        if image.size != kept.size or image.tobytes() != kept.tobytes():
            vars(image).update(vars(kept))


def _restore_dict(entries: dict[Any, Any], kept: dict[Any, Any]) -> None:
    for key in entries.keys() - kept.keys():
        del entries[key]
    for key, value in kept.items():
        if key not in entries or entries[key] is not value:
            entries[key] = value
