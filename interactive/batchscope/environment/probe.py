"""Tries the libraries, as a script in a process of its own: an import may crash.

It prints a line of JSON before each try and after it, so that a crash tells which it was.
"""

import json
import sys
import warnings
from collections.abc import Callable
from typing import Any

MARK = "batchscope probe: "


def _torch() -> dict[str, Any]:
    import torch

    return {"version": str(torch.__version__), "cuda": torch.version.cuda}


def _numpy() -> None:
    import numpy as np
    import torch

    torch.from_numpy(np.zeros(1)).numpy()


def _gpus() -> dict[str, Any]:
    import torch

    devices = range(torch.cuda.device_count()) if torch.cuda.is_available() else ()
    cards = [
        [torch.cuda.get_device_name(each), "sm_{}{}".format(*torch.cuda.get_device_capability(each))]
        for each in devices
    ]
    return {"cards": cards, "built_for": torch.cuda.get_arch_list() if cards else []}


def _kernel() -> None:
    import torch

    for device in range(torch.cuda.device_count()) if torch.cuda.is_available() else ():
        (torch.ones(2, device=f"cuda:{device}") * 2).sum().item()


def _nms(device: str) -> None:
    import torch
    import torchvision

    if device == "cpu" or torch.cuda.is_available():
        torchvision.ops.nms(torch.ones(1, 4, device=device), torch.ones(1, device=device), 0.5)


TRIES: dict[str, Callable[[], Any]] = {
    "torch": _torch,
    "numpy": _numpy,
    "gpus": _gpus,
    "kernel": _kernel,
    "torchvision": lambda: _nms("cpu"),
    "torchvision on the GPU": lambda: _nms("cuda"),
}


def main() -> None:
    warnings.simplefilter("ignore")
    for name, attempt in TRIES.items():
        _tell(name, {"error": "it crashed the process"})
        try:
            _tell(name, attempt() or {})
        except Exception as error:
            _tell(name, {"error": f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"})


def _tell(name: str, outcome: dict[str, Any]) -> None:
    sys.stdout.write(f"\n{MARK}{json.dumps([name, outcome])}\n")
    sys.stdout.flush()


if __name__ == "__main__":
    main()
