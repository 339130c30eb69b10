"""Which prediction stands for which box, in one image."""

from dataclasses import dataclass

import numpy as np
from pycocotools import mask

from ..predictions import Detections
from ..samples import Truth, sides

FOUND_FROM, GOOD_FROM = 0.5, 0.75  # IoU
NOTHING, EXCUSED = -1, -2


@dataclass(frozen=True, eq=False)
class Match:
    """For each prediction: the box that it has, or `NOTHING`, or `EXCUSED` on one that is to be ignored."""

    truth: Truth
    found: Detections
    boxes: np.ndarray
    overlaps: np.ndarray

    @property
    def is_right(self) -> np.ndarray:
        return np.append(self.truth.labels, [-1, -1])[self.boxes] == self.found.labels

    @property
    def misses(self) -> np.ndarray:
        """Places among the true boxes. One that is given the wrong class is missed."""
        return np.setdiff1d(np.flatnonzero(~self.truth.ignored), self.boxes[self.is_right])

    @property
    def false_alarms(self) -> np.ndarray:
        return np.flatnonzero(~self.is_right & (self.boxes != EXCUSED))

    @property
    def poor_fits(self) -> np.ndarray:
        return np.flatnonzero(self.is_right & (self.overlaps < GOOD_FROM))


def overlaps_of(truth: Truth, found: Detections) -> np.ndarray:
    """(predictions, boxes): IoU or, for a crowd, the share of the prediction that lies in it."""
    first, second = (
        np.hstack([boxes[:, :2], sides(boxes)]).astype(float) for boxes in (found.boxes, truth.boxes)
    )
    return np.reshape(
        mask.iou(first, second, truth.crowd.astype(np.uint8).tolist()), (len(first), len(second))
    )


def match(truth: Truth, found: Detections) -> Match:
    """Surest first. Each takes the best box of its class that is left and, failing that, one of another."""
    overlaps, is_alike = overlaps_of(truth, found), found.labels[:, None] == truth.labels
    boxes, best = np.full(len(found), NOTHING), np.zeros(len(found))
    is_free, is_near = ~truth.ignored, overlaps >= FOUND_FROM
    for eligible in (is_near & is_alike, is_near):
        for place in np.flatnonzero((boxes == NOTHING) & eligible.any(axis=1)):
            if (offered := overlaps[place] * (eligible[place] & is_free)).any():
                boxes[place], best[place] = offered.argmax(), offered.max()
                is_free[boxes[place]] = False
        boxes[(boxes == NOTHING) & (is_near & is_alike & truth.ignored).any(axis=1)] = EXCUSED
    return Match(truth, found, boxes, best)
