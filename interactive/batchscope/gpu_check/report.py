"""Runs the checks of a GPU, and lays them out as a Markdown table."""

import io
import platform
import statistics
import tempfile
import warnings
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path

import torch

from ..task.device import Hardware
from ..utils.messages import error_text
from ..utils.resources import usable_cores
from ..utils.version import __version__
from . import jobs, speed, trials

_SECONDS_FOR_SPEED = 30


def check_gpu(device: str, quick: bool, on_check: Callable[[str], object]) -> tuple[str, bool]:
    """Returns the table, and whether any check has failed."""
    try:
        hardware = Hardware.choose(device, "auto", tuned=True)
    except RuntimeError as error:  # this torch can't run on the GPU
        return str(error), True
    if device == "auto" and hardware.device.type == "cpu":
        raise ValueError("torch sees no GPU. `batchscope doctor` says why.")
    device, rows = str(hardware.device), []
    with tempfile.TemporaryDirectory() as home:
        checks: dict[str, Callable[[], trials.Outcome]] = {
            "training": partial(trials.training, device, Path(home, "training"), 12 if quick else 150),
            "a fault": partial(trials.fault, device, Path(home, "fault")),
            "a resume": partial(trials.resume, device, Path(home, "resume")),
            "a watched loop": partial(trials.watched_loop, device, Path(home, "watched")),
            "speed": partial(_speed, device, quick),
        }
        for name, check in checks.items():
            on_check(name)
            rows.append((name, *_outcome_of(check)))
    lines = [f"| {name} | {'ok' if is_ok else '**failed**'} | {seen} |" for name, is_ok, seen in rows]
    table = [_machine(hardware), "", "| Check | Result | Seen |", "|---|---|---|", *lines]
    return "\n".join(table), not all(is_ok for _, is_ok, _ in rows)


def _outcome_of(check: Callable[[], trials.Outcome]) -> trials.Outcome:
    """Runs a check without its progress bars and warnings, which would break up the table."""
    try:
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return check()
    except Exception as error:
        return False, " ".join(error_text(error).replace("|", "/").split())


def _speed(device: str, quick: bool) -> trials.Outcome:
    job = next(jobs.jobs(tiny=quick))
    job = job._replace(batch_size=min(job.batch_size, 8))  # which fits into 4 GB
    workers = 0 if quick else min(usable_cores() - 1, 4)
    speeds = speed.measure(job, device, "auto", workers, 0 if quick else _SECONDS_FOR_SPEED)
    ratio, ratios = statistics.median(speeds.ratios), speeds.ratios
    seen = (
        f"{ratio:.0%} of a bare loop ({min(ratios):.0%} to {max(ratios):.0%}; target {speed.TARGET:.0%}) "
        f"for {job.name}, batch {job.batch_size}: {statistics.median(speeds.ours):,.0f} samples/s, "
        f"waiting for data {speeds.waiting:.0%} of the time"
    )
    if speeds.waits is not None:
        seen += f"; synchronizing calls in 10 steps: {dict(speeds.waits.most_common(3)) or 'none'}"
    return quick or ratio >= speed.TARGET, seen + ("; too short to judge" if quick else "")


def _machine(hardware: Hardware) -> str:
    name = str(hardware.device)
    if hardware.device.type == "cuda":
        capability = "sm_{}{}".format(*torch.cuda.get_device_capability(hardware.device))
        name = f"{torch.cuda.get_device_name(hardware.device)} ({capability}), CUDA {torch.version.cuda}"
    versions = f"batchscope {__version__}, torch {torch.__version__}, Python {platform.python_version()}"
    return f"{name}; {usable_cores()} cores; {versions}; {platform.system()} {platform.machine()}"
