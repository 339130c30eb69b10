"""Trains a detector that follows torchvision's convention, such as Faster R-CNN, RetinaNet or SSD."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ..task.options import Recipe, Updates
from ..task.task import Transform
from ..utils.transfers import to_host
from .base_task import DetectionTask, class_names, cosine_schedule
from .batches import Collate, TensorSample, unbatch
from .predictions import Detections, make_detections
from .samples import Sample
from .transforms import Flip


def task(
    model: nn.Module,
    train: Any,
    val: Any = None,
    *,
    classes: Sequence[str] | None = None,
    augment: Sequence[Transform] | None = None,
) -> "TorchvisionTask":
    """Makes a task for a model that takes lists of images and targets, such as Faster R-CNN or SSD.

    The model has one class more than the data, since its label 0 is the background.

    Args:
        classes: The class names, for a dataset that has no `classes`.
        augment: The training transforms. Default: a flip.
    """
    names = class_names(train, val, classes)
    transforms = [Flip()] if augment is None else list(augment)
    collate_fn = partial(collate, classes=len(names))
    return TorchvisionTask(model, train, loss, val, names, transforms=transforms, collate=collate_fn)


def collate(samples: Sequence[Sample], classes: int) -> list[TensorSample]:
    """Converts samples to tensors without stacking them: the model resizes and pads the images itself."""
    return [unbatch(Collate(classes)([sample]))[0] for sample in samples]


def loss(model: nn.Module, batch: list[TensorSample]) -> dict[str, Tensor]:
    """Returns the model's losses. It can't ignore a box, so difficult boxes and crowds are left out."""
    targets = []
    for row in batch:
        boxes, labels = row.boxes, row.labels
        if not (is_used := row.weights > 0).all():
            used = is_used.nonzero()[:, 0].to(boxes.device, non_blocking=boxes.is_cuda)
            boxes, labels = boxes[used], labels[used]
        targets.append({"boxes": boxes, "labels": labels + 1})
    return model([row.image / 255 for row in batch], targets)


class TorchvisionTask(DetectionTask):
    """The task that `task` returns."""

    def recipe(self) -> Recipe:
        optimizer = partial(torch.optim.AdamW, lr=1e-4)
        return Recipe(optimizer=optimizer, schedule=cosine_schedule, updates=Updates(clip=10))

    def to_device(self, batch: Any, move: Callable[[Any], Any]) -> Any:
        """Leaves the boxes' weights on the CPU, where `loss` can choose boxes by them without a wait."""
        if not isinstance(batch, list) or not all(isinstance(row, TensorSample) for row in batch):
            return move(batch)
        return [moved._replace(weights=row.weights) for row, moved in zip(batch, move(batch), strict=True)]

    def describe(self) -> Mapping[str, Any]:
        return {"classes": self.classes}

    def detect(self, model: Any, batch: list[TensorSample]) -> list[Detections]:
        detections = []
        for output in to_host(model([row.image / 255 for row in batch])):
            boxes, scores = (output[name].float().numpy(force=True) for name in ("boxes", "scores"))
            labels = output["labels"].numpy(force=True) - 1
            kept = (labels >= 0) & (labels < len(self.classes))
            detections.append(make_detections(boxes[kept], labels[kept], scores[kept], self.classes))
        return detections
