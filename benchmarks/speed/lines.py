"""The settings that each benchmark gets, and the rows of the Markdown table of results."""

import math
import os
import platform
import re
import statistics
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from itertools import accumulate
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

HEAD = (
    "| Measure | batchscope | Against | Result | Target | Holds | Where the work differs |\n"
    + "|---" * 7
    + "|"
)


@dataclass(frozen=True)
class Setting:
    """The folder for logs, the folder of datasets, and whether this is only a quick smoke test."""

    folder: Path
    data: Path | None
    smoke: bool

    def size(self, full: T, smoke: T) -> T:
        """Picks the size for a full run or for a smoke test."""
        return smoke if self.smoke else full

    def data_at(self, path: str) -> Path:
        if self.data is None or not (self.data / path).exists():
            raise SystemExit(f"Set BATCHSCOPE_DATA to a folder that holds {path}.")
        return self.data / path

    def log(self, row: str) -> Path:
        return self.folder / f"{row}.log"


@dataclass(frozen=True)
class ResultRow:
    """One row of the table of results.

    `results` has one value for each round. A target of at `most` or at `least` so much holds or misses only
    if the whole confidence interval of their median does.
    """

    measure: str
    ours: str = ""
    theirs: str = ""
    results: Sequence[float] = ()
    unit: str = "×"
    most: float | None = None
    least: float | None = None
    note: str = ""

    def __str__(self) -> str:
        target = holds = ""
        if (bound := self.least if self.most is None else self.most) is not None:
            target = f"{'≥' if self.most is None else '≤'} {bound:g} {self.unit}"
            holds = "not measured"
            if self.results:
                ends = [
                    each >= bound if self.most is None else each <= bound for each in interval(self.results)
                ]
                holds = "yes" if all(ends) else "too close to tell" if any(ends) else "**no**"
        result = figure(self.results, self.unit) if self.results else ""
        return f"| {' | '.join([self.measure, self.ours, self.theirs, result, target, holds, self.note])} |"


def interval(values: Sequence[float]) -> tuple[float, float]:
    """Returns a 95% confidence interval of the median, from the sign test, which assumes no distribution.

    Fewer than six values can't reach 95%, and give their minimum and maximum.
    """
    ordered, count = sorted(values), len(values)
    chances = accumulate(math.comb(count, below) / 2**count for below in range(count))
    left_out = max(sum(chance <= 0.025 for chance in chances) - 1, 0)
    return ordered[left_out], ordered[-1 - left_out]


def figure(values: Sequence[float], unit: str, scale: float = 1) -> str:
    """Formats the median of the values, followed by its confidence interval."""
    median, least, most = (scale * each for each in (statistics.median(values), *interval(values)))
    digits = 0 if abs(median) >= 100 else 1 if abs(median) >= 10 else 2 if abs(median) >= 1.1 else 3
    ends = f" ({least:,.{digits}f} to {most:,.{digits}f})" if len(values) > 1 else ""
    return f"{median:,.{digits}f} {unit}".rstrip() + ends


def ratios(over: Sequence[float], under: Sequence[float]) -> list[float]:
    """Divides one list of results by another, round by round."""
    return [first / second for first, second in zip(over, under, strict=True)]


def machine() -> str:
    """Describes the processor and the versions of the libraries that are compared."""
    processor, libraries = platform.processor(), []
    with suppress(OSError, IndexError):
        processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    for name in ("torch", "lightning", "ultralytics", "livelossplot"):
        with suppress(PackageNotFoundError):
            libraries.append(f"{name} {version(name)}")
    threads = f", OMP_NUM_THREADS={os.environ['OMP_NUM_THREADS']}" if "OMP_NUM_THREADS" in os.environ else ""
    return f"{processor}, {os.cpu_count()} cores{threads}; {', '.join(libraries)}."
