"""YOLOv3 as a `Task`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from numbers import Integral
from typing import Any

import torch
from torch import nn

from ...data.rng import derive_seed, preserve_rng, seed_globals
from ...task.options import Recipe, Updates
from ...task.task import Transform
from ..base_task import DetectionTask, class_names, cosine_schedule
from ..batches import Batch, Collate, MultiScale, unbatch
from ..checks.box_statistics import AnchorConfig
from ..predictions import Detections
from ..transforms import Colour, Crop, Expand, Flip, Letterbox, Mosaic, Shrink
from .anchors import fit_anchors, given_anchors
from .assignments import draw_assignments
from .darknet import is_darknet
from .decoding import detect
from .grid import Grid
from .loss import YoloLoss
from .network import DARKNET_EPS, STRIDE, Design, YOLOv3
from .pretrained import LoadReport, Weights, earlier_run, load_pretrained


def yolov3(
    train: Any,
    val: Any = None,
    *,
    backbone: str | None = None,
    size: int | Sequence[int] = 416,
    pretrained: bool | Weights = True,
    seed: int = 0,
    anchors: Sequence[Sequence[float]] | None = None,
    augment: Sequence[Transform] | None = None,
    classes: Sequence[str] | None = None,
    width: float | None = None,
    freeze: bool = False,
) -> "YoloTask":
    """Makes a task that trains YOLOv3 on datasets of `Sample`s, such as `load` gives.

    Args:
        backbone: "tiny" (two scales, from scratch), "darknet53", "mobilenetv1" or any timm name. Default:
            "darknet53", or that of the run given as `pretrained`.
        size: The input's side, a multiple of 32. Several give multi-scale training, and the
            middle one is then used to evaluate and predict.
        pretrained: `True` downloads the backbone's weights. A file or a state dict may hold a
            backbone or a whole network, also as Darknet's `.weights`. A run's folder gives its best model.
        seed: Seeds the initialisation of the weights that are not pretrained.
        anchors: Nine pairs of width and height in input pixels, or six for "tiny". Default: fitted.
        augment: The transforms before `Letterbox`. Default: mosaic, expand, crop, shrink, flip and colour.
        classes: The class names, for a dataset that has no `classes`.
        width: Scales the channels of every layer that is not timm's. Default: 1, or that run's.
        freeze: Keeps the backbone as it is, with its batch statistics.
    """
    sizes = _checked_sizes(size)
    names = class_names(train, val, classes)
    design = _design(backbone, width, pretrained, names, sizes[len(sizes) // 2])
    download = pretrained is True and design.backbone != "tiny"
    with preserve_rng():
        seed_globals(derive_seed(seed, "weights"))
        model = YOLOv3(design, download)
        if len(sizes) > 1 and getattr(model.backbone, "has_fixed_size", False):
            raise ValueError(
                f"{design.backbone} takes images of one size only, so `size` must be one number."
            )
        if anchors is None:
            model.anchors.copy_(fit_anchors(train, design.size, len(model.anchors)))
    loaded = load_pretrained(model, pretrained, download)
    if anchors is not None:
        model.anchors.copy_(given_anchors(anchors, len(model.anchors)))
    if freeze:
        if not loaded.parts["backbone"][0]:
            raise ValueError("A backbone that has no pretrained weights can't be frozen.")
        model.backbone.requires_grad_(False).eval()
    if augment is None:
        augment = [Mosaic(), Expand(), Crop(), Shrink(sizes[-1]), Flip(), Colour()]
    return YoloTask(model, train, val, list(augment), sizes, loaded)


class YoloTask(DetectionTask):
    """The task that `yolov3` returns. `loaded` reports which pretrained weights the network got."""

    def __init__(
        self,
        model: YOLOv3,
        train: Any,
        val: Any,
        augment: list[Transform],
        sizes: list[int],
        loaded: LoadReport,
    ) -> None:
        super().__init__(
            model,
            train,
            YoloLoss(),
            val,
            model.design.classes,
            transforms=[*augment, Letterbox(sizes[-1])],
            val_transforms=[Letterbox(model.design.size)],
            collate=Collate(len(model.design.classes)),
            batch_transforms=[MultiScale(sizes)] if len(sizes) > 1 else [],
        )
        self.design, self.loaded = model.design, loaded

    def recipe(self) -> Recipe:
        return Recipe(
            optimizer=_adamw, schedule=cosine_schedule, updates=Updates(ema=0.9998, clip=100), tuned=True
        )

    def detect(self, model: YOLOv3, batch: Batch) -> list[Detections]:
        return detect(model, batch.images, confidence=0.005, overlap=0.55, most=100)

    def anchor_config(self) -> AnchorConfig:
        return AnchorConfig(self.design.size, self.model.get_buffer("anchors").tolist())

    def targets(self, batch: Batch, row: int) -> Mapping[str, tuple[Any, Sequence[str]]]:
        model: Any = self.model
        grid = Grid(batch.images.shape[-1], batch.images.shape[-2], model.strides, model.anchors.cpu())
        return {"targets": draw_assignments(unbatch(batch)[row], grid, self.classes)}

    def describe(self) -> Mapping[str, Any]:
        return {"model": "yolov3", **asdict(self.design)}

    def _resume_as(self, saved: Mapping[str, Any]) -> None:
        self.design = replace(self.design, darknet_eps=saved.get("darknet_eps", Design.darknet_eps))
        if isinstance(self.model, YOLOv3):
            self.model.set_design(self.design)

    def _choices(self) -> dict[str, Any]:
        anchors = self.model.get_buffer("anchors").round().int().tolist()
        return super()._choices() | {"pretrained": self.loaded.source, "anchors": str(anchors)}


def _design(
    backbone: str | None, width: float | None, pretrained: object, classes: list[str], size: int
) -> Design:
    """Builds the network's design from the arguments, with defaults from any earlier run."""
    earlier = (earlier_run(pretrained) or {}).get("task", {})
    backbone = backbone or earlier.get("backbone", "darknet53")
    if not (width := earlier.get("width", 1.0) if width is None else width) > 0:
        raise ValueError(f"`width` must be above 0, not {width!r}.")
    if is_darknet(pretrained) and backbone not in ("darknet53", "tiny"):
        raise ValueError(f'Darknet\'s weights are for backbone="darknet53" or "tiny", not {backbone!r}.')
    as_darknet = is_darknet(pretrained) or earlier.get("as_darknet", False)
    eps = DARKNET_EPS if is_darknet(pretrained) else earlier.get("darknet_eps", Design.darknet_eps)
    return Design(backbone, classes, size, float(width), as_darknet, eps)


def _adamw(parameters: Iterable[nn.Parameter]) -> torch.optim.Optimizer:
    """Builds AdamW with weight decay on the convolutions' weights, but not on biases and norms."""
    parameters = list(parameters)
    groups = [
        {"params": [parameter for parameter in parameters if parameter.ndim > 1], "weight_decay": 0.05},
        {"params": [parameter for parameter in parameters if parameter.ndim <= 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, lr=1e-3)


def _checked_sizes(size: Any) -> list[int]:
    """Validates `size`, and returns its distinct values in order."""
    sizes = list(size) if isinstance(size, Iterable) else [size]
    for side in sizes or [size]:
        if not isinstance(side, Integral) or int(side) < STRIDE or int(side) % STRIDE:
            lower = max(int(side) // STRIDE, 1) * STRIDE if isinstance(side, Integral) else 416
            raise ValueError(
                f"`size` must be a multiple of {STRIDE}, such as {lower} or {lower + STRIDE}, not {side!r}."
            )
    return sorted(set(map(int, sizes)))
