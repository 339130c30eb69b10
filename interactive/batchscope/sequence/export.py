"""Exports a text classifier to ONNX."""

import copy
import json
import os
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..utils.extras import require
from ..utils.onnx_files import onnx_path
from .models.networks import Classifier
from .stages import TextBatch


class _Scores(nn.Module):
    """A classifier that takes its inputs as tensors, in the order of their names."""

    def __init__(self, model: Classifier, names: list[str]) -> None:
        super().__init__()
        self.model, self._names = model, names

    def forward(self, tensors: list[Tensor]) -> Tensor:
        inputs = dict(zip(self._names, tensors, strict=True))
        return self.model.scores(TextBatch(inputs, inputs["lengths"], inputs["lengths"], []))


def export(model: Classifier, example: Mapping[str, np.ndarray], file: str | os.PathLike[str]) -> None:
    path, names, onnx = onnx_path(file), list(example), require("onnx", "`export`")
    module = _Scores(copy.deepcopy(model).cpu().float(), names).eval()
    inputs, axes = (
        (list(map(torch.from_numpy, example.values())),),
        [range(min(each.ndim, 2)) for each in example.values()],
    )
    options: Any = {"input_names": names, "output_names": ["scores"], "verbose": False}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # they are about torch's internals
        if model.design.encoder in ("lstm", "gru"):  # of which the newer exporter fixes the length
            free = {
                name: {axis: f"{name}_length" if axis else "batch" for axis in own}
                for name, own in zip(names, axes, strict=True)
            }
            torch.onnx.export(module, inputs, str(path), dynamic_axes=free, dynamo=False, **options)
        else:
            require("onnxscript", "`export`")
            shapes = [dict.fromkeys(own, torch.export.Dim.AUTO) for own in axes]
            program: Any = torch.onnx.export(module, inputs, dynamic_shapes=(shapes,), dynamo=True, **options)
            program.save(path, external_data=False)
    exported = onnx.load(path, format="protobuf")
    onnx.helper.set_model_props(
        exported, {"classes": json.dumps(model.design.classes), "vocabulary": model.design.vocabulary}
    )
    path.write_bytes(exported.SerializeToString())
