"""Finds the objects that a dataset, a transform or a loss holds or refers to."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any

from torch import Tensor, nn

from .generators import GENERATORS
from .model_lock import HoldsARun

LONGEST_LIST = 64  # a longer one holds data, not transforms
_DEEPEST = 8
_PLAIN = (type, ModuleType, str, int, float, type(None))
_MODULE_INTERNALS = frozenset(vars(nn.Module())) - {"_modules"}
_LIBRARIES = frozenset({*sys.stdlib_module_names, "torch", "torchvision", "numpy", "PIL"})
_TRAINERS = ("transformers.trainer", "lightning.pytorch.trainer.trainer", "pytorch_lightning.trainer.trainer")


def reachable(
    roots: Iterable[object], *, through_code: bool = True, until: Callable[[Any], bool] = lambda _: False
) -> list[Any]:
    """Returns all that the roots hold and, with `through_code`, all that they close over or name globally.

    It doesn't look inside an object for which `until` holds.
    """
    found: dict[int, object] = {}
    passed_over, classes = (*_PLAIN, *_kinds_of_runs()), set[type]()

    def visit(value: object, depth: int) -> None:
        if id(value) in found or issubclass(type(value), passed_over):
            return
        found[id(value)] = value
        if depth < _DEEPEST and not isinstance(value, Tensor) and not until(value):
            for part in _held_by(value):
                visit(part, depth + 1)
            for part in _used_by(value, classes) if through_code else ():
                visit(part, depth + 1)

    for root in roots:
        visit(root, 0)
    return list(found.values())


def layers_in(roots: Iterable[object]) -> list[nn.Module]:
    """Returns every layer of the roots, and of the modules that they use, such as a loss's teacher."""
    found = reachable(roots, until=lambda value: isinstance(value, nn.Module))
    modules = (value for value in found if isinstance(value, nn.Module))
    return list(dict.fromkeys(layer for module in modules for layer in module.modules()))


def own_attributes(layer: nn.Module) -> dict[str, Any]:
    return {name: part for name, part in vars(layer).items() if name not in _MODULE_INTERNALS}


def is_users(module: str | None) -> bool:
    """Tells whether a module is outside Python, torch, NumPy and Pillow, whose state is known."""
    return (module or "").partition(".")[0] not in _LIBRARIES


def _kinds_of_runs() -> list[type]:
    """Returns the classes of runs and of frameworks' trainers, whose parts are none of a loss's own state."""
    trainers = (getattr(sys.modules.get(module), "Trainer", None) for module in _TRAINERS)
    return [HoldsARun, *filter(None, trainers)]


def _held_by(value: object) -> Iterator[object]:
    if isinstance(value, list | tuple | dict):
        if len(value) <= LONGEST_LIST:
            yield from list(value.values() if isinstance(value, dict) else value)
    elif isinstance(value, partial):
        yield from (value.func, value.args, value.keywords)
    elif isinstance(value, MethodType):
        yield from (value.__self__, value.__func__)
    elif isinstance(value, BuiltinMethodType):  # as `Random.random` is, and all of NumPy 1's
        if isinstance(value.__self__, GENERATORS):
            yield value.__self__
    elif isinstance(value, nn.Module):
        yield from own_attributes(value).values()
    elif not isinstance(value, FunctionType):
        yield from list(getattr(value, "__dict__", {}).values())


def _used_by(value: object, classes: set[type]) -> Iterator[object]:
    """Yields what a function names, or what an object's classes hold unless they are among those seen."""
    if not isinstance(value, FunctionType):
        for kind in type(value).__mro__ if is_users(type(value).__module__) else ():
            if kind not in classes and is_users(kind.__module__):
                classes.add(kind)
                yield from list(vars(kind).values())
        return
    yield from (value.__defaults__, value.__kwdefaults__)
    if not is_users(value.__module__):
        return
    for cell in value.__closure__ or ():
        with suppress(ValueError):  # a variable that it closes over is not bound yet
            yield cell.cell_contents
    codes = [value.__code__]
    for code in codes:  # grows by the comprehensions and lambdas inside
        codes += [constant for constant in code.co_consts if isinstance(constant, type(code))]
        yield from (value.__globals__.get(name) for name in code.co_names)
