"""Finds transforms that keep a generator of their own, as Albumentations' do."""

import sys
from collections.abc import Iterable, Iterator
from functools import partial
from inspect import getclosurevars
from types import FunctionType, MethodType, ModuleType
from typing import Any

_DEEPEST = 8
_LONGEST_LIST = 64  # a longer one holds data, not transforms


def self_seeded(roots: Iterable[object]) -> list[Any]:
    """Everything with `set_random_seed` that the roots hold, close over or name as a global."""
    found: list[Any] = []
    seen: dict[int, object] = {}  # holds each object, so that its id is not reused

    def visit(value: object, depth: int) -> None:
        if id(value) in seen or isinstance(value, type | ModuleType | str | int | float):
            return
        seen[id(value)] = value
        if hasattr(type(value), "set_random_seed"):
            found.append(value)
        elif depth < _DEEPEST:
            for part in _reachable(value):
                visit(part, depth + 1)

    for root in roots:
        visit(root, 0)
    return found


def _reachable(value: object) -> Iterator[object]:
    if isinstance(value, list | tuple | dict):
        if len(value) <= _LONGEST_LIST:
            yield from value.values() if isinstance(value, dict) else value
    elif isinstance(value, partial):
        yield from (value.func, value.args, value.keywords)
    elif isinstance(value, MethodType):
        yield from (value.__self__, value.__func__)
    elif isinstance(value, FunctionType):
        yield from _used_by(value)
    else:
        yield from getattr(value, "__dict__", {}).values()
        for kind in type(value).__mro__:
            if _is_users(kind.__module__):
                yield from vars(kind).values()


def _used_by(function: FunctionType) -> Iterator[object]:
    yield from (function.__defaults__, function.__kwdefaults__)
    if not _is_users(function.__module__):
        return
    try:
        yield from getclosurevars(function).nonlocals.values()
    except ValueError:  # a variable that it closes over is not bound yet
        return
    codes = [function.__code__]
    for code in codes:  # grows by the comprehensions and lambdas inside
        codes += [constant for constant in code.co_consts if isinstance(constant, type(code))]
        yield from (function.__globals__.get(name) for name in code.co_names)


def _is_users(module: str | None) -> bool:
    package = (module or "").partition(".")[0]
    return package not in sys.stdlib_module_names and package not in {"torch", "torchvision", "numpy", "PIL"}
