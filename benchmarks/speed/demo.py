"""The time of `python -m batchscope.demo`, in turns with the first release's."""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from .lines import ResultRow, Setting, figure, ratios

ROOT = Path(__file__).parents[2]
RELEASE = "7e9a265"
_WORTH_A_LOOK = 0.5  # AP50
NOTE = "From a new process and an empty folder, so with the imports and the writing of the data."


class Timing(NamedTuple):
    seconds: float
    until_boxes: float  # the seconds until an evaluation has shown boxes that are worth a look
    ap50: float


def against_the_first_release(setting: Setting) -> Iterator[ResultRow]:
    flags = setting.size([], ["--epochs=1"])
    with tempfile.TemporaryDirectory() as release:
        archive = subprocess.check_output(["git", "archive", RELEASE, "interactive", "widgets"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", release], input=archive, check=True)
        timings: dict[Path, list[Timing]] = {ROOT: [], Path(release): []}
        for number in range(setting.size(3, 1)):
            for source in reversed(timings) if number % 2 else timings:
                timings[source].append(_demo(source, flags))
    ours, theirs = (Timing(*zip(*each, strict=True)) for each in timings.values())
    yield ResultRow(
        f"The demo's time, against that at {RELEASE}",
        figure(ours.seconds, "s"),
        figure(theirs.seconds, "s"),
        ratios(ours.seconds, theirs.seconds),
        most=0.5,
        note=NOTE,
    )
    yield ResultRow("Its AP50 at the end", "", figure(theirs.ap50, ""), ours.ap50, "", least=0.85)
    measure = f"Its time until AP50 is {_WORTH_A_LOOK} or more"
    yield ResultRow(measure, "", figure(theirs.until_boxes, "s"), ours.until_boxes, "s", most=60)


def _demo(source: Path, flags: list[str]) -> Timing:
    environment = os.environ | {"PYTHONPATH": f"{source / 'interactive'}{os.pathsep}{source / 'widgets'}"}
    command, scores = [sys.executable, "-u", "-m", "batchscope.demo", *flags], []
    piped = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "encoding": "utf-8"}
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        with subprocess.Popen(command, cwd=folder, env=environment, **piped) as demo:
            for line in demo.stdout:
                print(line, end="")
                if found := re.search(r"AP50 ([\d.]+)", line):
                    scores.append((time.perf_counter() - started, float(found[1])))
        seconds = time.perf_counter() - started
    if demo.returncode:
        raise SystemExit(f"The demo in {source} has failed.")
    until_boxes = next((at for at, score in scores if score >= _WORTH_A_LOOK), float("inf"))
    return Timing(seconds, until_boxes, scores[-1][1])
