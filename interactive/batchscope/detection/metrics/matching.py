"""Matches one image's predictions to its ground-truth boxes."""

from dataclasses import dataclass

import numpy as np
from pycocotools import mask

from ..predictions import Detections
from ..samples import GroundTruth, as_xywh

MATCH_IOU, GOOD_IOU = 0.5, 0.75
UNMATCHED, IGNORED = -1, -2


@dataclass(frozen=True, eq=False)
class Match:
    """The result of matching one image's predictions to its ground truth.

    For each prediction, `boxes` has the index of its ground-truth box, or `UNMATCHED`, or `IGNORED` if it
    lies on an ignored box. `overlaps` has its IoU.
    """

    truth: GroundTruth
    predicted: Detections
    boxes: np.ndarray
    overlaps: np.ndarray

    @property
    def is_correct(self) -> np.ndarray:
        return np.append(self.truth.labels, [-1, -1])[self.boxes] == self.predicted.labels

    @property
    def misses(self) -> np.ndarray:
        """The indices of the ground-truth boxes that were missed, or were given the wrong class."""
        return np.setdiff1d(np.flatnonzero(~self.truth.ignored), self.boxes[self.is_correct])

    @property
    def false_alarms(self) -> np.ndarray:
        """The indices of the false positives."""
        return np.flatnonzero(~self.is_correct & (self.boxes != IGNORED))

    @property
    def poor_fits(self) -> np.ndarray:
        """The indices of the true positives with a low IoU."""
        return np.flatnonzero(self.is_correct & (self.overlaps < GOOD_IOU))

    @property
    def good_fits(self) -> np.ndarray:
        """The indices of the other true positives."""
        return np.flatnonzero(self.is_correct & (self.overlaps >= GOOD_IOU))

    def of_kind(self, kind: str, label: int | None) -> np.ndarray:
        """Returns the indices that one of the properties above gives, perhaps for one class only."""
        boxes = getattr(self, kind)
        return boxes if label is None else boxes[self.side_of(kind).labels[boxes] == label]

    def side_of(self, kind: str) -> GroundTruth | Detections:
        """Returns the boxes and labels that the indices of one kind of mistake refer to."""
        return self.truth if kind == "misses" else self.predicted


def overlaps_of(truth: GroundTruth, predicted: Detections) -> np.ndarray:
    """Returns the (predictions, boxes) IoUs. For a crowd it is the share of the prediction inside."""
    first, second = as_xywh(predicted.boxes).astype(float), as_xywh(truth.boxes).astype(float)
    overlaps = mask.iou(first, second, truth.crowd.astype(np.uint8).tolist())
    return np.reshape(overlaps, (len(first), len(second)))


def match(truth: GroundTruth, predicted: Detections) -> Match:
    """Matches greedily, given predictions with the highest score first.

    Each takes the best free box of its own class and, failing that, one of another class.
    """
    overlaps, is_same_class = overlaps_of(truth, predicted), predicted.labels[:, None] == truth.labels
    boxes, best = np.full(len(predicted), UNMATCHED), np.zeros(len(predicted))
    is_free, is_near = ~truth.ignored, overlaps >= MATCH_IOU
    for eligible in (is_near & is_same_class, is_near):
        for index in np.flatnonzero((boxes == UNMATCHED) & eligible.any(axis=1)):
            if (offered := overlaps[index] * (eligible[index] & is_free)).any():
                boxes[index], best[index] = offered.argmax(), offered.max()
                is_free[boxes[index]] = False
        boxes[(boxes == UNMATCHED) & (is_near & is_same_class & truth.ignored).any(axis=1)] = IGNORED
    return Match(truth, predicted, boxes, best)
