"""A script that tries torch, NumPy, torchvision and the GPU in its own process, since an import may crash.

It prints a line of JSON before each check and after it, so that a crash shows which check it was. Those lines
start with the script's argument, which sets them apart from whatever the libraries print.
"""

import json
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


def main() -> None:
    warnings.simplefilter("ignore")
    sys.path[:] = [path for path in sys.path if Path(path) != Path(__file__).resolve().parent]
    with _check("torch") as result:  # if this fails, the other results are not read
        import torch

        result["cuda"] = torch.version.cuda
    with _check("numpy"):
        import numpy as np

        torch.from_numpy(np.zeros(1)).numpy()

    def gpus() -> range:
        return range(torch.cuda.device_count() if torch.cuda.is_available() else 0)

    with _check("gpus") as result:
        result["built_for"] = torch.cuda.get_arch_list() if gpus() else []
        result["cards"] = [
            "{} (sm_{}{})".format(torch.cuda.get_device_name(gpu), *torch.cuda.get_device_capability(gpu))
            for gpu in gpus()
        ]
    with _check("kernel"):
        for gpu in gpus():
            (torch.ones(2, device=f"cuda:{gpu}") * 2).sum().item()
    for name, device in (("torchvision", "cpu"), ("torchvision on the GPU", "cuda")):
        with _check(name):
            import torchvision

            if device == "cpu" or gpus():
                torchvision.ops.nms(torch.ones(1, 4, device=device), torch.ones(1, device=device), 0.5)


@contextmanager
def _check(name: str) -> Iterator[dict[str, Any]]:
    """Runs the block as one check, and prints the result that it fills in, or else its error."""
    _print_result(name, {"error": "it crashed the process"})
    result: dict[str, Any] = {}
    try:
        yield result
    except Exception as error:
        result = {"error": f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"}
    _print_result(name, result)


def _print_result(name: str, outcome: dict[str, Any]) -> None:
    print(f"\n{sys.argv[1]}{json.dumps([name, outcome])}", flush=True)


if __name__ == "__main__":
    main()
