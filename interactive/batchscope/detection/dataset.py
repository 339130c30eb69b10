"""A folder of annotated images, read where it lies."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..errors import DatasetError
from ..notices import counted, listed, warn
from . import voc
from .annotations import Annotation, stamp_of
from .images import image_size, read_image
from .layout import Layout
from .samples import Boxes, Sample, clipped, sides

_MOST_NAMED = 20


def load(
    path: str | os.PathLike[str], split: str | None = None, *, classes: Sequence[str] | None = None
) -> "Dataset":
    """Opens a Pascal VOC folder. Nothing is converted, and nothing is written.

    Args:
        split: The name of a list in `ImageSets/Main`, or of a subfolder. Left out: every image.
        classes: The class names, in order. Left out: all those in the folder, sorted, so that
            every split numbers them alike.
    """
    layout = Layout(Path(path).expanduser().absolute())
    annotations = [found for file in layout.xml_files if (found := voc.read(file))]
    if not annotations:
        raise DatasetError(
            f"{layout.root} holds {layout.contents()}, but no Pascal VOC annotations: "
            "an .xml file for each image, with <annotation> at its root."
        )
    if classes is None:
        classes = sorted({name for annotation in annotations for name in annotation.names})
    chosen = annotations if split is None else layout.split(split, annotations)
    pairs = [(layout.image_of(annotation), annotation) for annotation in chosen]
    entries = [(image, _within(annotation, image)) for image, annotation in pairs if image]
    lonely = [annotation.file for image, annotation in pairs if image is None]
    if not entries:
        why = f"there is no image for {listed(lonely, 3)}" if lonely else f"its split {split!r} is empty"
        raise DatasetError(f"{layout.root} gives no samples: {why}.")
    if lonely:
        warn(f"Left out {counted(len(lonely), 'annotation file')} with no image: {listed(lonely)}.")
    _warn_of([reason for _, annotation in entries for reason in annotation.left_out])
    return Dataset(entries, classes)


class Dataset:
    """Its items are `Sample`s. An annotation file that has changed is read again."""

    def __init__(self, entries: Sequence[tuple[Path, Annotation]], classes: Sequence[str]) -> None:
        if isinstance(classes, str) or len(set(classes)) < len(classes):
            raise ValueError(f"`classes` must be a list of different names, not {classes!r}.")
        self.classes = list(classes)
        self._labels = {name: label for label, name in enumerate(classes)}
        self._images = [image for image, _ in entries]
        self._annotations = [annotation for _, annotation in entries]
        for annotation in self._annotations:
            self._check_names(annotation)

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, index: int) -> Sample:
        annotation, image = self._annotation(index), read_image(self._images[index])
        sample = Sample(
            image,
            clipped(annotation.boxes, image.shape[1], image.shape[0]),
            np.array([self._labels[name] for name in annotation.names], np.int64),
            (~annotation.difficult).astype(np.float32) if annotation.difficult.any() else None,
        )
        return sample.keep((sides(sample.boxes) > 0).all(axis=1))

    def __iter__(self) -> Iterator[Sample]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        boxes = sum(len(annotation.names) for annotation in self._annotations)
        classes = f"{counted(len(self.classes), 'class', 'classes')} ({listed(self.classes, 10)})"
        return f"<Dataset: {counted(len(self), 'image')}, {counted(boxes, 'box', 'boxes')}, {classes}>"

    def source(self, index: int) -> str:
        """The image's path."""
        return str(self._images[index])

    def _relative_sides(self, index: int) -> Boxes:
        """Each box's width and height, as shares of the image's longer side, without decoding it."""
        return sides(self._annotation(index).boxes) / np.float32(max(image_size(self._images[index])))

    def _annotation(self, index: int) -> Annotation:
        file = self._annotations[index].file
        if stamp_of(file) != self._annotations[index].stamp:
            if (annotation := voc.read(file)) is None:
                raise DatasetError(f"{file} has changed, and is no Pascal VOC annotation any more.")
            annotation = _within(annotation, self._images[index])
            self._check_names(annotation)
            _warn_of(annotation.left_out)
            self._annotations[index] = annotation
        return self._annotations[index]

    def _check_names(self, annotation: Annotation) -> None:
        for name in annotation.names:
            if name not in self._labels:
                known = listed(self.classes, 10)
                raise DatasetError(f"{annotation.file} has the class {name!r}, which is not among: {known}.")


def _within(annotation: Annotation, image: Path) -> Annotation:
    """Without the boxes that lie wholly outside the image. It is opened only where that seems so."""

    def inside(size: tuple[int, int]) -> np.ndarray:
        return sides(clipped(annotation.boxes, *size)).min(axis=1) > 0

    if inside(annotation.size).all():
        return annotation
    width, height = image_size(image)
    kept = inside((width, height))
    outside = [
        f"{annotation.file}: the box at ({', '.join(f'{corner:g}' for corner in box)}) "
        f"lies outside the image, which is {width}×{height}"
        for box in annotation.boxes[~kept]
    ]
    return replace(
        annotation,
        boxes=annotation.boxes[kept],
        names=[name for name, keep in zip(annotation.names, kept, strict=True) if keep],
        difficult=annotation.difficult[kept],
        left_out=annotation.left_out + outside,
    )


def _warn_of(left_out: list[str]) -> None:
    if left_out:
        lines = left_out[:_MOST_NAMED] + [f"and {len(left_out) - _MOST_NAMED:,} more"] * (
            len(left_out) > _MOST_NAMED
        )
        warn("\n  ".join([f"Left out {counted(len(left_out), 'box', 'boxes')}:", *lines]))
