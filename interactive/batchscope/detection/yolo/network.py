"""The YOLOv3 network: a backbone, a neck that carries coarse features to fine grids, and a head."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .backbones import Timm, Tiny
from .grid import ANCHORS_PER_CELL, Grid
from .layers import ConvBlock, scaled

STRIDE = 32
# Darknet's GPU code, which trained its weights, divides by sqrt(variance + 1e-5).
DARKNET_EPS = 1e-5
_PAPER_WIDTHS = (128, 256, 512)
_OBJECT_PRIOR = 0.005


@dataclass(frozen=True)
class Design:
    """The settings that are needed to build the same network again."""

    backbone: str
    classes: Sequence[str]
    size: int
    width: float
    as_darknet: bool = False  # use Darknet's leaky ReLU slope and BatchNorm epsilon, for its weights
    darknet_eps: float = 1e-6  # that of runs which don't name one; new ones get `DARKNET_EPS`


class YOLOv3(nn.Module):
    """The YOLOv3 network, without box decoding.

    Takes (B, 3, H, W) RGB images, uint8 or from 0 to 1, with sides that are multiples of 32.
    Returns (B, P, 5 + classes): for each anchor of each cell of each grid, finest grid first, the
    paper's tx, ty, tw, th, and the logits of objectness and of each class.
    """

    anchors: Tensor  # (A, 2) widths and heights in pixels, smallest first
    mean: Tensor
    std: Tensor

    def __init__(self, design: Design, download: bool = False, backbone: Any = None) -> None:
        """Builds the network. A `backbone` module, if given, replaces the one that the design names."""
        super().__init__()
        self.design = design
        tiny = design.backbone == "tiny"
        if backbone is None:
            backbone = Tiny(design.width) if tiny else Timm(design.backbone, design.size, download)
        self.backbone: Tiny | Timm = backbone
        self.neck = (_tiny_neck if tiny else _full_neck)(self.backbone.channels, design.width)
        self.head = nn.ModuleList(
            Head(*channels, len(design.classes)) for channels in self.neck.head_channels
        )
        self.strides = self.backbone.strides
        self.register_buffer("anchors", torch.ones(ANCHORS_PER_CELL * len(self.strides), 2))
        self.register_buffer("mean", torch.tensor(self.backbone.mean).view(3, 1, 1))
        self.register_buffer("std", torch.tensor(self.backbone.std).view(3, 1, 1))
        self.set_design(design)

    def forward(self, images: Tensor) -> Tensor:
        if images.shape[-2] % STRIDE or images.shape[-1] % STRIDE:
            raise ValueError(
                f"YOLOv3 needs sides that are multiples of {STRIDE}, not {tuple(images.shape[-2:])}."
            )
        if images.dtype == torch.uint8:
            images = images / 255
        features = self.features(images)
        return torch.cat([head(feature) for head, feature in zip(self.head, features, strict=True)], dim=1)

    def features(self, images: Tensor) -> list[Tensor]:
        return self.neck(self.backbone((images - self.mean) / self.std))

    def grid(self, images: Tensor) -> Grid:
        return Grid(images.shape[-1], images.shape[-2], self.strides, self.anchors)

    def set_design(self, design: Design) -> None:
        """Takes on a design that has the same layers, but perhaps Darknet's constants."""
        self.design = design
        if not design.as_darknet:
            return
        self.mean.zero_()
        self.std.fill_(1)
        for layer in self.modules():
            if isinstance(layer, nn.LeakyReLU):
                layer.negative_slope = 0.1
            elif isinstance(layer, nn.BatchNorm2d):
                layer.eps = self.design.darknet_eps


class Neck(nn.Module):
    """A feature pyramid.

    From the coarsest map down, each body's output is narrowed, doubled in size and joined to the next map.
    """

    def __init__(
        self,
        bodies: Sequence[nn.Module],
        routes: Sequence[nn.Module],
        head_channels: Sequence[tuple[int, int]],
    ) -> None:
        super().__init__()
        self.bodies, self.routes = nn.ModuleList(bodies), nn.ModuleList(routes)
        self.head_channels = head_channels

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        outputs = [self.bodies[-1](features[-1])]
        for level in reversed(range(len(self.routes))):
            upsampled = F.interpolate(self.routes[level](outputs[0]), scale_factor=2.0)
            outputs.insert(0, self.bodies[level](torch.cat([upsampled, features[level]], dim=1)))
        return outputs


class Head(nn.Module):
    """The layers that make one grid's predictions from its feature map."""

    def __init__(self, inputs: int, hidden: int, classes: int) -> None:
        super().__init__()
        self.block = ConvBlock(inputs, hidden, 3)
        self.predict = nn.Conv2d(hidden, ANCHORS_PER_CELL * (5 + classes), 1)
        self._values = 5 + classes
        # Starting from "nothing here" spares the first steps a loss made of thousands of empty cells.
        prior = [0.0] * 4 + [_logit(_OBJECT_PRIOR)] + [_logit(1 / (classes + 1))] * classes
        self.predict.bias = nn.Parameter(torch.tensor(prior * ANCHORS_PER_CELL))
        nn.init.normal_(self.predict.weight, std=0.01)

    def forward(self, feature: Tensor) -> Tensor:
        cells = self.predict(self.block(feature)).permute(0, 2, 3, 1)  # (B, H, W, 3 × values)
        return cells.reshape(cells.shape[0], -1, self._values)  # (B, H × W × 3, values)


def _full_neck(channels: Sequence[int], width: float) -> Neck:
    """Builds a neck with half the backbone's channels, which for Darknet-53 gives the paper's widths."""
    widths = [
        scaled(min(max(count // 2, most // 2), most), width)
        for count, most in zip(channels, _PAPER_WIDTHS, strict=True)
    ]
    routes = [ConvBlock(coarse, fine, 1) for fine, coarse in pairwise(widths)]
    bodies = []
    for count, routed, narrow in zip(channels, [*widths[:-1], 0], widths, strict=True):
        pairs = [(ConvBlock(narrow, 2 * narrow, 3), ConvBlock(2 * narrow, narrow, 1)) for _ in range(2)]
        bodies.append(nn.Sequential(ConvBlock(count + routed, narrow, 1), *pairs[0], *pairs[1]))
    return Neck(bodies, routes, [(narrow, 2 * narrow) for narrow in widths])


def _tiny_neck(channels: Sequence[int], width: float) -> Neck:
    routed, narrow, wide = (scaled(count, width) for count in (128, 256, 512))
    bodies = [nn.Identity(), ConvBlock(channels[1], narrow, 1)]
    return Neck(bodies, [ConvBlock(narrow, routed, 1)], [(routed + channels[0], narrow), (narrow, wide)])


def _logit(probability: float) -> float:
    return math.log(probability / (1 - probability))
