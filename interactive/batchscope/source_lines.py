"""A line of source, named as its author knows it."""

import linecache
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path, PurePath
from types import TracebackType

_LIBRARIES = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    str(Path(__file__).parent),
)


@dataclass(frozen=True)
class SourceLine:
    file: str
    number: int

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.number).strip()

    def __str__(self) -> str:
        ipython = sys.modules.get("IPython")
        compiler = getattr(ipython and ipython.get_ipython(), "compile", None)
        if cell := getattr(compiler, "format_code_name", lambda _: None)(self.file):
            return f"{cell[1]}, line {self.number}"
        return f"{PurePath(self.file).name}:{self.number}"


def frames_of(error: BaseException) -> list[TracebackType]:
    """Outermost first."""
    frames, frame = [], error.__traceback__
    while frame is not None:
        frames.append(frame)
        frame = frame.tb_next
    return frames


def users_frame(error: BaseException) -> TracebackType | None:
    """The innermost that is neither Python's own nor an installed library's."""
    return next((frame for frame in frames_of(error)[::-1] if is_users_file(line_of(frame).file)), None)


def is_users_file(file: str) -> bool:
    return not file.startswith(_LIBRARIES) and "-packages" not in file and not file.startswith("<frozen")


def line_of(frame: TracebackType) -> SourceLine:
    return SourceLine(frame.tb_frame.f_code.co_filename, frame.tb_lineno)
