"""What a line may tell of, and how near that is to a first cause."""

import re
from enum import IntEnum
from typing import NamedTuple


class Role(IntEnum):
    """The nearer to a first cause, the lower."""

    ORIGIN = 0  # what a Python error merely passes on
    CAUSE = 1
    SYMPTOM = 2  # a death that says nothing of why
    CONSEQUENCE = 3


class Rule(NamedTuple):
    """`needle` is searched for in the raw bytes, which is fast. `pattern` must then fit the line."""

    needle: bytes
    pattern: str
    kind: str
    role: Role


TRACEBACK = Rule(b"Traceback (most recent", r"Traceback \(most recent call last\)", "exception", Role.CAUSE)
LAUNCHERS_VERDICT = Rule(b"Root Cause (first", r"^Root Cause \(first observed", "signal", Role.SYMPTOM)
EXCEPTION = r"(?:[A-Za-z_]\w*\.)*(?:[A-Z]\w*)?(?:Error|Exception|Interrupt|Exit|NotMet|Failed|Timeout)\b"

_SOURCE = r"\S+\.\w+(?::\d+)+|\S+\.\w+\(\d+(?:,\d+)?\)|cc1\w*|<command-line>"
HEAP = (
    r"free\(\): |malloc\(\): |realloc\(\): |munmap_chunk|double free|corrupted (double|size|top)"
    r"|stack smashing"
)

RULES = [
    TRACEBACK,
    LAUNCHERS_VERDICT,
    Rule(b": error", rf"(?:{_SOURCE}) ?: error\b", "compiler", Role.ORIGIN),
    Rule(b": fatal error", r"\S ?: fatal error\b", "compiler", Role.ORIGIN),
    Rule(
        b": error",
        r"^\S*(?:gcc|g\+\+|c\+\+|cc|clang)\S*: error: (?!ld returned|linker)",
        "compiler",
        Role.ORIGIN,
    ),
    Rule(b"nvcc fatal", r"nvcc fatal +:", "compiler", Role.ORIGIN),
    Rule(b"undefined reference", r"undefined reference to", "linker", Role.ORIGIN),
    Rule(b"cannot find -l", r"ld: cannot find -l", "linker", Role.ORIGIN),
    Rule(b"Error", r"^\s*CMake Error", "build", Role.CAUSE),
    Rule(b"Error", rf"^\s*{EXCEPTION}: ", "exception", Role.CAUSE),
    Rule(b"Error", r"make(?:\[\d+\])?: \*\*\* .*Error \d+", "build", Role.CONSEQUENCE),
    Rule(b"build stopped", r"ninja: build stopped", "build", Role.CONSEQUENCE),
    Rule(
        b"ERROR",
        r"ERROR: (?:Could not find a version|Cannot install|.* requires a different Python|Invalid req"
        r"|Could not (?:install|open))",
        "install",
        Role.CAUSE,
    ),
    Rule(
        b"ERROR",
        r"ERROR: (?:No matching distr|Failed (?:building|to build)|ResolutionImp|Could not build)",
        "install",
        Role.CONSEQUENCE,
    ),
    Rule(b"error: command", r"error: command .* failed: No such file", "install", Role.CAUSE),
    Rule(b"error: command", r"error: command .* failed", "build", Role.CONSEQUENCE),
    Rule(b"exited-with-error", r"subprocess-exited-with-error", "install", Role.CONSEQUENCE),
    Rule(b"Assertion", r"block: \[.*Assertion .* failed", "cuda", Role.ORIGIN),
    Rule(b"Assertion", r"Assertion [`'].* failed", "native", Role.CAUSE),
    *(
        Rule(needle, HEAP, "memory_corruption", Role.ORIGIN)
        for needle in (b"(): ", b"orrupt", b"double free", b"stack smash")
    ),
    Rule(b"Check failed", r"Check failed:", "native", Role.CAUSE),
    Rule(b"Enforce failed", r"Enforce failed", "native", Role.CAUSE),
    *(
        Rule(needle, r"^\[?F\d{4,8} \d\d:\d\d:\d\d.*\] ", "native", Role.CAUSE)
        for needle in (b"F0", b"F1", b"F20")
    ),
    Rule(b"  what():", r"^\s*what\(\):", "native", Role.CAUSE),
    Rule(b"Fatal Python", r"Fatal Python error", "signal", Role.SYMPTOM),
    Rule(b"ut of memory", r"Out of memory: Kill|cgroup out of memory", "out_of_memory", Role.ORIGIN),
    Rule(b"oom", r"oom[-_]kill", "out_of_memory", Role.ORIGIN),
    Rule(b"ERROR", r"Unexpected (?:bus error|segmentation fault) encountered", "native", Role.CAUSE),
    Rule(
        b"NCCL WARN",
        r"NCCL WARN (?:Cuda failure|Duplicate GPU|Error while creating shared|.*[Oo]ut of memory)",
        "cuda",
        Role.CAUSE,
    ),
    Rule(b"Watchdog caught", r"Watchdog caught collective operation timeout", "timeout", Role.SYMPTOM),
    Rule(b"DUE TO", r"CANCELLED AT .* DUE TO", "cancelled", Role.ORIGIN),
    Rule(b"CANCELLED", r"\*\*\* (?:JOB|STEP) .* CANCELLED AT", "cancelled", Role.SYMPTOM),
    *(
        Rule(
            needle,
            r"(?:^|\d+ +|task \d+: )(?:Killed|Aborted|Segmentation fault|Bus error"
            r"|Illegal instruction)(?: +\(core dumped\)| {2,}|$)",
            "signal",
            Role.SYMPTOM,
        )
        for needle in (b"Killed", b"Aborted", b"Segmentation f", b"Bus error", b"Illegal ins")
    ),
    Rule(b"on signal", r"process rank \d+ .* exited on signal", "signal", Role.SYMPTOM),
    Rule(
        b"srun: error",
        r"srun: error: .*(?:Exited with exit code|Terminated|Out Of Memory)",
        "launcher",
        Role.CONSEQUENCE,
    ),
    Rule(b"FATAL", r"^\[?FATAL\]?:? ", "launcher", Role.CONSEQUENCE),
    Rule(b"closing signal", r"Sending process \d+ closing signal", "launcher", Role.CONSEQUENCE),
    Rule(b"+ exit 1", r"^\+ exit 1$", "launcher", Role.CONSEQUENCE),
]

# Errors that pass on another's, or that follow when another process has gone.
_PASSED_ON = (
    r"[Cc]aught \w+(?: in DataLoader| with message)|Blocking queue is killed|ChildFailedError"
    r"|ProcessRaisedException"
    r"|CalledProcessError|Error (?:building|compiling objects for) extension|BackendCompilerFailed"
    r"|CppCompileError"
    r"|Connection (?:closed|reset|refused)|BrokenPipeError|EOFError|SignalException|remote process exit"
    r"|ncclRemoteError"
    r"|communicator was aborted|Read error|Socket closed|SystemExit|RendezvousClosed|Failed to recv"
    r"|TrainingError: error: rank \d+ (?:was killed|died|hung)"
)
_UNEXPLAINED = (
    r"killed by signal|exited unexpectedly|[Tt]imed out|Timeout|ProcessExitedException|KeyboardInterrupt"
    r"|NCCL error"
)


def role_of(message: str, usual: Role) -> Role:
    if usual is not Role.CAUSE:
        return usual
    return (
        Role.CONSEQUENCE
        if re.search(_PASSED_ON, message)
        else Role.SYMPTOM
        if re.search(_UNEXPLAINED, message)
        else usual
    )
