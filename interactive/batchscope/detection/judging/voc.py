"""Pascal VOC's average precision at IoU 0.5 (Everingham et al., 2010). No pixel is added to a side."""

from collections.abc import Sequence

import numpy as np

from ..predictions import Detections
from ..samples import Truth
from .matching import FOUND_FROM, overlaps_of


def voc_scores(truths: Sequence[Truth], found: Sequence[Detections]) -> dict[int, dict[str, float]]:
    """For each class that has a box to find: the area under its curve, and 2007's mean at 11 recalls."""
    outcomes = np.concatenate([_outcomes(*pair) for pair in zip(truths, found, strict=True)])
    labels, scores = (
        np.concatenate([getattr(each, name) for each in found]) for name in ("labels", "scores")
    )
    order = np.argsort(-scores, kind="stable")
    outcomes, labels, results = outcomes[order], labels[order], {}
    wanted = np.concatenate([truth.labels[~truth.ignored] for truth in truths])
    for label, count in zip(*np.unique(wanted, return_counts=True), strict=True):
        hits = outcomes[(labels == label) & (outcomes >= 0)].cumsum()
        recall, precision = hits / count, hits / np.arange(1, len(hits) + 1)
        envelope = np.append(np.maximum.accumulate(precision[::-1])[::-1], 0)
        results[int(label)] = {
            "VOC": float((np.diff(recall, prepend=0) * envelope[:-1]).sum()),
            "VOC07": float(envelope[recall.searchsorted(np.arange(11) / 10)].mean()),
        }
    return results


def _outcomes(truth: Truth, found: Detections) -> np.ndarray:
    """1 for a hit, 0 for a false alarm, -1 for neither. Unlike in COCO, only the nearest box can be had."""
    outcomes, is_taken = np.zeros(len(found), int), np.zeros(len(truth.boxes), bool)
    overlaps = overlaps_of(truth, found) * (found.labels[:, None] == truth.labels)
    for place in np.flatnonzero((overlaps >= FOUND_FROM).any(axis=1)):
        box = (
            overlaps[place] * np.where(truth.crowd, FOUND_FROM / 2, 1) * (overlaps[place] >= FOUND_FROM)
        ).argmax()
        outcomes[place] = -1 if truth.ignored[box] else not is_taken[box]
        is_taken[box] = True
    return outcomes
