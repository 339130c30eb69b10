"""The base class of the datasets that keep a file's rows in memory."""

from collections.abc import Iterator
from pathlib import Path
from typing import Generic, TypeVar

T = TypeVar("T")


class FileDataset(Generic[T]):
    """A map-style dataset that knows the line that each sample came from."""

    _examples: list[T]
    _lines: list[int]
    _stamp: tuple[int, int] | None

    def __init__(self, file: Path | None) -> None:
        self._file = file
        self._read_file()

    def __len__(self) -> int:
        return len(self._examples)

    def __getitem__(self, index: int) -> T:
        return self._examples[index]

    def __iter__(self) -> Iterator[T]:
        return iter(self._examples)

    def source(self, index: int) -> str:
        """Returns a sample's file, and the line on which it starts."""
        return self._place(self._lines[index])

    def reread(self) -> None:
        """Reads the file again if it has changed. A run calls this before it trains or is inspected."""
        if self._file is not None and self._file_stamp() not in (self._stamp, None):
            self._read_file()

    def _load(self) -> None:
        """Sets `_examples` and `_lines`, or else raises and leaves them as they were."""
        raise NotImplementedError

    def _read_file(self) -> None:
        stamp = self._file_stamp()
        self._load()
        self._stamp = stamp

    def _place(self, line: int) -> str:
        return f"sample {line}" if self._file is None else f"{self._file}:{line}"

    def _file_stamp(self) -> tuple[int, int] | None:
        """Returns the file's modification time and size, or `None` if there is no file."""
        status = self._file.stat() if self._file and self._file.exists() else None
        return (status.st_mtime_ns, status.st_size) if status else None
