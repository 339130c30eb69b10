"""Finds boxes that are missing, spurious, misplaced or of the wrong class, from a detector's predictions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from ..labels.suspects import NONE, Suspects
from ..values import drawing
from ..values.depiction import Depiction
from .labels import truth_at
from .metrics.matching import MATCH_IOU, overlaps_of
from .predictions import Detections
from .samples import GroundTruth

_NEAR = 0.1  # the IoU from which a prediction may be of a misplaced box's object
_COVERED = 0.3  # that from which a box may stand for a prediction
_LIKELY = 0.75  # the score from which a suspect counts towards the estimate
_GREEN, _SIDE = (60, 200, 90), 480


class _Suspect(NamedTuple):
    """One thing that may be wrong in an image."""

    score: float
    kind: str
    box: int = NONE  # of the ground truth
    prediction: int = NONE


@dataclass(frozen=True)
class _Image:
    """One image's boxes and predictions."""

    truth: GroundTruth
    found: Detections
    overlaps: np.ndarray  # (predictions, boxes)

    @property
    def matches(self) -> np.ndarray:
        """Which predictions lie on which boxes of their own class."""
        return (self.overlaps >= MATCH_IOU) & (self.found.labels[:, None] == self.truth.labels)

    @property
    def support(self) -> np.ndarray:
        """The score with which each box is detected."""
        return (self.matches * self.found.scores[:, None]).max(axis=0, initial=0)


class _Calibration:
    """Tells what a score means for one class, by the scores of all its boxes and predictions."""

    def __init__(self, images: Sequence[_Image], label: int) -> None:
        supports = [each.support[(each.truth.labels == label) & ~each.truth.ignored] for each in images]
        self._supports = np.sort(np.concatenate(supports))
        self._usual = float(np.median(self._supports)) if len(self._supports) else 1.0
        own = [(each, each.found.labels == label) for each in images]
        self._scores = np.concatenate([each.found.scores[is_own] for each, is_own in own])
        self._are_boxed = np.concatenate([each.matches[is_own].any(axis=1) for each, is_own in own])
        self.recall = float(np.mean(self._supports > self._usual / 4)) if len(self._supports) else 0.0

    def strength(self, score: float) -> float:
        """Returns a score as a share of that with which the class's boxes are usually detected, up to 1."""
        return min(score / max(self._usual, 0.1), 1.0)

    def precision(self, score: float) -> float:
        """Returns the share of the predictions with that score or more that have a box, apart from one."""
        are_boxed = self._are_boxed[self._scores >= 0.8 * score]
        return (are_boxed.sum() + 0.5) / max(len(are_boxed), 1) if are_boxed.any() else 0.5


def rank_boxes(
    data: Any, indices: Sequence[int], found: Sequence[Detections], classes: Sequence[str]
) -> Suspects:
    """Ranks images by their worst suspect, given the predictions for those `indices` of the dataset."""
    truths = [truth_at(data, index) for index in indices]
    images = [_Image(*pair, overlaps_of(*pair)) for pair in zip(truths, found, strict=True)]
    by_class = [_Calibration(images, label) for label in range(len(classes))]
    suspects = Suspects.blank(len(data), "They are ranked by where the model's boxes differ from theirs.")
    worst = {}
    for index, image in zip(indices, images, strict=True):
        suspect = max([*_of_boxes(image, by_class), *_missing(image, by_class), _Suspect(0, "")])
        worst[index], suspects.scores[index], suspects.kinds[index] = (
            (image, suspect),
            suspect.score,
            suspect.kind,
        )
        if suspect.box != NONE:
            suspects.given[index], suspects.positions[index] = image.truth.labels[suspect.box], suspect.box
        if suspect.kind in ("wrong class", "missing box"):
            suspects.suggested[index] = image.found.labels[suspect.prediction]
    suspects.estimate = int((suspects.scores > _LIKELY).sum())
    suspects.depict = partial(_depict, data, worst, classes)
    return suspects


def _of_boxes(image: _Image, by_class: list[_Calibration]) -> Iterator[_Suspect]:
    """Yields what may be wrong with each box that the model doesn't detect well."""
    found, support, matches = image.found, image.support, image.matches
    strengths = np.array(
        [by_class[label].strength(score) for label, score in zip(found.labels, found.scores, strict=True)]
    )
    free = strengths * ~matches.any(axis=1)  # those that no box accounts for
    for box in np.flatnonzero(~image.truth.ignored).tolist():
        own, overlaps = by_class[image.truth.labels[box]], image.overlaps[:, box]
        doubt, is_alike = (
            (1 - own.strength(support[box])) * own.recall,
            found.labels == image.truth.labels[box],
        )
        rivals = {
            "wrong class": free * ~is_alike * (overlaps >= MATCH_IOU),
            "misplaced box": free * is_alike * (overlaps >= _NEAR),
        }
        kind, offered = max(rivals.items(), key=lambda pair: pair[1].max(initial=0))
        if (best := offered.max(initial=0)) > 0.5:
            yield _Suspect(doubt * (0.7 + 0.3 * best), kind, box, int(offered.argmax()))
        else:
            yield _Suspect(
                0.8 * doubt * (1 - (strengths * (overlaps >= _COVERED)).max(initial=0) / 2),
                "spurious box",
                box,
            )


def _missing(image: _Image, by_class: list[_Calibration]) -> Iterator[_Suspect]:
    for place in np.flatnonzero(image.overlaps.max(axis=1, initial=0) < _COVERED).tolist():
        own, score = by_class[image.found.labels[place]], float(image.found.scores[place])
        if own.strength(score) > 0.2:
            yield _Suspect(
                0.9 * own.strength(score) * min(own.precision(score), 1), "missing box", NONE, place
            )


def _depict(
    data: Any, worst: dict[int, tuple[_Image, _Suspect]], classes: Sequence[str], index: int
) -> Depiction:
    """Draws the suspect box in red and the model's in green, over the other boxes in grey."""
    sample, boxes = data[index], list[Any]()
    image, suspect = worst.get(index, (None, _Suspect(0, "")))
    if suspect.box != NONE:
        boxes.append((sample.boxes[suspect.box], classes[sample.labels[suspect.box]], drawing.RED))
    if image is not None and suspect.prediction != NONE:
        found, place = image.found, suspect.prediction
        boxes.append((found.boxes[place], f"model: {found.names[place]} {found.scores[place]:.0%}", _GREEN))
    boxes += [(corners, "", drawing.GREY) for corners in sample.boxes]
    corners, captions, colours = ([each[column] for each in boxes] for column in range(3))
    return Depiction(
        (
            drawing.with_boxes(
                Image.fromarray(sample.image), np.array(corners).reshape(-1, 4), captions, colours, _SIDE
            ),
        )
    )
