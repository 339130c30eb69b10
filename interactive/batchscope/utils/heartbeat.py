"""Heartbeats: each rank and worker keeps its step, phase and samples in a file that outlives a crash.

The file is mapped into memory, so an update costs no system call. docs/run-folder.md gives the layout.
"""

import faulthandler
import mmap
import os
import re
import socket
import struct
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import Enum
from functools import cached_property, partial
from pathlib import Path

HEARTBEAT_SECONDS = 0.5  # seconds
_MOST_INDICES = 128

# Each part has one writer, and is written whole.
_PARTS = {
    "heard": "d",
    "process": "q64s",
    "ending": "16s",
    "busy": "d",
    "place": "qq16s",
    "mark": "q8s64s",
    "count": "q",
}
_STRUCTS = {name: struct.Struct("<" + layout) for name, layout in _PARTS.items()}
_AT = {name: sum(_STRUCTS[each].size for each in list(_PARTS)[:place]) for place, name in enumerate(_PARTS)}
_WHOLE = struct.Struct("<" + "".join(_PARTS.values()) + f"{_MOST_INDICES}q")
_NAME = re.compile(r"rank-(\d+)(?:-(train|val)-(\d+))?\.pulse")
_pack_mark = _STRUCTS["mark"].pack_into
_pack_place_and_mark = struct.Struct(f"<{_PARTS['place']}{_PARTS['mark']}").pack_into
_pack_index = struct.Struct("<q").pack_into
_ENDING, _PLACE, _MARK = _AT["ending"], _AT["place"], _AT["mark"]


class Phase(str, Enum):
    """What a process is doing. The values are written to its heartbeat file."""

    __str__ = str.__str__  # as `StrEnum` has it, which Python 3.10 lacks

    IDLE = "idle"
    STARTING = "starting"
    CHECKING = "checking"  # the preflight checks before step 0
    READING = "reading"
    COMPUTING = "computing"
    EXCHANGING = "exchanging"  # the last backward pass, with its all-reduce
    UPDATING = "updating"
    EVALUATING = "evaluating"
    SAVING = "saving"
    RESTING = "resting"  # between steps, while views and other threads have their turn
    WAITING = "waiting"  # for rank 0
    DIAGNOSING = "diagnosing"


@dataclass(frozen=True)
class HeartbeatRecord:
    """The contents of a heartbeat file.

    Args:
        ending: "stopped", "raised", "cut off", "hung" or "orphaned"; or "" if it is alive, or was killed.
        busy: Its seconds in a step before it needs the other ranks.
        settled: The number of steps whose results it had seen.
        index: The sample that it was reading, in `stage`, or -1.
    """

    file: Path
    rank: int
    worker: int | None
    heard: float
    pid: int
    host: str
    ending: str
    busy: float
    step: int
    settled: int
    phase: str
    index: int
    split: str
    stage: str
    indices: tuple[int, ...]

    @cached_property
    def stack(self) -> str:
        with suppress(OSError), self.file.with_suffix(".stack").open("rb") as file:
            return file.read(2**16).decode(errors="replace").strip()
        return ""


class Heartbeat:
    """A process's step and phase, in a memory-mapped file. It is a no-op without a file."""

    def __init__(self, file: Path | None = None, is_for_other_machines: bool = False) -> None:
        self._is_for_other_machines = is_for_other_machines
        self._file, self._busy, self.phase = file, 0.0, Phase.STARTING
        self._memory: mmap.mmap | bytearray = bytearray(_WHOLE.size)
        if file is not None:
            with suppress(OSError):  # some mounted buckets can't map a file, and training beats refusing
                file.parent.mkdir(exist_ok=True)
                file.unlink(missing_ok=True)  # to shorten it would crash whoever still has it mapped
                file.write_bytes(self._memory)
                with file.open("r+b") as opened:
                    self._memory = mmap.mmap(opened.fileno(), _WHOLE.size)
        self._put("process", os.getpid(), socket.gethostname().encode())
        self._put("heard", time.time())
        self.at(0, 0, Phase.STARTING)

    def at(self, step: int, settled: int, phase: Phase) -> None:
        """Records the step that has begun, the number of steps recorded, and the phase."""
        if self._memory[_ENDING]:  # what it was doing then is what counts
            return
        self.phase = phase
        _pack_place_and_mark(self._memory, _PLACE, step, settled, phase.encode(), -1, b"", b"")

    def wait(self) -> None:
        """Records that this rank waits for rank 0, which may take any time."""
        self.at(*_STRUCTS["place"].unpack_from(self._memory, _PLACE)[:2], Phase.WAITING)  # type: ignore[call-arg]

    def hold(self, indices: Sequence[int]) -> None:
        """Records the indices of the current batch."""
        count = min(len(indices), _MOST_INDICES)
        struct.pack_into(f"<{count + 1}q", self._memory, _AT["count"], count, *indices[:count])

    def worked(self, seconds: float) -> None:
        """Adds to the running mean of the time that this rank works alone in a step."""
        self._busy += (seconds - self._busy) * (0.2 if self._busy else 1)
        self._put("busy", self._busy)

    def end(self, how: str, text: str = "") -> None:
        """Records how the process ended, unless that is known already."""
        if not self._memory[_ENDING]:
            if text and self._file:
                with suppress(OSError):
                    self._file.with_suffix(".stack").write_text(text, "utf-8", "replace")
            self._put("ending", how.encode())

    def progress(self) -> bytes:
        """Returns bytes that stay the same for as long as the process makes no progress."""
        return bytes(self._memory[_PLACE:])

    @contextmanager
    def beating(self, on_beat: Callable[[], object]) -> Iterator[None]:
        """Makes this the process's active heartbeat. A fatal signal then leaves the stack beside its file."""
        global _active
        earlier, _active, stopping = _active, self, threading.Event()
        thread = threading.Thread(
            target=self._beat, args=(stopping, on_beat), name="batchscope heartbeat", daemon=True
        )
        thread.start()
        try:
            with self._faulthandler_enabled():
                yield
        finally:
            stopping.set()
            thread.join(HEARTBEAT_SECONDS)
            _active = earlier if _active is self else _active
            self.end("stopped")

    def _beat(self, stopping: threading.Event, on_beat: Callable[[], object]) -> None:
        while not stopping.wait(HEARTBEAT_SECONDS):
            self._put("heard", time.time())
            if self._file is not None and self._is_for_other_machines:
                # Not the map's own `flush`, which would hold up every thread.
                with suppress(OSError), self._file.open("r+b") as file:
                    os.fsync(file.fileno())
            on_beat()

    @contextmanager
    def _faulthandler_enabled(self) -> Iterator[None]:
        if self._file is None or isinstance(self._memory, bytearray):
            yield
            return
        was_enabled = faulthandler.is_enabled()
        with self._file.with_suffix(".stack").open("wb") as file:
            faulthandler.disable()  # or a worker would keep the handlers that torch has put in front
            faulthandler.enable(file, all_threads=False)
            try:
                yield
            finally:
                faulthandler.disable()
                if was_enabled and sys.__stderr__:
                    faulthandler.enable(sys.__stderr__)

    def _put(self, part: str, *values: object) -> None:
        _STRUCTS[part].pack_into(self._memory, _AT[part], *values)


_active = Heartbeat()


def mark(index: int, split: bytes, stage: str) -> None:
    """Records the sample and the stage that this process is working on. -1 is the whole batch."""
    _pack_mark(_active._memory, _MARK, index, split, stage.encode("utf-8", "replace"))


def marker(split: bytes, stage: str) -> Callable[[int], None]:
    """Returns a quicker `mark`, for many samples in one stage."""
    mark(-1, split, stage)
    return partial(_pack_index, _active._memory, _MARK)


def active() -> Heartbeat:
    return _active


def file_of(folder: Path, rank: int, worker: str = "") -> Path:
    return folder / (f"rank-{rank}-{worker}.pulse" if worker else f"rank-{rank}.pulse")


def heartbeats_in(folder: Path, with_workers: bool = False) -> list[HeartbeatRecord]:
    """Reads a folder's heartbeats, sorted by rank, with each rank before its workers."""
    names = os.listdir(folder) if folder.is_dir() else ()  # noqa: PTH208
    records = (
        read_heartbeat(folder / name)
        for name in names
        if name.endswith(".pulse") and (with_workers or name.count("-") == 1)
    )
    return sorted(
        filter(None, records), key=lambda record: (record.rank, record.worker is not None, record.worker)
    )


def read_heartbeat(file: Path) -> HeartbeatRecord | None:
    name = _NAME.fullmatch(file.name)
    try:
        with file.open("rb", buffering=0) as opened:
            values = _WHOLE.unpack(opened.read(_WHOLE.size))
    except (OSError, struct.error):  # it is being made, or removed
        return None
    if name is None or not values[1]:
        return None
    *fields, count = (
        each.rstrip(b"\0").decode(errors="ignore") if isinstance(each, bytes) else each
        for each in values[:-_MOST_INDICES]
    )
    indices = values[-_MOST_INDICES:][: int(count)]
    return HeartbeatRecord(file, int(name[1]), None if name[3] is None else int(name[3]), *fields, indices)  # type: ignore[call-arg, arg-type]
