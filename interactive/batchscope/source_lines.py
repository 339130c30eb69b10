"""A line of source, named as its author knows it."""

import linecache
import sys
from dataclasses import dataclass
from pathlib import PurePath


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
