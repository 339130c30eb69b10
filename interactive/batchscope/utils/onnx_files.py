"""Checks the name of a file that is to hold an ONNX model."""

import os
from pathlib import Path

_OTHER_FORMATS = [
    ".ckpt",
    ".engine",
    ".h5",
    ".jit",
    ".keras",
    ".mlmodel",
    ".mlpackage",
    ".ncnn",
    ".param",
    ".pb",
    ".pdmodel",
    ".pt",
    ".pt2",
    ".pte",
    ".pth",
    ".safetensors",
    ".tflite",
    ".torchscript",
    ".trt",
    ".ts",
    ".weights",
    ".xml",
]


def onnx_path(file: str | os.PathLike[str]) -> Path:
    """Returns the path, or raises if its suffix is that of another format."""
    if (path := Path(file).expanduser()).suffix.lower() in _OTHER_FORMATS:
        raise ValueError(f"`export` writes ONNX, and not {path.suffix}. Name the file {path.stem}.onnx.")
    return path
