"""What a line may tell of, how near that is to a first cause, and what to try."""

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
_HEAP = r"free\(\): |malloc\(\): |realloc\(\): |munmap_chunk|double free|corrupted (double|size|top)|stack smashing"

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
        r"ERROR: (?:Could not find a version|Cannot install|.* requires a different Python|Invalid req|Could not (?:install|open))",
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
        Rule(needle, _HEAP, "memory_corruption", Role.ORIGIN)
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
            r"(?:^|\d+ +|task \d+: )(?:Killed|Aborted|Segmentation fault|Bus error|Illegal instruction)(?: +\(core dumped\)| {2,}|$)",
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
    r"[Cc]aught \w+(?: in DataLoader| with message)|Blocking queue is killed|ChildFailedError|ProcessRaisedException"
    r"|CalledProcessError|Error (?:building|compiling objects for) extension|BackendCompilerFailed|CppCompileError"
    r"|Connection (?:closed|reset|refused)|BrokenPipeError|EOFError|SignalException|remote process exit|ncclRemoteError"
    r"|communicator was aborted|Read error|Socket closed|SystemExit|RendezvousClosed|Failed to recv"
    r"|TrainingError: error: rank \d+ (?:was killed|died|hung)"
)
_UNEXPLAINED = r"killed by signal|exited unexpectedly|[Tt]imed out|Timeout|ProcessExitedException|KeyboardInterrupt|NCCL error"

# The first that fits the cause.
_ADVICE = {
    r"invalid configuration argument": "a kernel got a grid of 0, or one too large: look for an empty tensor, such as an image with no boxes",
    r"device-side assert|block: \[": "an index is out of range on the GPU: check ids against the embedding, and labels against the classes. On the CPU, the error names it",
    r"no kernel image": "this build has no code for this GPU: run `batchscope doctor`",
    r"CUDA out of memory|OutOfMemoryError": "lower the batch or the input size, or accumulate gradients",
    r"illegal memory access|CUDA error|cuda[A-Z]\w+|CUBLAS|CUDNN": "CUDA reports late, so the stack may be another op's: run with CUDA_LAUNCH_BLOCKING=1, or on the CPU",
    r"[Bb]us error|SIGBUS|shared memory": "shared memory is probably full: use fewer workers, or give the container a larger --shm-size",
    r"oom[-_]kill|ut of memory|MemoryError|bad_alloc": "memory ran out: use fewer workers or a smaller batch, or ask for more",
    r"Killed|SIGKILL": "SIGKILL most often comes from the out-of-memory killer: look in `dmesg`, or the scheduler's log",
    _HEAP: "native code damaged the heap some time before this: check that rank's data for ids out of range, and that all libraries were built alike",
    r"TIME LIMIT|PREEMPTION": "the scheduler ended the job: resume it from a checkpoint",
    r"collective operation timeout|[Tt]imed out waiting": "these ranks waited for another: look for the one that logs nothing, or that takes other steps",
    r"out of (?:bounds|range)|Check failed: .*[<>]": "an index passed its end, so suspect one sample: a box on the image's edge, a label too large, or an empty sequence",
    r"dims|[Ss]izes? of tensors|size of tensor|shapes cannot|[Ss]ize mismatch": "two tensors differ in size: look for a layer with a fixed size, or an input that is no multiple of the stride",
    r"ModuleNotFoundError|ImportError|undefined symbol": "a package is missing, or was built for another version: run `batchscope doctor`",
    r"fatal error: .*No such file": "a header is missing: install the development package that has it",
    r"undefined reference|cannot find -l": "a library is missing from the link, or was built with another ABI",
    r"[\d)] ?: error|nvcc fatal": "mend this first error, since later ones may follow from it. In code that builds elsewhere, suspect the compiler's version",
    r"Could not find a version|Cannot install|different Python": "check the name, and which versions exist for this Python and platform",
    r"Segmentation|SIGSEGV|Aborted|SIGABRT|Illegal instr|SIGILL": "native code crashed: run with `python -X faulthandler` to see the Python stack, and `batchscope doctor`",
}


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


def advice_for(message: str) -> str:
    found = (advice for pattern, advice in _ADVICE.items() if re.search(pattern, message))
    return next(found, "start from the innermost frame of your own code")
