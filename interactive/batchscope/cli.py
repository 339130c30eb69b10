"""The `batchscope` command. Only `check-gpu` imports torch, so it also serves those who train without."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from .detection import command as check
from .environment.doctor import doctor
from .logs.explanation import explain, explain_stream
from .session.ranks import HEADS, most_telling
from .session.saved_run import open_run
from .utils.messages import printable, table

_MAX_RANKS = 32

CommandResult = tuple[str, bool]  # what to print, and whether anything is wrong


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command, and returns its exit status.

    That is 0 if nothing is wrong, 1 if something is, and 2 if the input can't be opened.
    """
    parser = argparse.ArgumentParser(prog="batchscope")
    commands = parser.add_subparsers(required=True, dest="command")
    checking = commands.add_parser("check", help="find what is wrong in a folder of annotated images")
    check.add_arguments(checking)
    explaining = commands.add_parser("explain", help="find the first cause of the failure in a log")
    explaining.add_argument(
        "path", nargs="?", default="-", help="a log or a folder of logs; by default, standard input"
    )
    status = commands.add_parser("status", help="show the state of a run and of each of its ranks")
    status.add_argument("folder", type=Path)
    status.add_argument("--all", action="store_true", help=f"list more than {_MAX_RANKS} ranks")
    commands.add_parser("doctor", help="check that the libraries, the GPU and the machine work together")
    gpu = commands.add_parser("check-gpu", help="train, fail and resume on your GPU, and time it")
    gpu.add_argument("--device", default="auto", help="such as cuda:1 or mps")
    gpu.add_argument("--quick", action="store_true", help="use tiny models, whose speed says nothing")
    options = parser.parse_args(arguments)
    handlers = {
        "check": check.run,
        "explain": _explain,
        "status": _status,
        "doctor": _doctor,
        "check-gpu": _check_gpu,
    }
    try:
        text, is_wrong = handlers[options.command](options)
    except (ValueError, OSError) as error:
        parser.exit(2, f"error: {printable(str(error))}\n")
    encoding = sys.stdout.encoding or "utf-8"
    print(printable(text).encode(encoding, "backslashreplace").decode(encoding))
    return int(is_wrong)


def _explain(options: argparse.Namespace) -> CommandResult:
    fault = explain_stream(sys.stdin.buffer, "the input") if options.path == "-" else explain(options.path)
    return str(fault or "The log shows no failure."), fault is not None


def _status(options: argparse.Namespace) -> CommandResult:
    run = open_run(options.folder)
    progress, ranks, fault = run.progress, run.ranks, run.fault
    loss = f", loss {latest[1]:.4g}" if (latest := run.history.latest("loss")) else ""
    speed = f", {progress.samples_per_second:,.0f} samples/s" if progress.samples_per_second else ""
    shown = most_telling(ranks, len(ranks) if options.all else _MAX_RANKS)
    lines = [
        f"{progress.state} at {progress.step_text}{loss}{speed}",
        *table([HEADS, *(rank.cells() for rank in shown)]),
    ]
    if len(shown) < len(ranks):
        lines.append(f"and {len(ranks) - len(shown):,} more")
    if fault:
        lines.append(str(fault))
    return "\n".join(lines), progress.state in ("faulted", "crashed")


def _doctor(_options: argparse.Namespace) -> CommandResult:
    report = doctor()
    return str(report), any(fault.severity == "error" for fault in report.faults)


def _check_gpu(options: argparse.Namespace) -> CommandResult:
    from .gpu_check.report import check_gpu

    return check_gpu(
        options.device, options.quick, lambda name: print(f"Checking {name}...", file=sys.stderr)
    )
