"""Measures batchscope against a bare loop and its peers, and prints the results as a Markdown table.

It prints the machine, and each figure's median over the rounds with its 95% confidence interval.
docs/performance.md has a summary, and the method.

BATCHSCOPE_DATA=path/to/data python benchmarks/table.py [ROW ...]
"""

import argparse
import multiprocessing
import os
import sys
import time
from importlib import import_module
from pathlib import Path

from speed.lines import HEAD, Setting, machine

# Each row's module in `speed`, and its function there.
ROWS = {
    "step": "steps.in_a_script",
    "watch": "steps.watched",
    "monitors": "monitors.shares",
    "sample-losses": "monitors.sample_losses",
    "dashboard": "dashboard.short_steps",
    "dashboard-50ms": "dashboard.long_steps",
    "yolo": "yolo.throughput",
    "reader": "reader.per_core",
    "bilstm": "bilstm.on_trec",
    "import": "importing.beyond_torch",
    "memory": "long_run.memory",
    "open": "long_run.opening",
    "chart": "chart.refreshes",
    "memory-million": "long_run.memory_over_a_million",
    "demo": "demo.against_the_first_release",
    "ap-tiny": "accuracy.their_tiny",
    "ap-nano": "accuracy.their_nano",
    "ap-ours": "accuracy.ours",
}
_SLOW = [row for row in ROWS if row.startswith(("memory-", "demo", "ap-"))]
GROUPS = {"quick": [row for row in ROWS if row not in _SLOW], "slow": _SLOW}


def measure(row: str, setting: Setting) -> None:
    """Runs one row and prints its lines. Any other output goes to the row's log.

    It runs in a process of its own, since peers change torch's settings.
    """
    multiprocessing.set_start_method(None, force=True)  # or it would spawn its workers too
    with os.fdopen(os.dup(1), "w", encoding="utf-8") as table, setting.log(row).open("w") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
        os.chdir(setting.folder)
        module, function = ROWS[row].split(".")
        for line in getattr(import_module(f"speed.{module}"), function)(setting):
            print(line, file=table, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", nargs="*", help=f"Of: {' '.join([*ROWS, *GROUPS])}. By default, all.")
    parser.add_argument("--folder", type=Path, default=Path("runs/bench"), help="for logs and kept results")
    parser.add_argument("--smoke", action="store_true", help="a smoke test, whose figures mean nothing")
    options = parser.parse_intermixed_args()
    rows = [row for name in options.rows or GROUPS for row in GROUPS.get(name, [name])]
    if unknown := set(rows) - set(ROWS):
        parser.error(f"there is no row {min(unknown)!r}. There are: {' '.join([*ROWS, *GROUPS])}")
    data = os.environ.get("BATCHSCOPE_DATA")
    folder = options.folder.absolute() / ("smoke" if options.smoke else "")
    setting = Setting(folder, Path(data).absolute() if data else None, options.smoke)
    folder.mkdir(parents=True, exist_ok=True)

    print(f"{machine()}\n\n{HEAD}", flush=True)
    failed, seconds = [], []
    for row in rows:
        process = multiprocessing.get_context("spawn").Process(target=measure, args=(row, setting))
        started = time.monotonic()
        process.start()
        process.join()
        seconds.append(f"{row} {time.monotonic() - started:.0f} s")
        if process.exitcode:
            failed.append(row)
            last = setting.log(row).read_text(errors="replace").strip().rpartition("\n")[2]
            print(f"{row} failed: {last} (see {setting.log(row)})", file=sys.stderr)
    print(f"\nTime taken: {', '.join(seconds)}.", file=sys.stderr)
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
