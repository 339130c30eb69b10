"""Runs what may crash or hang in a process of its own."""

import faulthandler
import multiprocessing
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ...data.start_method import forks
from ...utils import heartbeat
from ...utils.pickling import pickled
from ...utils.watchdog import Watchdog, die

_SECONDS_TO_START = 60


@dataclass(frozen=True)
class IsolatedResult:
    """Whether the process survived, and if so what the work returned."""

    survived: bool
    result: Any = None


def run_isolated(work: Callable[[], Any], seconds: float) -> IsolatedResult:
    """Runs `work` on the CPU: in a fork where CUDA has not been used, and otherwise in a new interpreter."""
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        if forks() and not torch.cuda.is_initialized() and not multiprocessing.current_process().daemon:
            process = multiprocessing.get_context("fork").Process(
                target=_work, args=(work, home, seconds, os.getpid())
            )
            process.start()
            try:
                process.join(seconds)
            finally:
                process.kill()
                process.join()
        else:
            (home / "work").write_bytes(pickled((work, home, seconds, os.getpid())))
            with suppress(subprocess.TimeoutExpired):
                command = [sys.executable, "-m", __name__, str(home / "work")]
                subprocess.run(
                    command, env=environment(), capture_output=True, timeout=seconds + _SECONDS_TO_START
                )
        if not (home / "started").exists():
            raise RuntimeError("the replay's process did not start")
        return (
            IsolatedResult(True, pickle.loads((home / "result").read_bytes()))
            if (home / "result").exists()
            else IsolatedResult(False)
        )


def environment() -> dict[str, str]:
    """Returns the environment for a new interpreter that is to import what this one can."""
    return {**os.environ, "PYTHONPATH": os.pathsep.join(path or str(Path.cwd()) for path in sys.path)}


def _work(work: Callable[[], Any], home: Path, seconds: float, parent: int) -> None:
    faulthandler.disable()
    torch.set_num_threads(1)  # OpenMP's threads don't survive a fork
    own = heartbeat.Heartbeat()
    with own.beating(Watchdog(own, seconds, lambda _: die(), parent)):
        (home / "started").touch()
        (home / "result").write_bytes(pickled(work()))


if __name__ == "__main__":
    _work(*pickle.loads(Path(sys.argv[1]).read_bytes()))
