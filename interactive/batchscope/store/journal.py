"""The append-only record of a run: numbers, events and each step's details.

docs/run-folder.md gives the format.
"""

import base64
import json
import math
import os
import shutil
import struct
from binascii import b2a_base64
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from . import events
from .events import Event, SeriesEvent, SetEvent, StateEvent
from .history import History
from .overrides import Overrides
from .predictions import PREDICTION

E = TypeVar("E", bound=Event)

_NUMBERS, _EVENTS, _DETAILS = "numbers.bin", "events.jsonl", "details.jsonl"
_ROW = np.dtype([("step", "<u4"), ("series", "<u4"), ("value", "<f8")])
_LOSS = np.dtype("<f4")
_pack_row = struct.Struct("<IId").pack
_REWIND = 2**32 - 1
_DETAILS_AT = " details"  # the series that holds each step's offset in the details file


@dataclass
class StepDetails:
    """What a step recorded of its batch, with a checksum and shapes for each micro-batch."""

    checksums: list[int]
    shapes: list[list[tuple[int, ...]]]
    sample_losses: NDArray[np.float32] | None = None
    samples: tuple[int, int, list[int]] | None = None  # a watched step's epoch, first place and indices
    losses_are_from_graph: bool = False  # and not as the loss function gave them
    # Gives `sample_losses` when the line is written. For many steps in a row, that takes far less time.
    read_losses: Callable[[], NDArray[np.float32] | None] | None = None
    predictions: NDArray[np.void] | None = None  # a `PREDICTION` for each sample
    read_predictions: Callable[[], None] | None = None  # fills them in

    def completed(self) -> "StepDetails":
        """Fills in the samples' losses, unless they are NaN, which is how a failed reading comes back."""
        if (read := self.read_losses) is not None:
            losses = read()
            self.sample_losses = None if losses is None or math.isnan(losses.dot(losses)) else losses
            self.read_losses = None
        if self.read_predictions is not None:
            self.read_predictions()
        return self

    def encode(self, step: int) -> bytes:
        """Returns a line of JSON. Python's own text for lists of integers is valid JSON, and is quicker."""
        shapes = [list(map(list, part)) for part in self.shapes]
        losses = self.completed().sample_losses
        items = [
            step,
            self.checksums,
            shapes,
            _base64(None if losses is None else np.ascontiguousarray(losses, _LOSS)),
        ]
        items += [
            list(self.samples) if self.samples else "null",
            str(self.losses_are_from_graph).lower(),
            _base64(self.predictions),
        ]
        while len(items) > 4 and items[-1] in ("null", "false"):
            items.pop()
        return f"[{', '.join(map(str, items))}]\n".encode()


def _base64(values: np.ndarray | None) -> str:
    return "null" if values is None else f'"{b2a_base64(values.tobytes(), newline=False).decode()}"'


class Journal:
    """A run's numbers and events, in memory and in append-only files.

    Any process may read it and `catch_up`. Only the holder of the folder's lock may `flush`.
    """

    def __init__(self, path: Path, writes: bool = True, is_ours: Callable[[], bool] = lambda: True) -> None:
        self.writes, self._is_ours = writes, is_ours
        self.history, self.overrides = History(), Overrides()
        self._start_at(path)

    def _start_at(self, path: Path) -> None:
        self.path, self._last_id = path, 0
        self.events: list[Event] = []
        self._by_kind: defaultdict[type, list[Any]] = defaultdict(list)
        self._series: dict[str, int] = {}
        self._seen = dict.fromkeys((_EVENTS, _DETAILS, _NUMBERS), 0)  # bytes; also the order of writing
        self._unwritten = {name: bytearray() for name in self._seen}
        self._unencoded: dict[int, StepDetails] = {}  # by step

    # Reading

    def catch_up(self) -> None:
        """Takes in what was appended since the last call, leaving a half-written end for the next."""
        if not self._is_ours():
            return
        numbers = self._unseen(_NUMBERS)  # first: the events that name its series were written before it
        lines = self._unseen(_EVENTS)
        lines = lines[: lines.rfind(b"\n") + 1]
        for line in lines.splitlines():
            if line.strip(b"\0") and (event := events.decode(line)):
                self._take(event)
        rows = np.frombuffer(numbers, _ROW, len(numbers) // _ROW.itemsize)
        self._take_rows(rows)
        self._seen[_EVENTS] += len(lines)
        self._seen[_NUMBERS] += rows.nbytes
        self._seen[_DETAILS] = self._size(_DETAILS)

    def has_foreign_writes(self) -> bool:
        """Tells whether another process has written since this journal last read or wrote."""
        return self.writes and b"\n" in self._unseen(_EVENTS)

    def has_lost_writes(self) -> bool:
        """Tells whether a file has been deleted or cut since this journal read or wrote it."""
        return self.writes and any(self._size(name) < size for name, size in self._seen.items())

    @property
    def steps_done(self) -> int:
        """The number of whole steps. It goes by their timings, since a watched step may have no loss."""
        return (self.history.latest("step_seconds") or (-1,))[0] + 1

    @property
    def state(self) -> str | None:
        """The run's state as it was last recorded."""
        event = self.latest(StateEvent)
        return event.state if event else None

    @property
    def hardware(self) -> str:
        event = self.latest(StateEvent)
        return event.hardware if event else ""

    def of_kind(self, kind: type[E]) -> Sequence[E]:
        return self._by_kind[kind]

    def latest(self, kind: type[E]) -> E | None:
        return next(reversed(self._by_kind[kind]), None)

    def details(self, step: int) -> StepDetails | None:
        if (newest := self._unencoded.get(step)) is not None:
            return newest.completed()
        found = self.history.at(_DETAILS_AT, step)
        if found is None or not self.writes or not self._is_ours():
            return None
        offset, written = int(found), self._seen[_DETAILS]
        if offset >= written:
            line = bytes(self._unwritten[_DETAILS][offset - written :]).partition(b"\n")[0]
        else:
            with (self.path / _DETAILS).open("rb") as file:
                file.seek(offset)
                line = file.readline().removesuffix(b"\n")
        try:
            number, checksums, shapes, losses, *more = json.loads(line)
        except (ValueError, TypeError):  # the file has been cut
            return None
        if number != step:  # and written to since
            return None
        return StepDetails(
            checksums,
            [[tuple(shape) for shape in part] for part in shapes],
            None if losses is None else np.frombuffer(base64.b64decode(losses), _LOSS),
            tuple(more[0]) if more and more[0] else None,
            more[1:2] == [True],
            predictions=np.frombuffer(base64.b64decode(more[2]), PREDICTION) if len(more) > 2 else None,
        )

    def damage(self, steps: int, events: int = 0) -> list[str]:
        """Says what the files have lost, given that they once held that many steps and events."""
        missing = np.setdiff1d(
            np.arange(steps), self.history.between("step_seconds", 0).steps, assume_unique=True
        )
        found = (
            [f"the history lacks {len(missing):,} of the steps from {missing[0]:,} to {missing[-1]:,}"]
            if len(missing)
            else []
        )
        if (self.history.latest_value(_DETAILS_AT) or -1) >= self._seen[_DETAILS] + len(
            self._unwritten[_DETAILS]
        ):
            found.append("the checksums of the newest batches are gone, so those can't be verified")
        if len(self.events) < events or self._last_id > max(self._series.values(), default=0):
            found.append("some events are gone, which may have been faults, skips or calls of run.set")
        return found

    # Writing

    def reopen(self, path: Path) -> None:
        """Reads the journal at another path in place of this one."""
        self._start_at(path)
        self.history.rewind(0)
        self.catch_up()

    def rewrite(self, path: Path) -> None:
        """Writes all that is in memory anew, at that path. The steps' details were only on the disk."""
        self.history.drop(_DETAILS_AT)
        events, rows = self.events, self._rows_before(None)
        self._start_at(path)
        for event in events:
            self.add(event)
        self._unwritten[_NUMBERS] += rows
        self.flush()

    def copy_to(self, path: Path, step: int, kept: Iterable[Event]) -> None:
        """Writes a journal at that path, with those events and the steps before `step`."""
        self._encode_details()
        path.mkdir(parents=True, exist_ok=True)
        (path / _EVENTS).write_bytes(b"".join(map(events.encode, kept)))
        (path / _NUMBERS).write_bytes(self._rows_before(step))
        if self._size(_DETAILS) and self._is_ours():
            shutil.copyfile(self.path / _DETAILS, path / _DETAILS)
        with (path / _DETAILS).open("ab") as file:
            file.write(self._unwritten[_DETAILS])
            if (end := self.history.at(_DETAILS_AT, step)) is not None:
                file.truncate(int(end))

    def _rows_before(self, step: int | None) -> bytearray:
        content = bytearray()
        for name, number in self._series.items():
            rows = np.empty(len(series := self.history.between(name, 0, step)), _ROW)
            rows["step"], rows["series"], rows["value"] = series.steps, number, series.values
            content += rows.tobytes()
        return content

    def add(self, event: Event) -> None:
        self._unwritten[_EVENTS] += events.encode(event)
        self._take(event)

    def record(self, step: int, numbers: Mapping[str, float], kinds: Mapping[str, str]) -> None:
        rows = self._unwritten[_NUMBERS]
        for name, value in numbers.items():
            if name not in self._series:
                self.add(SeriesEvent(name, self._last_id + 1, kinds.get(name, "internal")))
            rows += _pack_row(step, self._series[name], value)
        self.history.append(step, numbers)

    def record_step(
        self, step: int, numbers: Mapping[str, float], kinds: Mapping[str, str], details: StepDetails
    ) -> None:
        if self.writes:
            self._unencoded[step] = details
        self.record(step, numbers, kinds)

    def rewind(self, step: int) -> None:
        """Supersedes what was recorded for `step` and later."""
        self._encode_details()
        self._unwritten[_NUMBERS] += _pack_row(step, _REWIND, 0)
        self.history.rewind(step)

    def flush(self) -> None:
        self._encode_details()
        for name, unwritten in self._unwritten.items():
            if not self.writes:
                unwritten.clear()
            if not self.writes or not unwritten:
                continue
            self.path.mkdir(parents=True, exist_ok=True)
            with (self.path / name).open("ab") as file:
                if file.tell() > self._seen[name]:  # half a record, from a crash or a full disk
                    file.truncate(self._seen[name])
                file.write(unwritten)
            self._seen[name] += len(unwritten)
            unwritten.clear()

    def sync(self) -> None:
        """Waits until what has been flushed is on the disk. Any thread may call it."""
        for name in filter(self._size, self._seen if self._is_ours() else ()):
            with (self.path / name).open("ab") as file:
                os.fsync(file.fileno())

    def _encode_details(self) -> None:
        lines = self._unwritten[_DETAILS]
        for step, details in self._unencoded.items():
            line = details.encode(step)
            self.record(step, {_DETAILS_AT: self._seen[_DETAILS] + len(lines)}, {})
            lines += line
        self._unencoded = {}

    def _take(self, event: Event) -> None:
        self.events.append(event)
        self._by_kind[type(event)].append(event)
        if isinstance(event, SeriesEvent):
            self._series[event.name], self._last_id = event.id, max(self._last_id, event.id)
            self.history.declare(event.name, event.kind)
        elif isinstance(event, SetEvent):
            self.overrides.add(event)

    def _take_rows(self, rows: NDArray[np.void]) -> None:
        start = 0
        for end in [*np.flatnonzero(rows["series"] == _REWIND), len(rows)]:
            stretch = rows[start:end]
            series = np.ascontiguousarray(stretch["series"])
            self._last_id = int(series.max(initial=self._last_id))  # its name may have been lost
            for name, number in self._series.items():
                if len(chosen := np.flatnonzero(series == number)):
                    self.history.extend(name, stretch["step"][chosen], stretch["value"][chosen])
            if end < len(rows):
                self.history.rewind(int(rows["step"][end]))
            start = end + 1

    def _size(self, name: str) -> int:
        return (self.path / name).stat().st_size if (self.path / name).exists() else 0

    def _unseen(self, name: str) -> bytes:
        if self._size(name) <= self._seen[name]:
            return b""
        with (self.path / name).open("rb") as file:
            file.seek(self._seen[name])
            return file.read()
