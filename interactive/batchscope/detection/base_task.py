"""The base class of detection tasks, with their evaluation, previews and checks."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.data import Subset

from ..data.label_field import LabelField
from ..data.sampler import sequential_specs
from ..task.schedules import Cosine
from ..task.task import Task, map_style, validation_reader
from ..utils.display import views
from ..utils.transfers import HostCopy
from ..values import drawing
from .batches import TensorSample, unbatch, without_pixels
from .checks.box_statistics import AnchorConfig
from .labels import check_same_classes, classes_of
from .predictions import Detections, ImageRef
from .samples import Boxes, GroundTruth, moved, sides

_PREVIEW_IMAGES = 4


class DetectionTask(Task):
    """A task that is scored by COCO's average precision. Subclasses implement `detect`."""

    def __init__(
        self, model: nn.Module, train: Any, loss: Any, val: Any, classes: Sequence[str], **options: Any
    ) -> None:
        best = None if val is None else ("AP", "max")
        super().__init__(model, train, loss, val=val, evaluate=self.scores, best=best, **options)
        self.classes = list(classes)

    def detect(self, model: Any, batch: Any) -> list[Detections]:
        """Returns each image's predictions, down to low scores, in the pixels of the batch's images."""
        raise NotImplementedError

    def anchor_config(self) -> AnchorConfig | None:
        """Returns the input size and the anchors, if the model has them."""
        return None

    def _choices(self) -> dict[str, Any]:
        return {"augment": self.transforms, "batch_transforms": self.batch_transforms}

    def _label_field(self) -> LabelField:
        return LabelField("labels")

    def _rank_labels(self, replay: Any) -> Any:
        from .label_issues import rank_boxes

        skipped = replay.skipped("train")
        indices = [index for index in range(len(self.train)) if index not in skipped]
        return rank_boxes(self.train, indices, _predict(replay, self.train, skipped), self.classes)

    def scores(self, model: Any, batches: Iterable[Any]) -> dict[str, float]:
        """Computes COCO's AP, AP50 and AP75, in the pixels of the original images."""
        from .metrics.coco import CocoScores

        check_same_classes(getattr(batches, "dataset", None), self.classes)
        pairs = [pair for batch in batches for pair in self.truths_and_predictions(model, batch)]
        return CocoScores(*zip(*pairs, strict=True)).overall() if pairs else {}  # type: ignore[arg-type]

    def truths_and_predictions(self, model: Any, batch: Any) -> Iterator[tuple[GroundTruth, Detections]]:
        """Yields each image's ground truth and predictions, in the pixels of the original image."""
        for sample, found in self._detected(model, batch, without_pixels(batch)):
            boxes, labels, weights, crowd, frame = (column.numpy(force=True) for column in sample[1:])
            boxes, size = undo_letterbox(boxes, frame), (sample.image.shape[2], sample.image.shape[1])
            truth = GroundTruth(boxes, labels, weights == 0, crowd, sides(boxes).prod(axis=1), size)
            yield truth, replace(found, boxes=undo_letterbox(found.boxes, frame))

    def preview(self, batches: Iterable[Any]) -> Mapping[str, Any]:
        pairs = (pair for batch in batches for pair in self._detected(self.model, batch, batch))
        shown = []
        for sample, found in islice(pairs, _PREVIEW_IMAGES):
            image = ImageRef(sample.pil_image())
            shown.append(replace(found.keep(found.scores >= 0.3), _image=image).picture(drawing.SIDE))
        return {"predictions": drawing.side_by_side(shown)} if shown else {}

    def checks(self) -> Iterable[Any]:
        from .checks.dataset_check import check_datasets

        splits = {"train": self.train}
        if self.val is not None and self.val is not self.train:
            splits["val"] = self.val
        return check_datasets(splits, self.classes, self.anchor_config())

    def _detected(self, model: Any, batch: Any, kept: Any) -> Iterator[tuple[TensorSample, Detections]]:
        """Pairs the samples of `kept`, on the CPU, with the predictions. One wait for a GPU brings both."""
        samples = HostCopy(kept)
        found = self.detect(model, batch)
        return zip(unbatch(samples.wait()), found, strict=True)


def class_names(train: Any, val: Any, given: Sequence[str] | None) -> list[str]:
    """Returns the given class names, or else the training set's, and checks that `val` has the same."""
    map_style(train, "train")
    names = classes_of(train) if given is None else given
    if names is None:
        raise ValueError("The training set has no `classes`. Give their names as `classes`.")
    if not len(names):
        raise ValueError("The training set has no classes: none of its images has a box.")
    check_same_classes(val, names := list(map(str, names)))
    return names


def predict_with_run(run: Any, data: Any) -> tuple[Any, list[Detections], list[str]]:
    """Predicts on a dataset with a run's best weights.

    Returns the dataset without its skipped samples, the predictions for it, and the class names.
    """
    replay, weights = run._replay(), run.weights("best")
    task, replay.weights = replay.task, lambda: weights
    if not isinstance(task, DetectionTask):
        raise TypeError("Only a run of bs.detection.yolov3 or bs.detection.task can be judged.")
    if data is None and task.val is None:
        raise ValueError("The task has no `val`, so give the dataset to judge it on.")
    data, skipped = (
        (task.val, replay.skipped("val")) if data is None else (map_style(data, "data"), frozenset())
    )
    check_same_classes(data, task.classes)
    kept = [index for index in range(len(data)) if index not in skipped]
    return (
        Subset(data, kept) if len(kept) < len(data) else data,
        _predict(replay, data, skipped),
        list(task.classes),
    )


def _predict(replay: Any, data: Any, skipped: frozenset[int]) -> list[Detections]:
    task = replay.task
    reader, found = validation_reader(task, replay.sampler.seed, data), list[Detections]()
    with (
        replay.reading(),
        replay.computing(),
        torch.no_grad(),
        views().progress("Evaluating", len(data)) as advance,
    ):
        task.model.eval()
        for spec in sequential_specs(len(data), replay.samples_per_pass, skipped):
            batch = replay.on_device(reader.read(spec)[0].data)
            with replay.hardware.autocast():
                found += [detections for _, detections in task.truths_and_predictions(task.model, batch)]
            advance(len(spec.indices))
    return found


def undo_letterbox(boxes: Boxes, frame: np.ndarray) -> Boxes:
    """Maps boxes from a letterboxed image back to the pixels of the original."""
    left, top, scale_x, scale_y = frame.tolist()
    return moved(boxes, -left / scale_x, -top / scale_y, 1 / scale_x, 1 / scale_y)


def cosine_schedule(step: int, total: int) -> float:
    """The default learning rate schedule: a warm-up, then cosine decay."""
    return Cosine(warmup=min(math.ceil(total / 20), 1000), end=0.02)(step, total)
