"""Prints the requirements of `make lowest`: every lower bound in pyproject.toml, as an exact version."""

import re
from pathlib import Path

import tomli

# The oldest kernel that hosts are known to run. The engine needs neither, so pyproject.toml has no bound.
KERNEL = ["ipykernel>=6.17", "ipython>=7.34"]
# Later ones break the old libraries, and don't tell pip.
CAPS = [
    "pyarrow<18",  # refuses NumPy 1 on import
    "protobuf<7",  # refuses the booleans that onnxscript 0.2 writes
]
EXTRAS = ["demo", "onnx", "tensorboard", "transformers", "test"]
LEFT_OUT = {
    "albumentations",  # needs a newer NumPy and OpenCV; its tests skip
    "trl",  # needs a newer transformers; its tests skip
    *("build", "import-linter", "mypy", "playwright", "ruff", "types-PyYAML"),  # not for the unit tests
}


def requirements() -> list[str]:
    project = tomli.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))["project"]
    extras = [line for extra in EXTRAS for line in project["optional-dependencies"][extra]]
    lines = {*project["dependencies"], *extras, *KERNEL, *CAPS}
    return sorted(line.replace(">=", "==") for line in lines if re.split("[<>=]", line)[0] not in LEFT_OUT)


if __name__ == "__main__":
    print("\n".join(requirements()))
