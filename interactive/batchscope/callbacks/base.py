"""The base class of the callbacks, which opens and closes a watched loop for each training."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch import nn

from ..session.arguments import check_skipping
from ..session.hooks import checked_hooks
from ..session.monitoring.layer_monitor import Interval, check_interval
from ..store.folder import PathLike
from ..utils.fault import TrainingError
from ..values.decoding import check_tokenizer
from ..watching.capture.captured_loss import Loss
from ..watching.loop import WatchedLoop
from ..watching.watch import Watch, watch


class WatchCallback:
    """A callback whose `run` is its newest training's, as from `bs.watch`. A second's folder ends in `-2`."""

    def __init__(
        self,
        folder: PathLike | None,
        layers_every: Interval,
        findings: bool,
        tokenizer: Any,
        show: Callable[[Any], Any] | None,
        on_fault: str,
        hooks: Iterable[Any],
    ) -> None:
        check_skipping(on_fault, None)
        check_interval(layers_every)
        if tokenizer is not None:
            check_tokenizer(tokenizer)
        self._folder, self._trainings = folder, 0
        self._options: Any = {
            "layers_every": layers_every,
            "findings": findings,
            "tokenizer": tokenizer,
            "show": show,
            "on_fault": on_fault,
            "hooks": checked_hooks(hooks),
        }
        self.run: Watch | None = None

    @property
    def _loop(self) -> WatchedLoop | None:
        """The loop that is being watched now, if there is one."""
        loop = self.run._loop if self.run else None
        return loop if loop and loop.is_open else None

    def _open(self, model: nn.Module, loader: Any, loss: Loss | None) -> None:
        folder, self._trainings = self._folder, self._trainings + 1
        if folder is not None and self._trainings > 1:
            folder = f"{Path(folder)}-{self._trainings}"
        self.run = watch(model, loader, folder, loss=loss, **self._options).__enter__()

    def _close(self, error: BaseException | None = None) -> None:
        """Stops watching. An error stays the framework's own, and gets the fault as a note."""
        if (loop := self._loop) is None:
            return
        try:
            loop.close(error)
        except TrainingError as diagnosed:
            if error is None:
                raise
            vars(error).setdefault("__notes__", []).append(f"\n{diagnosed.fault}")
            if not hasattr(error, "add_note"):  # Python 3.10 prints no notes
                print(diagnosed.fault, file=sys.stderr)
            vars(error)["_render_traceback_"] = diagnosed._render_traceback_

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "run": None, "_options": {**self._options, "show": None, "hooks": []}}


@contextmanager
def patch_methods(owner: object, **methods: Any) -> Iterator[None]:
    """Replaces methods or attributes of one object for the length of the block."""
    state = vars(owner)
    own = {name: state[name] for name in methods if name in state}
    state.update(methods)
    try:
        yield
    finally:
        for name in methods:
            state.pop(name, None)
        state.update(own)
