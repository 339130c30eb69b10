"""The tasks that are timed on a GPU, on generated data."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from .. import sequence
from ..detection.checks.box_statistics import PAPER_ANCHORS
from ..detection.samples import Sample
from ..detection.yolo.layers import ConvBlock, scaled
from ..detection.yolo.network import Design, YOLOv3
from ..detection.yolo.pretrained import report
from ..detection.yolo.task import YoloTask
from ..task.task import Task

_CLASSES, _BOXES, _DIFFERENT_IMAGES = 80, 16, 64
_WORDS, _TOKENS = 30_000, 32


class Job(NamedTuple):
    """One task to measure, with its name and batch size."""

    name: str
    task: Task
    batch_size: int


def jobs(tiny: bool) -> Iterator[Job]:
    for size, batch_size in ((64, 2),) if tiny else ((416, 16), (608, 8)):
        yield Job(f"YOLOv3, Darknet-53, {size} px", _yolo(size, 1 / 32 if tiny else 1), batch_size)
    yield Job("BiLSTM", _bilstm(64, 16) if tiny else _bilstm(64_000, 256), 4 if tiny else 64)


class Darknet53(nn.Module):
    """A backbone with the layers of timm's Darknet-53, for a machine that lacks timm."""

    strides, mean, std = (8, 16, 32), (0.5,) * 3, (0.5,) * 3

    def __init__(self, width: float) -> None:
        super().__init__()
        widths = [scaled(32 * 2**level, width) for level in range(6)]
        self.stem, self.stages, self.channels = ConvBlock(3, widths[0], 3), nn.ModuleList(), widths[3:]
        for narrow, wide, depth in zip(widths, widths[1:], (1, 2, 8, 8, 4), strict=False):
            halving = ConvBlock(narrow, wide, 3)
            halving[0].stride = (2, 2)  # type: ignore[assignment, method-assign]
            blocks = (_Residual(ConvBlock(wide, narrow, 1), ConvBlock(narrow, wide, 3)) for _ in range(depth))
            self.stages.append(nn.Sequential(halving, *blocks))

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = [self.stem(images)]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return maps[-3:]


class _Residual(nn.Sequential):
    """Layers with a skip connection around them."""

    def forward(self, features: Tensor) -> Tensor:
        return features + super().forward(features)


class _Noise:
    """A dataset as long as COCO that repeats a few random images, which need no decoding or scaling."""

    def __init__(self, size: int) -> None:
        rng, self._samples = np.random.default_rng(0), list[Sample]()
        for _ in range(_DIFFERENT_IMAGES):
            starts, sides = rng.uniform(0, size / 2, (_BOXES, 2)), rng.uniform(4, size / 2, (_BOXES, 2))
            image = rng.integers(256, size=(size, size, 3), dtype=np.uint8)
            boxes = np.hstack([starts, starts + sides]).astype(np.float32)
            self._samples.append(Sample(image, boxes, rng.integers(_CLASSES, size=_BOXES)))

    def __len__(self) -> int:
        return 118_000

    def __getitem__(self, index: int) -> Sample:
        return self._samples[index % _DIFFERENT_IMAGES]


def _yolo(size: int, width: float) -> Task:
    design = Design("darknet53", list(map(str, range(_CLASSES))), size, width)
    model = YOLOv3(design, backbone=Darknet53(width))
    model.anchors.copy_(torch.tensor(PAPER_ANCHORS) * size / 416)
    return YoloTask(model, _Noise(size), None, [], [size], report(model, "From scratch", ()))


def _bilstm(texts: int, hidden: int) -> Task:
    """Builds a classifier on texts of one length, so that every batch is the same amount of work."""
    rng = np.random.default_rng(0)
    words = [" ".join(map(str, row)) for row in rng.integers(_WORDS, size=(texts, _TOKENS)).tolist()]
    data = sequence.dataset(words, rng.integers(6, size=texts))
    return sequence.classifier(data, encoder="lstm", pooling="last", hidden=hidden, spelling=False)
