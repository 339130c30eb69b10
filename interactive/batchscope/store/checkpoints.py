"""A folder of checkpoints, each named after the number of steps done."""

import pickle
import re
import threading
import zipfile
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from ..utils.errors import try_user_code
from ..utils.messages import warn
from .files import atomic_write

State = dict[str, Any]

_FROZEN = re.compile(r"frozen-[0-9a-f]+\.pt")


class CheckpointFolder:
    """Saves, loads and prunes a run's checkpoints. While the folder is not `is_ours`, it has none."""

    def __init__(self, path: Path, is_ours: Callable[[], bool]) -> None:
        self.path, self._is_ours = path, is_ours
        self._writer: threading.Thread | None = None
        self._failure: Exception | None = None

    def write_in_background(self, write: Callable[[], None]) -> None:
        """Runs `write` on a thread, one at a time. Any read of the folder waits for it."""

        def guarded() -> None:
            try:
                write()
            except Exception as error:
                self._failure = error

        self._wait()
        writer = threading.Thread(target=guarded, name="batchscope checkpoint")
        writer.start()
        self._writer = writer

    def failure(self, wait: bool) -> Exception | None:
        """Returns the error of a write in the background, once."""
        if wait:
            self._wait()
        if (failure := self._failure) is not None:
            self._failure = None
        return failure

    def _wait(self) -> None:
        if (writer := self._writer) is not None and writer is not threading.current_thread():
            writer.join()

    def file(self, step: int) -> Path:
        return self.path / f"step-{step:08d}.pt"

    def steps(self) -> list[int]:
        self._wait()
        names = (re.fullmatch(r"step-(\d+)\.pt", file.name) for file in self.path.glob("*.pt"))
        return sorted(int(name[1]) for name in names if name) if self._is_ours() else []

    def save(self, step: int, state: State) -> None:
        import torch

        if self._is_ours():
            with atomic_write(self.file(step), self._is_ours) as file:
                torch.save(state, file)

    def save_frozen(self, checksum: str, weights: State) -> str:
        """Saves weights that several checkpoints share, unless they are there. It returns the file's name."""
        import torch

        path = self.path / f"frozen-{checksum}.pt"
        if self._is_ours() and not path.exists():
            with atomic_write(path, self._is_ours) as file:
                torch.save(weights, file)
        return path.name

    def load(self, step: int) -> State | None:
        """Loads a checkpoint without executing anything in it. A damaged one gives a warning and `None`."""
        self._wait()
        if not self._is_ours():
            return None
        try:
            state = _read(self.file(step))
            if state["step"] != step:
                raise ValueError(f"it holds step {state['step']}")
            if name := state.pop("frozen", None):
                state["model"] = self._frozen(name) | state["model"]
        except FileNotFoundError:  # a live run has just replaced it
            return None
        except Exception as error:
            reason = str(error).partition("\n")[0][:100] or type(error).__name__
            warn(f"The checkpoint {self.file(step)} can't be read ({reason}), so another one is used.")
            return None
        return state

    def _frozen(self, name: str) -> State:
        if not (_FROZEN.fullmatch(name) and (self.path / name).is_file()):
            raise ValueError(f"its frozen weights, {name}, are missing")
        try:
            return _read(self.path / name)
        except Exception as error:
            raise ValueError(f"its frozen weights, {name}, are damaged") from error

    def verify(self, step: int) -> None:
        """Raises if a resume could not load that checkpoint."""
        import torch

        try:
            torch.load(self.file(step), map_location="cpu", weights_only=True, mmap=True)
        except pickle.UnpicklingError as error:
            kinds = ", ".join(torch.serialization.get_unsafe_globals_in_checkpoint(self.file(step)))
            raise TypeError(
                f"A checkpoint could not be resumed from: it holds a {kinds}. The model's state dict and the "
                "task's `describe()` may hold only tensors and plain values."
            ) from error

    def newest(self, up_to: int | None = None) -> State | None:
        for step in reversed(self.steps()):
            if (up_to is None or step <= up_to) and (state := self.load(step)) is not None:
                return state
        return None

    def description(self) -> State:
        """Returns what the run's task said of itself, without reading the weights."""
        import torch

        for step in self.steps():
            with try_user_code():  # loading it for its weights says what is wrong
                return torch.load(self.file(step), map_location="cpu", weights_only=True, mmap=True)["task"]
        return {}

    def chosen(self, which: str) -> State:
        """Loads the "last" checkpoint, or the "best", which falls back to the last."""
        check_which(which)
        last = self.newest()
        if last is None:
            raise FileNotFoundError(f"There is no readable checkpoint in {self.path}.")
        best = last["scores"]["best_step"]
        if which == "last" or best is None or best == last["step"]:
            return last
        return self.load(best) or last

    def prune(self, current: int, newest: int | None, kept: Collection[int | None]) -> None:
        """Keeps the first, the `newest` up to step `current` (`None`: all of them), and those in `kept`."""
        steps = self.steps()
        past = [step for step in steps if step <= current]
        keep = {*past[:1], *(past if newest is None else past[-newest:]), *kept}
        for step in set(steps) - keep:
            self.file(step).unlink()


def _read(file: Path) -> State:
    """Loads a file of tensors. It first checks the zip archive's CRCs, which torch itself doesn't."""
    import torch

    with zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            if member.CRC:  # torch can be told to write none
                with archive.open(member) as content:
                    while content.read(2**24):
                        pass
    return torch.load(file, map_location="cpu", weights_only=True)


def check_which(which: str) -> None:
    if which not in ("best", "last"):
        raise ValueError(f'`which` must be "best" or "last", not {which!r}.')


def weights_in(state: State) -> State:
    """Returns the weights that evaluation uses, which are the EMA's where there is one."""
    return {**state["model"], **(state["average"] or {})}
