"""People run cells twice: a new `Run` on a model or a folder takes over from an older one."""

from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary, WeakSet

from torch import nn

from ..store.folder import RunFolder

if TYPE_CHECKING:
    from .run import Run

runs: "WeakSet[Run]" = WeakSet()
steps_trained: WeakKeyDictionary[nn.Module, int] = WeakKeyDictionary()


def rivals(model: nn.Module, folder: RunFolder | None) -> "list[Run]":
    path = folder.path.resolve() if folder else None
    return [run for run in list(runs) if run.task.model is model or run.folder.resolve() == path]
