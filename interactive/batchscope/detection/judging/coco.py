"""COCO's average precision, through pycocotools."""

from collections.abc import Sequence
from types import FunctionType
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from ..predictions import Detections
from ..samples import Boxes, Truth, sides

SIZES = ("small", "medium", "large")


class CocoScores:
    """Each is NaN where there is no box to find."""

    def __init__(self, truths: Sequence[Truth], found: Sequence[Detections], by_size: bool = False) -> None:
        actual = [record for image, truth in enumerate(truths) for record in _actual(image, truth)]
        predicted = [
            {**record, "score": score}
            for image, detections in enumerate(found)
            for record, score in zip(
                _records(image, detections.boxes, detections.labels), detections.scores.tolist(), strict=True
            )
        ]
        self.labels = sorted({record["category_id"] for record in actual})
        judge = COCOeval(
            *(_indexed(records, len(truths), self.labels) for records in (actual, predicted)), "bbox"
        )
        judge.params.areaRng, judge.params.maxDets = judge.params.areaRng[: 4 if by_size else 1], [100]
        self._precision, self._recall = np.full((10, 101, 0, 4), -1.0), np.empty(0)
        if self.labels:
            _quietly(judge.evaluate)
            _quietly(judge.accumulate)
            self._precision = judge.eval["precision"][..., 0]  # (IoU from 0.5 to 0.95, recall, class, size)
            self._recall = judge.eval["recall"][:, :, 0]

    def overall(self, label: int | None = None) -> dict[str, float]:
        precision = self._of(label)[..., 0]
        return {"AP": _mean(precision), "AP50": _mean(precision[0]), "AP75": _mean(precision[5])}

    def by_size(self, label: int | None = None) -> dict[str, float]:
        return {f"AP_{size}": _mean(self._of(label)[..., place]) for place, size in enumerate(SIZES, 1)}

    def recall(self) -> float:
        return _mean(self._recall)

    def curve(self, label: int) -> NDArray[np.float64]:
        """The precision at IoU 0.5, for each recall from 0 to 1 in steps of 0.01."""
        return self._of(label)[0, :, 0, 0]

    def _of(self, label: int | None) -> NDArray[np.float64]:
        return self._precision if label is None else self._precision[:, :, np.equal(self.labels, label)]


def _actual(image: int, truth: Truth) -> list[dict[str, Any]]:
    records = _records(image, truth.boxes, truth.labels)
    for record, ignored, crowd, area in zip(
        records, truth.ignored, truth.crowd, truth.areas.tolist(), strict=True
    ):
        # COCOeval overwrites "ignore", but it does ignore a box whose area is in no range.
        record.update(iscrowd=int(crowd), area=-1 if ignored else area if area >= 0 else record["area"])
    return records


def _records(image: int, boxes: Boxes, labels: NDArray[np.int64]) -> list[dict[str, Any]]:
    rows = np.concatenate([boxes[:, :2], sides(boxes)], axis=1).tolist()
    return [
        {"image_id": image, "category_id": label, "bbox": row, "area": row[2] * row[3], "iscrowd": 0}
        for row, label in zip(rows, labels.tolist(), strict=True)
    ]


def _indexed(records: list[dict[str, Any]], images: int, labels: list[int]) -> COCO:
    coco = COCO()
    coco.dataset = {
        "images": [{"id": image} for image in range(images)],
        "categories": [{"id": label} for label in labels],
        # From 1: to COCOeval, a match with id 0 is no match.
        "annotations": [{**record, "id": number} for number, record in enumerate(records, 1)],
    }
    _quietly(coco.createIndex)
    return coco


def _quietly(method: Any) -> None:
    """Calls a method without its prints. Redirecting stdout would silence every other thread too."""
    scope = {**method.__globals__, "print": lambda *_, **__: None}
    FunctionType(method.__code__, scope, argdefs=method.__defaults__)(method.__self__)


def _mean(precision: NDArray[np.float64]) -> float:
    """A class with nothing to find has -1."""
    return float(precision[precision > -1].mean()) if (precision > -1).any() else float("nan")
