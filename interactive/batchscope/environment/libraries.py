"""Checks that torch, torchvision, NumPy, the NVIDIA driver and the GPU work together."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from .findings import NOT_INSTALLED, Finding, problem, version_of

_PROBE = Path(__file__).with_name("probe.py")  # run by its path, since it imports torch
_RESULT_PREFIX = "batchscope probe: "
_TIMEOUT_SECONDS = 180
_INSTALL = "install a build of torch and torchvision for {}: see https://pytorch.org/get-started/locally/"

ProbeResults = dict[str, dict[str, Any]]  # by the check's name, for those that the probe reached


def check_libraries() -> Iterator[Finding]:
    results = _run_probe()
    errors = {name: result["error"] for name, result in results.items() if "error" in result}
    torch, vision, numpy = map(version_of, ("torch", "torchvision", "numpy"))
    yield "libraries", f"torch {torch}, torchvision {vision}, NumPy {numpy}"
    if "torch" in errors or "torch" not in results:
        headline = f"torch ({torch}) can't be imported by Python {sys.version.split()[0]}"
        fix = f"pip install {'' if torch == NOT_INSTALLED else '--force-reinstall '}torch torchvision"
        yield problem("torch", headline, fix, errors.get("torch", "it did not finish"))
        return
    if error := errors.get("numpy"):
        fix = "pip install --upgrade numpy" if numpy[0] == "1" else "pip install 'numpy<2', or upgrade torch"
        yield problem("numpy", f"torch {torch} can't use NumPy {numpy}", fix, error)
    error, release, wanted = errors.get("torchvision"), torch.partition("+")[0], _pinned_torch_version()
    built = "" if wanted in (None, release) else f" was built for torch {wanted}, and"
    if error or built:
        headline = f"torchvision {vision}{built} {'does' if error else 'may'} not work with torch {torch}"
        fix = f"pip install --force-reinstall torch=={release} torchvision"
        yield problem("torchvision", headline, fix, error)
    yield from _check_gpus(results, errors, torch, vision)


def _check_gpus(results: ProbeResults, errors: dict[str, str], torch: str, vision: str) -> Iterator[Finding]:
    cuda, gpus = results["torch"]["cuda"], results.get("gpus", {})
    cards = gpus.get("cards", [])
    driver, max_cuda = _driver_versions()
    yield "GPU", ", ".join(cards) or "torch sees none"
    driver_text = f"driver {driver}, for up to {max_cuda}" if driver else "no NVIDIA driver"
    yield "CUDA", f"{cuda or 'none'} in torch; {driver_text}"
    if driver and gpus and not cards:
        if cuda is None:
            headline = (
                f"this machine has an NVIDIA driver ({driver}), but torch {torch} is built without CUDA"
            )
            yield problem("cuda", headline, _INSTALL.format(f"CUDA {max_cuda} or lower"))
        elif int(cuda.partition(".")[0]) > int(max_cuda.partition(".")[0]):
            headline = f"torch is built for CUDA {cuda}, but the driver ({driver}) goes up to {max_cuda}"
            yield problem("driver", headline, "upgrade the driver, or " + _INSTALL.format(f"CUDA {max_cuda}"))
        else:
            yield problem(
                "cuda",
                f"the driver ({driver}) is there, but torch sees no GPU",
                "check that variable, and that the container was given a GPU",
                f"CUDA_VISIBLE_DEVICES is {os.environ.get('CUDA_VISIBLE_DEVICES')!r}",
            )
    elif error := errors.get("kernel"):
        built = ", ".join(gpus.get("built_for", []))
        headline = f"torch {torch} can't run on {cards[0] if cards else 'the GPU'}: it has code for {built}"
        yield problem("gpu", headline, _INSTALL.format("this GPU"), error)
    elif "torchvision" not in errors and (error := errors.get("torchvision on the GPU")):
        headline = f"torch {torch} has CUDA {cuda}, but torchvision {vision} is built without it"
        yield problem("torchvision", headline, _INSTALL.format(f"CUDA {cuda}"), error)


def _run_probe() -> ProbeResults:
    """Runs `probe.py` in a process of its own, and parses the results that it prints."""
    command = sys.executable, _PROBE, _RESULT_PREFIX
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(path or str(Path.cwd()) for path in sys.path)}
    try:
        output = subprocess.run(
            command, env=environment, capture_output=True, timeout=_TIMEOUT_SECONDS
        ).stdout
    except subprocess.TimeoutExpired as timeout:
        output = timeout.stdout or b""
    return dict(map(json.loads, re.findall(f"(?m)^{_RESULT_PREFIX}(.*)", output.decode(errors="replace"))))


def _pinned_torch_version() -> str | None:
    """Returns the version of torch that the installed torchvision pins, if any."""
    with suppress(metadata.PackageNotFoundError):
        pins = (re.match(r"torch ?\(?==([\d.]+)", each) for each in metadata.requires("torchvision") or ())
        return next((pin[1] for pin in pins if pin), None)
    return None


def _driver_versions() -> tuple[str, str]:
    """Returns the NVIDIA driver's version and the newest CUDA that it runs. Both are empty without one."""
    with suppress(OSError, subprocess.TimeoutExpired):
        printed = subprocess.run("nvidia-smi", capture_output=True, text=True, timeout=30).stdout
        if found := re.search(r"Driver Version: ([\d.]+).*CUDA Version: ([\d.]+)", printed):
            return found[1], found[2]
    return "", ""
