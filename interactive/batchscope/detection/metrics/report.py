"""The report that `judge` returns: a detector's scores, curves, confusion matrix and mistakes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import groupby, zip_longest
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from ...utils.display import views
from ...utils.messages import counted, table
from ...utils.sample_ref import SampleRef
from ...values import drawing
from ...values.confusion import Confusion
from ...values.depiction import Depiction
from ..galleries import EVERY_CLASS, GalleryContent
from ..predictions import Detections
from ..samples import Boxes, GroundTruth
from .coco import CocoScores
from .matching import UNMATCHED, Match, match
from .voc import voc_scores

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BACKGROUND = "(background)"
MISTAKE_KINDS = ("misses", "false_alarms", "poor_fits")

_MAX_NAMED = 12  # curves
_CHOICES = {"all mistakes": MISTAKE_KINDS, **{kind.replace("_", " "): (kind,) for kind in MISTAKE_KINDS}}
_SINGULAR = {"misses": "miss", "false_alarms": "false alarm", "poor_fits": "poor fit", "good_fits": "correct"}
_COLOURS = {
    "misses": ("yellow", (255, 214, 10)),
    "false_alarms": ("red", drawing.RED),
    "poor_fits": ("blue", (90, 200, 255)),
    "good_fits": ("green", (60, 200, 110)),
}


@dataclass(frozen=True, eq=False)
class Mistakes:
    """One image's mistakes, as boxes in its pixels.

    A box of the wrong class is both a miss (a false negative) and a false alarm (a false positive).
    """

    sample: SampleRef
    misses: Boxes
    false_alarms: Boxes
    poor_fits: Boxes


class DetectionReport:
    """How well a detector does on one dataset.

    Attributes:
        scores: COCO's `AP`, `AP50`, `AP75`, `AP_small`, `AP_medium`, `AP_large` and `AR`; `VOC` and `VOC07`.
        classes: The same scores except `AR`, by the name of each class that has a ground-truth box.
    """

    def __init__(
        self,
        truths: Sequence[GroundTruth],
        predictions: Sequence[Detections],
        names: Sequence[str],
        sources: Sequence[str],
        data: Any = None,
    ) -> None:
        self._truths, self._names, self._sources, self._data = truths, list(names), sources, data
        self._predictions = [each.keep(np.argsort(-each.scores, kind="stable")) for each in predictions]
        self._coco = coco = CocoScores(truths, self._predictions, by_size=True)
        voc = voc_scores(truths, self._predictions)
        self.classes = {names[label]: coco.overall(label) | coco.by_size(label) | voc[label] for label in voc}
        self.scores = coco.overall() | coco.by_size() | {"AR": coco.recall()}
        for name in ("VOC", "VOC07"):
            self.scores[name] = float(np.mean([each[name] for each in voc.values()] or [math.nan]))
        self._matches = lru_cache(maxsize=1)(self._match_all)

    def curve(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Returns a class's precision–recall curve at IoU 0.5, as recalls and precisions."""
        if name not in self.classes:
            raise KeyError(f"{name!r} is not among the classes with true boxes: {list(self.classes)}.")
        return np.linspace(0, 1, 101), self._coco.curve(self._names.index(name))

    def confusion(self, confidence: float = 0.25) -> np.ndarray:
        """Returns the confusion matrix at IoU 0.5, by actual and then predicted label.

        The last row and the last column are the background.
        """
        counts = np.zeros((len(self._names) + 1,) * 2, int)
        for matched in self._matches(confidence):
            np.add.at(counts, _label_pairs(matched), 1)
        return counts

    def mistakes(self, confidence: float = 0.25) -> list[Mistakes]:
        """Returns the mistakes of each image that has any, the worst image first.

        A poor fit has an IoU from 0.5 to 0.75.
        """
        mistakes = []
        for index in self._worst_first(confidence, MISTAKE_KINDS):
            each = self._matches(confidence)[index]
            boxes = (each.side_of(kind).boxes[getattr(each, kind)] for kind in MISTAKE_KINDS)
            mistakes.append(Mistakes(self._sample(index), *boxes))
        return mistakes

    def plot(self) -> "Figure":
        """Returns the precision–recall curves as a matplotlib figure."""
        figure = views().Plot(figsize=(4.4, 3.4), layout="constrained")
        axes = figure.add_subplot(xlabel="recall", ylabel="precision at IoU 0.5", xlim=(0, 1), ylim=(0, 1.02))
        names = sorted(self.classes, key=lambda name: self.classes[name]["AP50"])
        for name in names[_MAX_NAMED:]:
            axes.plot(*self.curve(name), color="#8884", linewidth=0.6)
        lines = [axes.plot(*self.curve(name), linewidth=1.3)[0] for name in names[:_MAX_NAMED]]
        legend = axes.legend(lines, [""] * len(lines), loc="lower left")
        for text, name in zip(legend.get_texts(), names, strict=False):
            drawing.write(text, f"{name} {self.classes[name]['AP50']:.2f}")
        return figure

    def __repr__(self) -> str:
        return "\n".join(table(self._rows()))

    def _ipython_display_(self) -> None:
        views().show_inspector(_MistakeGallery(self))

    def _rows(self) -> list[list[str]]:
        """Returns the table of scores as text, with a header row."""
        columns = [name for name in self.scores if name != "AR"]
        rows = [("all", self.scores), *self.classes.items()]
        return [["class", *columns]] + [
            [name, *(f"{scores[column]:.3f}".replace("nan", "–") for column in columns)]
            for name, scores in rows
        ]

    def _confusion_table(self, confidence: float) -> dict[str, Any]:
        names = [*self._names, BACKGROUND]
        confusion = Confusion(names)
        for index, matched in enumerate(self._matches(confidence)):
            scores = matched.predicted.scores[matched.boxes >= UNMATCHED]
            for actual, predicted, score in zip_longest(*_label_pairs(matched), scores):
                text = "no prediction overlaps it" if score is None else f"confidence {score:.0%}"
                confusion.add(names[actual], names[predicted], self._sample(index), text)
        confusion.scores.pop(BACKGROUND, None)
        return confusion.as_json()

    def _worst_first(self, confidence: float, kinds: Sequence[str], label: int | None = None) -> list[int]:
        """Returns the indices of the images with such mistakes, by falling cost.

        A miss costs 1, a false alarm its score, and a poor fit 1 minus its IoU.
        """
        costs = np.zeros(len(self._truths))
        for index, each in enumerate(self._matches(confidence)):
            cost_of: dict[str, np.ndarray] = {
                "misses": np.ones(len(each.truth.labels)),
                "false_alarms": each.predicted.scores + 1e-6,
                "poor_fits": 1 - each.overlaps,
            }
            for kind in kinds:
                costs[index] += cost_of[kind][each.of_kind(kind, label)].sum()
        return np.argsort(-costs, kind="stable")[: np.count_nonzero(costs)].tolist()

    def _match_all(self, confidence: float) -> list[Match]:
        pairs = zip(self._truths, self._predictions, strict=True)
        return [match(truth, predicted.keep(predicted.scores >= confidence)) for truth, predicted in pairs]

    def _sample(self, index: int) -> SampleRef:
        return SampleRef(index, self._sources[index], "val")


def _label_pairs(matched: Match) -> tuple[np.ndarray, np.ndarray]:
    """Returns an image's actual and predicted labels, with -1 for the background."""
    truth, counts = matched.truth, matched.boxes >= UNMATCHED
    unmatched = np.setdiff1d(np.flatnonzero(~truth.ignored), matched.boxes)
    actual = np.concatenate([np.append(truth.labels, -1)[matched.boxes[counts]], truth.labels[unmatched]])
    return actual, np.concatenate([matched.predicted.labels[counts], np.full(len(unmatched), -1)])


class _MistakeGallery(GalleryContent):
    """The gallery of a detector's mistakes, below its scores, curves and confusion matrix."""

    title = "Worst first. Misses are yellow, false alarms red and poor fits blue; other true boxes are grey."
    confidence = 0.25

    def __init__(self, report: DetectionReport) -> None:
        self._report, self.data = report, report._data
        self.filters = {"Show": list(_CHOICES), "Class": [EVERY_CLASS, *report._names]}

    def __str__(self) -> str:
        return repr(self._report)

    def summary(self, confidence: float) -> dict[str, Any]:
        confusion = self._report._confusion_table(confidence)
        return {"rows": self._report._rows(), "picture": self._curves, "confusion": confusion}

    def chosen(self, choices: dict[str, str], confidence: float) -> Sequence[int]:
        return self._report._worst_first(confidence, _CHOICES[choices["Show"]], self._label(choices))

    def count(self, chosen: Sequence[int], choices: dict[str, str], confidence: float) -> str:
        matches, label = self._report._matches(confidence), self._label(choices)
        counts = {
            kind: sum(len(matches[index].of_kind(kind, label)) for index in chosen)
            for kind in _CHOICES[choices["Show"]]
        }
        named = [
            counted(count, _SINGULAR[kind], kind.replace("_", " ")) for kind, count in counts.items() if count
        ]
        return ", ".join(named) or "no mistakes"

    def source(self, index: int) -> str:
        return self._report._sources[index]

    def picture(self, index: int, choices: dict[str, str], confidence: float, side: int) -> Depiction:
        matched, is_enlarged = self._report._matches(confidence)[index], side > drawing.SIDE
        choices = {name: each[0] for name, each in self.filters.items()} if is_enlarged else choices
        kinds = [*_CHOICES[choices["Show"]], *(["good_fits"] if is_enlarged else [])]
        layers = [
            (matched.side_of(kind).boxes[box], self._caption(matched, kind, box), kind)
            for kind in kinds
            for box in matched.of_kind(kind, self._label(choices))
        ]
        text = [self.count([index], choices, confidence)]
        for kind, group in groupby(layers if is_enlarged else (), key=lambda layer: layer[2]):
            text.append(f"{_SINGULAR[kind]} ({_COLOURS[kind][0]}): {'; '.join(layer[1] for layer in group)}")
        if self.data is None:
            return Depiction(text=tuple(text))
        boxes = np.array([*(box for box, _, _ in layers), *matched.truth.boxes]).reshape(-1, 4)
        captions = [caption for _, caption, _ in layers] + [""] * len(matched.truth.boxes)
        colours = [_COLOURS[kind][1] for _, _, kind in layers] + [drawing.GREY] * len(matched.truth.boxes)
        image = Image.fromarray(self.data[index].image)
        return Depiction((drawing.with_boxes(image, boxes, captions, colours, side),), tuple(text))

    def _label(self, choices: dict[str, str]) -> int | None:
        return None if choices["Class"] == EVERY_CLASS else self._report._names.index(choices["Class"])

    def _caption(self, matched: Match, kind: str, box: int) -> str:
        name = self._report._names[matched.side_of(kind).labels[box]]
        if kind == "misses":
            return name
        overlap = f", IoU {matched.overlaps[box]:.2f}" if kind == "poor_fits" else ""
        return f"{name} {matched.predicted.scores[box]:.0%}{overlap}"

    @cached_property
    def _curves(self) -> Image.Image:
        return drawing.rendered(self._report.plot())
