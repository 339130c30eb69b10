"""COCO's average precision, through pycocotools."""

from collections.abc import Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from .samples import Boxes, Detections, sides


@dataclass(frozen=True)
class Truth:
    boxes: Boxes
    labels: NDArray[np.int64]
    ignored: NDArray[np.bool_]


def coco_scores(truths: Sequence[Truth], found: Sequence[Detections]) -> dict[str, float]:
    """NaN where there is no box to find."""
    actual, predicted = [], []
    for image, (truth, detections) in enumerate(zip(truths, found, strict=True)):
        for record, ignored in zip(_records(image, truth.boxes, truth.labels), truth.ignored, strict=True):
            # COCOeval overwrites "ignore", but it does ignore a box whose area is in no range.
            actual.append({**record, "area": -1} if ignored else record)
        records = _records(image, detections.boxes, detections.labels)
        predicted += [
            {**record, "score": float(s)} for record, s in zip(records, detections.scores, strict=True)
        ]
    labels = sorted({record["category_id"] for record in actual})
    judge = COCOeval(_indexed(actual, len(truths), labels), _indexed(predicted, len(truths), labels), "bbox")
    judge.params.areaRng, judge.params.areaRngLbl = judge.params.areaRng[:1], ["all"]
    judge.params.maxDets = [100]
    if not labels:
        return dict.fromkeys(("AP", "AP50", "AP75"), float("nan"))
    _quietly(judge.evaluate)
    _quietly(judge.accumulate)
    precision = judge.eval["precision"]  # (IoU from 0.5 to 0.95, recall, class, 1, 1)
    return {"AP": _mean(precision), "AP50": _mean(precision[0]), "AP75": _mean(precision[5])}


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
