"""A run's folder on disk: its settings, its lock, its journal and its checkpoints."""

import itertools
import json
import os
import shutil
import socket
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from ..utils.errors import PrintableError
from ..utils.messages import listed
from ..utils.version import __version__
from . import lock
from .checkpoints import CheckpointFolder
from .events import StateEvent
from .files import atomic_write
from .journal import Journal
from .layers import LayerFolder

PathLike = str | os.PathLike[str]

FORMAT = 2
_CONTENTS = ("journal", "checkpoints", "exhibits")


class RunFolderError(PrintableError, RuntimeError, ValueError):
    """A folder can't be used as asked."""


class RunFolder:
    """The folder that holds one run.

    Args:
        writes: False on every rank but rank 0.
        locks: False in a process that trains for a kernel, which holds the lock itself.
    """

    def __init__(self, path: Path, writes: bool = True, locks: bool = True) -> None:
        self.writes, self._locks, self._lock_depth = writes, writes and locks, 0
        self.claimed: dict[str, Any] = {}  # the run.json of the run that was claimed
        self._identity: str | None = None
        self._seen: object = None  # run.json's inode and time, when its id was last compared
        self.checkpoints = CheckpointFolder(Path(), self.is_ours)
        self._go_to(path.expanduser().absolute())  # a notebook may change directory while it trains

    def _go_to(self, path: Path) -> None:
        self.path, self.live, self.checkpoints.path = path, path / "live", path / "checkpoints"
        self._settings, self._lock = path / "run.json", path / "lock"
        self.layers = LayerFolder(path / "journal" / "layers")

    @classmethod
    def new(cls, name: Path | None = None) -> "RunFolder":
        """Creates a folder of that name, with a number if it is taken. Left out: the time, under `runs`."""
        name = name or Path("runs", time.strftime("%Y%m%d-%H%M%S"))
        for number in itertools.count(1):
            path = name if number == 1 else Path(f"{name}-{number}")
            try:
                path.mkdir(parents=True)
            except FileExistsError:
                continue
            break
        return cls(path)

    def holds_a_run(self) -> bool:
        return self._settings.exists()

    def check_usable(self, resume: bool, advice: str, is_for_a_copy: bool = False) -> None:
        """Raises if a run here would overwrite other files, or a trained run that it does not resume.

        Args:
            is_for_a_copy: Whether a run is to be copied here, which may have been begun before.
        """
        if self.path.is_file():
            raise RunFolderError(f"{self.path} is a file, not a folder.")
        if not self.holds_a_run():
            foreign = [name for name in _CONTENTS if any((self.path / name).glob("[!.]*"))]
            if foreign and not self._lock.exists():
                raise RunFolderError(f"{self.path} holds no run, yet has {listed(foreign)}. Choose another.")
            if any(self.checkpoints.steps()) and not is_for_a_copy:
                raise RunFolderError(
                    f"{self.path} has trained checkpoints, but has lost its run.json. Choose another folder. "
                    'The weights are under "model" in what torch.load gives for a checkpoint.'
                )
        elif not resume:
            self.settings()  # refuses a run.json that is someone else's
            if self.journal().steps_done:
                raise RunFolderError(f"{self.path} already holds a run. {advice}")

    def settings(self) -> dict[str, Any]:
        if not self.holds_a_run():
            raise RunFolderError(
                f"There is no run in {self.path}: it has no run.json.{self._hint_at_newest_run()}"
            )
        try:
            settings = json.loads(self._settings.read_bytes())
            version = int(settings["batchscope_format"])
        except (ValueError, KeyError, TypeError) as error:
            raise RunFolderError(f"{self._settings} is damaged, or is not batchscope's.") from error
        if version > FORMAT:
            raise RunFolderError(
                f"{self.path} has format {version}, and this batchscope reads up to {FORMAT}. Upgrade it."
            )
        return settings

    def identity(self) -> str | None:
        """Returns the run's id, which tells it from a later run here, and which a copy keeps."""
        return self.settings()["id"] if self.holds_a_run() else None

    def claim(self) -> None:
        """Remembers which run is here, so that `is_ours` can tell if it goes or another takes its place."""
        self.claimed = self.settings() if self.holds_a_run() else {}
        self._identity = self.claimed.get("id")

    def is_ours(self) -> bool:
        """Tells whether the run that was claimed is still at this path."""
        if self._identity is None:
            return True
        try:
            status = self._settings.stat()
            if (
                seen := (status.st_ino, status.st_mtime_ns)
            ) != self._seen and self.identity() != self._identity:
                return False
        except (FileNotFoundError, NotADirectoryError, RunFolderError):
            return False
        self._seen = seen
        return True

    def relocate(self, journal: Journal) -> None:
        """Takes a run whose folder has been lost to a new one beside it, with what is left in memory.

        The new name follows from the run's id, so a kernel finds the one that its child process has made.
        """
        depth, stem, tag = self._lock_depth, self.path.name, str(self._identity)[:8]
        if depth:
            self._lock_depth = 1
            self.release()
        try:
            self._go_to(self.path.with_name(f"{stem}-{tag}"))
            self.acquire()
            if self.is_ours():
                journal.reopen(self._journal_path)
            else:
                journal.rewrite(self._journal_path)
                self._write_settings(self.claimed)
            self.release()
        finally:
            for _ in range(depth):
                self.acquire()

    def create(self, settings: dict[str, Any], write_journal: Callable[[], object]) -> None:
        """Starts a new run here, in place of any that has not trained."""
        import torch

        if self.writes:
            for name in (*_CONTENTS, "live"):
                shutil.rmtree(self.path / name, ignore_errors=True)
        write_journal()
        self._write_settings(
            {
                "id": uuid.uuid4().hex,
                "created": datetime.now(timezone.utc).isoformat(timespec="seconds"),
                "versions": {"batchscope": __version__, "torch": str(torch.__version__)},
                "settings": settings,
            }
        )

    def _write_settings(self, settings: dict[str, Any]) -> None:
        if not self.writes:
            return
        with atomic_write(self._settings) as file:
            file.write(json.dumps({"batchscope_format": FORMAT, **settings}, indent=2).encode())

    def journal(self) -> Journal:
        journal = self.blank_journal()
        try:
            journal.catch_up()
        except (ValueError, KeyError, TypeError) as error:
            raise RunFolderError(f"The journal in {journal.path} is damaged: {error}") from error
        return journal

    def blank_journal(self) -> Journal:
        return Journal(self._journal_path, self.writes, self.is_ours)

    @property
    def _journal_path(self) -> Path:
        return self.path / "journal" / "rank-0"

    def copy_from(self, other: "RunFolder") -> None:
        """Copies another run here, without its permissions, since it may be read-only."""
        settings = other.settings()
        for name in _CONTENTS:
            for file in (other.path / name).rglob("[!.]*"):
                if file.is_file():
                    copy = self.path / file.relative_to(other.path)
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(file, copy)
        self._write_settings(settings)

    def acquire(self) -> None:
        if self._locks and not self._lock_depth:
            self.path.mkdir(parents=True, exist_ok=True)
            if not lock.acquire(self._lock):
                raise RunFolderError(
                    f"Another process is training in {self.path}{self._lock_holder()}. Stop it first, "
                    "or follow it with bs.open_run(folder)."
                )
        self._lock_depth += 1

    def release(self) -> None:
        self._lock_depth -= 1
        if self._locks and not self._lock_depth:
            lock.release(self._lock)

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.acquire()
        try:
            yield
        finally:
            self.release()

    def is_locked(self) -> bool:
        return lock.is_held(self._lock)

    def _lock_holder(self) -> str:
        event = self.journal().latest(StateEvent)
        if event is None or event.state != "running":
            return ""
        return f" (pid {event.pid}{'' if event.host == socket.gethostname() else ' on ' + event.host})"

    def _hint_at_newest_run(self) -> str:
        runs = sorted(self.path.glob("*/run.json"), key=lambda file: file.stat().st_mtime)
        return f" The newest run inside it is {runs[-1].parent}." if runs else ""
