"""Whether a compiler really builds the C++ that `torch.compile` and extensions need."""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from .findings import Finding, problem, version_of

_SOURCE = """
#include <optional>
#if STANDARD >= 20
#include <span>
template <typename T> concept Small = sizeof(T) < 64;
static_assert(Small<std::span<int>>);
#endif
int main() { if constexpr (true) return std::optional<int>(0).value(); }
"""
_ENOUGH = {17: "GCC 9 or Clang 9", 20: "GCC 11 or Clang 16"}


def of_the_compiler() -> Iterator[Finding]:
    if sys.platform == "win32":
        yield "compiler", "not tried on Windows"
        return
    standard, command = (
        _standard(),
        shlex.split(os.environ.get("CXX") or ("clang++" if sys.platform == "darwin" else "g++")),
    )
    advice = (
        f"install {_ENOUGH.get(standard, 'a newer one')} or later, and name it in CXX. Only torch.compile "
        "and extensions need it"
    )
    try:
        name = _run([*command, "--version"]).stdout.partition("\n")[0] or command[0]
        with tempfile.TemporaryDirectory() as folder:
            (source := Path(folder, "small.cpp")).write_text(_SOURCE)
            built = _run(
                [
                    *command,
                    f"-std=c++{standard}",
                    f"-DSTANDARD={standard}",
                    str(source),
                    "-o",
                    f"{folder}/small",
                ]
            )
    except (OSError, subprocess.TimeoutExpired):
        yield problem("compiler", f"there is no working C++ compiler {command[0]!r}", None, advice, "warning")
        return
    yield "compiler", f"{name}, which {'fails at' if built.returncode else 'builds'} C++{standard}"
    if built.returncode:
        said = next((line for line in built.stderr.splitlines() if "error" in line), built.stderr[:200])
        yield problem(
            "compiler",
            f"torch {version_of('torch')} needs C++{standard}, which {name} can't build",
            said,
            advice,
            "warning",
        )


def _standard() -> int:
    """As torch's own source asks for it."""
    with suppress(OSError, TypeError, AttributeError, ValueError):
        source = Path(find_spec("torch").origin).parent / "utils/cpp_extension.py"  # type: ignore[union-attr, arg-type]
        return max(map(int, re.findall(r"-std=c\+\+(\d\d)", source.read_text("utf-8"))))
    return 17


def _run(command: list[str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=120)
