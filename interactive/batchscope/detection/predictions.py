"""A detector's predictions, which can be drawn, shown as a gallery and saved as COCO, YOLO or CSV."""

import io
import json
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..data.sources import innermost
from ..store.csv_export import write_rows
from ..store.files import output_path
from ..utils.display import views
from ..utils.messages import counted, listed
from ..values import drawing
from ..values.depiction import Depiction
from .dataset import Dataset
from .galleries import EVERY_CLASS, GalleryContent
from .images import read_image
from .samples import Boxes, as_xywh


@dataclass(frozen=True, eq=False)
class Detections:
    """The boxes predicted for one image, in its own pixels, the highest score first."""

    boxes: Boxes
    labels: NDArray[np.int64]
    scores: NDArray[np.float32]
    names: tuple[str, ...]
    source: str | None = None  # its file
    _image: "ImageRef | None" = field(default=None, repr=False)
    size: tuple[int, int] | None = None  # the image's width and height
    frame: int | None = None  # its number in a video, from 0

    def __len__(self) -> int:
        return len(self.boxes)

    def keep(self, which: Any) -> "Detections":
        """Returns a copy with only those boxes, given as a mask or as indices."""
        kept = np.arange(len(self))[which]
        names = tuple(self.names[index] for index in kept.tolist())
        return replace(
            self, boxes=self.boxes[kept], labels=self.labels[kept], scores=self.scores[kept], names=names
        )

    def picture(self, side: int = 640) -> Image.Image:
        """Draws the boxes on the image, scaled to a longer side of `side` pixels."""
        if self._image is None:
            raise ValueError("The image has not been kept.")
        image, boxes = self._image.open(), self.boxes * self._image.scale
        captions = [f"{name}: {score:.0%}" for name, score in zip(self.names, self.scores, strict=True)]
        colours = [drawing.colour_of(label) for label in self.labels.tolist()]
        return drawing.with_boxes(image, boxes, captions, colours, side)

    def _repr_png_(self) -> bytes | None:
        if self._image is None:
            return None
        self.picture().save(png := io.BytesIO(), "png")
        return png.getvalue()


def make_detections(
    boxes: Boxes, labels: np.ndarray, scores: np.ndarray, classes: Sequence[str]
) -> Detections:
    return Detections(boxes, labels, scores, tuple(classes[label] for label in labels.tolist()))


@dataclass(frozen=True)
class ImageRef:
    """A way to get a prediction's image again: a dataset and an index, a path, a function, or a copy."""

    origin: Any
    scale: float = 1.0

    def open(self) -> Image.Image:
        if callable(self.origin):
            return self.origin()
        if isinstance(self.origin, tuple):
            dataset, index = self.origin
            return Image.fromarray(dataset[index].image)
        return Image.fromarray(read_image(self.origin)) if isinstance(self.origin, str) else self.origin


class Predictions(list[Detections]):
    """A list with the `Detections` of each image."""

    def __init__(self, detections: Iterable[Detections], classes: Sequence[str], data: Any = None) -> None:
        super().__init__(detections)
        self._classes, self._data = list(classes), data

    def save_coco(self, file: str | os.PathLike[str]) -> None:
        """Writes COCO's results format.

        For a dataset from a COCO file, the ids are that file's. Otherwise an image's id is its file's stem,
        as a number if it is one, or else its index; and a category's id is its label.
        """
        categories = category_ids(self._data, self._classes)
        if unknown := sorted({name for detections in self for name in detections.names} - categories.keys()):
            raise ValueError(f"The dataset has no category for the model's {listed(unknown)}.")
        ids = image_ids(self._data, [detections.source for detections in self])
        results = [
            {
                "image_id": image,
                "category_id": categories[name],
                "bbox": [round(value, 3) for value in box],
                "score": round(score, 6),
            }
            for image, detections in zip(ids, self, strict=True)
            for name, box, score in zip(
                detections.names, as_xywh(detections.boxes).tolist(), detections.scores.tolist(), strict=True
            )
        ]
        Path(file).expanduser().write_text(json.dumps(results))

    def save_csv(self, file: str | os.PathLike[str]) -> None:
        """Writes a row for each box, in TensorFlow's columns, and one for each image with none."""
        rows = (
            [each.source or index, each.frame, *(each.size or (None, None)), *box]
            for index, each in enumerate(self)
            for box in _cells_of_boxes(each) or [[None] * 6]
        )
        header = ["filename", "frame", "width", "height", "class", "xmin", "ymin", "xmax", "ymax", "score"]
        write_rows(output_path(file), header, rows)

    def save_yolo(
        self, folder: str | os.PathLike[str], *, scores: bool = False, overwrite: bool = False
    ) -> None:
        """Writes a label file for each image, named after it, and `classes.txt`.

        Args:
            scores: Whether each line ends with the box's score.
            overwrite: Whether files that are there, which may be your own labels, may be replaced.
        """
        files = {"classes.txt": "".join(f"{name}\n" for name in self._classes)}
        for name, each in zip(_label_files(self), self, strict=True):
            if name in files:
                raise ValueError(f"Two images would have the label file {name}, one of them {each.source}.")
            files[name] = "".join(f"{line}\n" for line in _yolo_lines(each, scores))
        root = Path(folder).expanduser()
        if not overwrite and (there := [name for name in files if (root / name).exists()]):
            raise FileExistsError(
                f"{root} has {listed(there, 3)} already. Choose another folder, or give overwrite=True."
            )
        for name, text in files.items():
            output_path(root / name).write_text(text, "utf-8")

    def _ipython_display_(self) -> None:
        views().show_inspector(_PredictionGallery(self))


def _cells_of_boxes(found: Detections) -> list[list[Any]]:
    columns = (
        found.names,
        found.boxes.astype(float).round(2).tolist(),
        found.scores.astype(float).round(5).tolist(),
    )
    return [[name, *box, score] for name, box, score in zip(*columns, strict=True)]


def _label_files(predictions: Predictions) -> list[str]:
    """Names each image's label file, in its folder below the one that all images share."""
    paths = [Path(each.source) if each.source else None for each in predictions]
    folders = {path.parent for path in paths if path}
    root = os.path.commonpath(folders) if folders else ""
    stems = (
        path.relative_to(root).with_suffix("").as_posix() if path else str(index)
        for index, path in enumerate(paths)
    )
    return [
        f"{stem}{'' if each.frame is None else f'_{each.frame:06}'}.txt"
        for stem, each in zip(stems, predictions, strict=True)
    ]


def _yolo_lines(found: Detections, with_scores: bool) -> list[str]:
    corners = found.boxes / np.array((found.size or (1, 1)) * 2)
    columns = [
        (corners[:, :2] + corners[:, 2:]) / 2,
        corners[:, 2:] - corners[:, :2],
        *[found.scores[:, None]] * with_scores,
    ]
    rows = zip(found.labels.tolist(), np.hstack(columns).tolist(), strict=True)
    return [" ".join([str(label), *(f"{value:.6f}" for value in values)]) for label, values in rows]


def category_ids(data: Any, classes: Sequence[str]) -> dict[str, int | str]:
    """Returns each class's COCO category id: the dataset's own, or else its label."""
    base = innermost(data, 0)[0] if data is not None and len(data) else None
    if isinstance(base, Dataset):
        return base._category_ids()
    return {name: label for label, name in enumerate(classes)}


def image_ids(data: Any, sources: Sequence[str | None]) -> list[int | str]:
    """Returns the first ids that tell all the images apart: the dataset's own, file stems, or indices."""
    stems = [Path(source).stem if source else None for source in sources]
    numbered = [int(stem) if stem and stem.isdecimal() else stem for stem in stems]
    for ids in (_dataset_ids(data, sources), numbered):
        if None not in ids and len(set(ids)) == len(sources):
            return ids  # type: ignore[return-value]
    return list(range(len(sources)))


def _dataset_ids(data: Any, sources: Sequence[str | None]) -> list[int | str | None]:
    """Looks up the dataset's image ids by path, since predictions may have been sorted or filtered."""
    ids: defaultdict[str | None, list[int | str | None]] = defaultdict(list)  # a file may list an image twice
    for index in range(0 if data is None else len(data)):
        base, inner = innermost(data, index)
        if isinstance(base, Dataset):
            ids[base.source(inner)].append(base._image_id(inner))
    return [ids[source].pop(0) if ids[source] else None for source in sources]


class _PredictionGallery(GalleryContent):
    """The gallery of a list of predictions."""

    title = "Predictions"

    def __init__(self, predictions: Predictions) -> None:
        self._predictions, self.data = predictions, predictions._data
        self.filters = {"Class": [EVERY_CLASS, *predictions._classes]}
        lowest = min((float(each.scores.min()) for each in predictions if len(each)), default=0.0)
        self.confidence = lowest // 0.01 * 0.01

    def __str__(self) -> str:
        boxes = counted(sum(map(len, self._predictions)), "box", "boxes")
        return f"{boxes} in {counted(len(self._predictions), 'image')}"

    def chosen(self, choices: dict[str, str], confidence: float) -> Sequence[int]:
        indices = range(len(self._predictions))
        if choices["Class"] == EVERY_CLASS:
            return indices
        return [index for index in indices if self._kept(index, choices, confidence)]

    def count(self, chosen: Sequence[int], choices: dict[str, str], confidence: float) -> str:
        return counted(sum(len(self._kept(index, choices, confidence)) for index in chosen), "box", "boxes")

    def source(self, index: int) -> str:
        found = self._predictions[index]
        return f"{found.source or f'image {index}'}{'' if found.frame is None else f':{found.frame}'}"

    def picture(self, index: int, choices: dict[str, str], confidence: float, side: int) -> Depiction:
        return Depiction((self._kept(index, choices, confidence).picture(side),))

    def _kept(self, index: int, choices: dict[str, str], confidence: float) -> Detections:
        detections = self._predictions[index]
        is_wanted = np.array([choices["Class"] in (name, EVERY_CLASS) for name in detections.names], bool)
        return detections.keep(is_wanted & (detections.scores >= confidence))
