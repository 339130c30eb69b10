"""Whether torch, torchvision, NumPy, the driver and the GPU agree."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from . import probe
from .findings import Finding, problem, version_of

_SECONDS = 180


def of_libraries() -> Iterator[Finding]:
    tried, driver = _probed(), _driver()
    torch, vision, numpy = map(version_of, ("torch", "torchvision", "numpy"))
    yield "libraries", f"torch {torch}, torchvision {vision}, NumPy {numpy}"
    if error := tried.get("torch", {"error": "it did not finish"}).get("error"):
        advice = (
            "pip install torch torchvision"
            if torch == "missing"
            else "pip install --force-reinstall torch torchvision"
        )
        yield problem(
            "torch", f"torch ({torch}) can't be imported by Python {sys.version.split()[0]}", error, advice
        )
        return
    if error := tried.get("numpy", {}).get("error"):
        advice = (
            "pip install 'numpy<2', or upgrade torch" if numpy[0] != "1" else "pip install --upgrade numpy"
        )
        yield problem("numpy", f"torch {torch} can't use NumPy {numpy}", error, advice)
    error, wanted = tried.get("torchvision", {}).get("error"), _torch_wanted()
    if error or wanted not in (None, torch.partition("+")[0]):
        built = f" was built for torch {wanted}, and" if wanted and wanted != torch.partition("+")[0] else ""
        headline = f"torchvision {vision}{built} {'does' if error else 'may'} not work with torch {torch}"
        yield problem(
            "torchvision",
            headline,
            error,
            f"pip install --force-reinstall torch=={torch.partition('+')[0]} torchvision",
        )
    yield from _of_gpus(tried, driver, torch, vision)


def _of_gpus(
    tried: dict[str, Any], driver: tuple[str, str] | None, torch: str, vision: str
) -> Iterator[Finding]:
    cuda, cards = tried["torch"]["cuda"], tried.get("gpus", {}).get("cards", [])
    yield "GPU", ", ".join(f"{name} ({code})" for name, code in cards) or "torch sees none"
    yield (
        "CUDA",
        f"{cuda or 'none'} in torch; "
        + (f"driver {driver[0]}, for up to {driver[1]}" if driver else "no NVIDIA driver"),
    )
    elsewhere = (
        "install a build of torch and torchvision for {}: see https://pytorch.org/get-started/locally/"
    )
    if driver and not cards and "gpus" in tried:
        if cuda is None:
            yield problem(
                "cuda",
                f"this machine has an NVIDIA driver ({driver[0]}), but torch {torch} is built without CUDA",
                None,
                elsewhere.format(f"CUDA {driver[1]} or lower"),
            )
        elif int(cuda.partition(".")[0]) > int(driver[1].partition(".")[0]):
            yield problem(
                "driver",
                f"torch is built for CUDA {cuda}, but the driver ({driver[0]}) goes up to {driver[1]}",
                None,
                "upgrade the driver, or " + elsewhere.format(f"CUDA {driver[1]}"),
            )
        else:
            yield problem(
                "cuda",
                f"the driver ({driver[0]}) is there, but torch sees no GPU",
                f"CUDA_VISIBLE_DEVICES is {os.environ.get('CUDA_VISIBLE_DEVICES')!r}",
                "check that variable, and that the container was given a GPU",
            )
    elif error := tried.get("kernel", {}).get("error"):
        built = ", ".join(tried.get("gpus", {}).get("built_for", []))
        card = "{} ({})".format(*cards[0]) if cards else "the GPU"
        yield problem(
            "gpu",
            f"torch {torch} can't run on {card}: it has code for {built}",
            error,
            elsewhere.format("this GPU"),
        )
    elif "error" not in tried.get("torchvision", {}) and (
        error := tried.get("torchvision on the GPU", {}).get("error")
    ):
        yield problem(
            "torchvision",
            f"torch {torch} has CUDA {cuda}, but torchvision {vision} is built without it",
            error,
            elsewhere.format(f"CUDA {cuda}"),
        )


def _probed() -> dict[str, Any]:
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(path or str(Path.cwd()) for path in sys.path)}
    try:
        printed = subprocess.run(
            [sys.executable, "-P", probe.__file__], env=environment, capture_output=True, timeout=_SECONDS
        ).stdout
    except subprocess.TimeoutExpired as late:
        printed = late.stdout or b""
    lines = printed.decode(errors="replace").splitlines()
    return dict(json.loads(line.removeprefix(probe.MARK)) for line in lines if line.startswith(probe.MARK))


def _torch_wanted() -> str | None:
    with suppress(metadata.PackageNotFoundError):
        pins = (re.match(r"torch ?\(?==([\d.]+)", each) for each in metadata.requires("torchvision") or ())
        return next((pin[1] for pin in pins if pin), None)
    return None


def _driver() -> tuple[str, str] | None:
    """Its version, and the newest CUDA that it runs."""
    with suppress(OSError, subprocess.TimeoutExpired):
        printed = subprocess.run(
            [shutil.which("nvidia-smi") or "nvidia-smi"], capture_output=True, text=True, timeout=30
        ).stdout
        if found := re.search(r"Driver Version: ([\d.]+).*CUDA Version: ([\d.]+)", printed):
            return found[1], found[2]
    return None
