"""YOLOv3 as a `Task`."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from itertools import islice
from numbers import Integral
from typing import Any

import torch
from torch import nn
from torch.utils.data import ConcatDataset, Subset

from ...notices import listed, say, warn
from ...reading.seeds import derive, globals_kept, seed_globals
from ...training.options import Recipe, Updates
from ...training.schedules import Cosine
from ...training.task import Task, Transform, map_style
from ..batches import Batch, Collate, MultiScale
from ..pictures import side_by_side, with_boxes
from ..scores import Truth, coco_scores
from ..transforms import Colour, Crop, Expand, Flip, Letterbox, Mosaic
from .anchors import fit_anchors, given_anchors
from .assignments import assignments
from .decoding import detect, unframed
from .grid import Grid
from .loss import Loss
from .network import STRIDE, Design, YOLOv3
from .pretrained import LoadReport, Weights, load_weights, report, report_download

_PREVIEWED = 4


def yolov3(
    train: Any,
    val: Any = None,
    *,
    backbone: str = "darknet53",
    size: int | Sequence[int] = 416,
    pretrained: bool | Weights = True,
    seed: int = 0,
    anchors: Sequence[Sequence[float]] | None = None,
    augment: Sequence[Transform] | None = None,
    classes: Sequence[str] | None = None,
    width: float = 1.0,
) -> "YoloTask":
    """A task that trains YOLOv3 on data sets of `Sample`s, such as `load` gives.

    Args:
        backbone: "tiny" (two scales, from scratch), "darknet53", "mobilenetv1" or any timm name.
        size: The input's side, a multiple of 32. Several give multi-scale training, and the
            middle one is then used to evaluate and predict.
        pretrained: `True` downloads the backbone's weights. A file or a state dict may hold a
            backbone or a whole network.
        seed: Draws the weights that are not pretrained.
        anchors: Nine pairs of width and height in input pixels, or six for "tiny". Left out: fitted.
        augment: The stages before `Letterbox`. Left out: mosaic, expand, crop, flip and colour.
        classes: The class names, for a data set that has no `classes`.
        width: Scales the channels of all that is not timm's.
    """
    sizes = _checked_sizes(size)
    names = _class_names(map_style(train, "train"), classes)
    _check_same_classes(val, names)
    if not width > 0:
        raise ValueError(f"`width` must be above 0, not {width!r}.")
    download = pretrained is True and backbone != "tiny"
    with globals_kept():
        seed_globals(derive(seed, "weights"))
        model = YOLOv3(Design(backbone, names, sizes[len(sizes) // 2], float(width)), download)
        if len(sizes) > 1 and getattr(model.backbone, "has_fixed_size", False):
            raise ValueError(f"{backbone} takes images of one size only, so `size` must be one number.")
        if anchors is None:
            model.anchors.copy_(fit_anchors(train, model.design.size, len(model.anchors)))
    loaded = _load(model, pretrained, download)
    if anchors is not None:
        model.anchors.copy_(given_anchors(anchors, len(model.anchors)))
    if augment is None:
        augment = [Mosaic(), Expand(), Crop(), Flip(), Colour()]
    return YoloTask(model, train, val, list(augment), sizes, loaded)


class YoloTask(Task):
    """`loaded` reports the pretrained weights that each part of the network got."""

    def __init__(
        self,
        model: YOLOv3,
        train: Any,
        val: Any,
        stages: list[Transform],
        sizes: list[int],
        loaded: LoadReport,
    ) -> None:
        super().__init__(
            model,
            train,
            Loss(),
            val=val,
            transforms=[*stages, Letterbox(sizes[-1])],
            val_transforms=[Letterbox(model.design.size)],
            collate=Collate(len(model.design.classes)),
            batch_transforms=[MultiScale(sizes)] if len(sizes) > 1 else [],
            evaluate=evaluate,
            best=None if val is None else ("AP", "max"),
        )
        self.design, self.loaded = model.design, loaded

    def recipe(self) -> Recipe:
        return Recipe(optimizer=_adamw, schedule=_cosine, updates=Updates(ema=0.9998, clip=100), tuned=True)

    def preview(self, batches: Iterable[Batch]) -> Mapping[str, Any]:
        pictures = (
            with_boxes(image.permute(1, 2, 0).numpy(force=True), found)
            for batch in batches
            for images in [batch.images[:_PREVIEWED]]
            for image, found in zip(images, detect(self.model, images, 0.3, 0.45, 100), strict=True)  # type: ignore[arg-type]
        )
        shown = list(islice(pictures, _PREVIEWED))
        return {"predictions": side_by_side(shown)} if shown else {}

    def targets(self, batch: Batch, row: int) -> Mapping[str, tuple[Any, Sequence[str]]]:
        model: Any = self.model
        grid = Grid(batch.images.shape[-1], batch.images.shape[-2], model.strides, model.anchors.cpu())
        return {"targets": assignments(batch, row, grid, list(self.design.classes))}

    def describe(self) -> Mapping[str, Any]:
        return {"model": "yolov3", **asdict(self.design)}


def evaluate(model: YOLOv3, batches: Iterable[Batch]) -> dict[str, float]:
    """COCO's scores, in the pixels of the original images."""
    _check_same_classes(getattr(batches, "dataset", None), model.design.classes)
    truths, found = [], []
    for batch in batches:
        columns = (
            column.numpy(force=True) for column in (batch.boxes, batch.labels, batch.weights, batch.frames)
        )
        detected = detect(model, batch.images, confidence=0.005, overlap=0.55, most=100)
        for detections, boxes, labels, weights, frame in zip(detected, *columns, strict=True):
            real = labels >= 0
            truths.append(Truth(unframed(boxes[real], frame), labels[real], ignored=weights[real] == 0))
            found.append(replace(detections, boxes=unframed(detections.boxes, frame)))
    return coco_scores(truths, found) if truths else {}


def _adamw(parameters: Iterable[nn.Parameter]) -> torch.optim.Optimizer:
    """Decay is for the convolutions' weights, not for biases and norms."""
    parameters = list(parameters)
    groups = [
        {"params": [parameter for parameter in parameters if parameter.ndim > 1], "weight_decay": 0.05},
        {"params": [parameter for parameter in parameters if parameter.ndim <= 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, lr=1e-3)


def _cosine(step: int, total: int) -> float:
    return Cosine(warmup=min(math.ceil(total / 20), 1000), end=0.02)(step, total)


def _load(model: YOLOv3, pretrained: bool | Weights, downloaded: bool) -> LoadReport:
    if isinstance(pretrained, bool) and not downloaded:
        return report(model, "From scratch", ())
    loaded = report_download(model) if isinstance(pretrained, bool) else load_weights(model, pretrained)
    (say if loaded.is_whole("backbone") else warn)(str(loaded))
    return loaded


def _checked_sizes(size: Any) -> list[int]:
    sizes = list(size) if isinstance(size, Iterable) else [size]
    for side in sizes or [size]:
        if not isinstance(side, Integral) or int(side) < STRIDE or int(side) % STRIDE:
            lower = max(int(side) // STRIDE, 1) * STRIDE if isinstance(side, Integral) else 416
            raise ValueError(
                f"`size` must be a multiple of {STRIDE}, such as {lower} or {lower + STRIDE}, not {side!r}."
            )
    return sorted(set(map(int, sizes)))


def _class_names(dataset: Any, given: Sequence[str] | None) -> list[str]:
    names = _classes_of(dataset) if given is None else given
    if names is None:
        raise ValueError("The training set has no `classes`. Give their names as `classes`.")
    if not len(names):
        raise ValueError("The training set has no classes: none of its images has a box.")
    return [str(name) for name in names]


def _classes_of(dataset: Any) -> Sequence[str] | None:
    if isinstance(dataset, Subset):
        return _classes_of(dataset.dataset)
    if isinstance(dataset, ConcatDataset) and (first := _classes_of(dataset.datasets[0])) is not None:
        for other in dataset.datasets[1:]:
            _check_same_classes(other, first)
        return first
    return getattr(dataset, "classes", None)


def _check_same_classes(dataset: Any, names: Sequence[str]) -> None:
    theirs = _classes_of(dataset)
    if theirs is not None and list(map(str, theirs)) != list(map(str, names)):
        raise ValueError(
            f"One data set has the classes {listed(names, 10)}, and another {listed(theirs, 10)}, so their "
            "labels would mean different things. Load both with the same `classes=[…]`."
        )
