"""The dataset that `load` returns: a folder's annotated images, as `Sample`s."""

import copy
import re
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from hashlib import blake2b
from itertools import compress
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from ..utils.display import views
from ..utils.errors import DatasetError
from ..utils.messages import counted, listed
from .cache import SampleCache
from .checks.problems import AnnotatedImage
from .folders.records import CROWD, Stamp, stamp_of
from .folders.table import Annotation, AnnotationTable
from .folders.tree import stem_of
from .images import Size, read_header, read_image
from .joined import JoinedDataset, is_many
from .resizing import fitted_size, resized
from .samples import Boxes, GroundTruth, Sample, clipped, has_area, moved

if TYPE_CHECKING:
    from .folders.folder import AnnotatedFolder


class Dataset:
    """A map-style dataset of `Sample`s, read from a folder of annotated images.

    An annotation file that has changed is read again.
    """

    def __init__(
        self,
        folder: "AnnotatedFolder",
        classes: Sequence[str] | None = None,
        rename: Mapping[str, str | None] | None = None,
        orientation: str = "auto",
        cache: int | None = 0,
    ) -> None:
        self._folder, self._table, self._orientation = folder, folder.table, orientation
        self._rows = np.arange(len(folder.table))
        self._cache = SampleCache(len(folder.table), cache)
        self._max_side = sys.maxsize
        self._renamed = {old.strip(): new for old, new in (rename or {}).items()}
        if unknown := self._renamed.keys() - {name.strip() for name in (*folder.spellings, *folder.declared)}:
            raise ValueError(
                f"There is no class {min(unknown)!r} to rename. "
                f"There are: {listed(sorted(folder.spellings), 20)}."
            )
        self.classes = self._classes_found() if classes is None else list(classes)
        if isinstance(classes, str) or len(set(self.classes)) < len(self.classes):
            raise ValueError(f"`classes` must be a list of different names, not {classes!r}.")
        self._labels = {name: label for label, name in enumerate(self.classes)}
        self._reloaded: dict[str, tuple[Stamp, AnnotationTable, dict[str, int]]] = {}
        table = folder.table
        for number in np.flatnonzero(np.bincount(table.names)):
            if self._class_of(table.spellings[number]) not in (None, *self._labels):
                self._labels_of(table.annotation(table.box_images[table.names == number][0]))  # raises

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Any:
        """Returns a sample or, for a slice or a list of indices, a dataset of those images."""
        if is_many(index):
            part = copy.copy(self)
            part._rows = self._rows[index]
            return part
        root, row = self._folder.root, int(self._rows[index])
        files = f"{root}/{self._table.images[row]}", f"{root}/{self._table.files[row]}"
        return self._cache.read(row, *files, partial(self._decoded, index))

    def __iter__(self) -> Iterator[Sample]:
        return (self[index] for index in range(len(self)))

    def __add__(self, other: Any) -> Any:
        """Joins two datasets, whose classes are matched by name."""
        return JoinedDataset([self, other])

    def __repr__(self) -> str:
        boxes = len(self._images_of_boxes())
        classes = f"{counted(len(self.classes), 'class', 'classes')} ({listed(self.classes, 10)})"
        return f"<Dataset: {counted(len(self), 'image')}, {counted(boxes, 'box', 'boxes')}, {classes}>"

    def _ipython_display_(self) -> None:
        from .galleries import DatasetGallery

        views().show_inspector(DatasetGallery(self))

    def source(self, index: int) -> str:
        """Returns the path of a sample's image."""
        return str(self._folder.root / self._table.images[self._rows[index]])

    def split(self, share: float = 0.2, *, seed: int = 0) -> "tuple[Dataset, Dataset]":
        """Splits the dataset into a training set and a validation set with that share of the images.

        The split depends on the images' names, so it is the same on any machine. Roboflow's augmented copies
        of an image stay together.
        """
        stems = (stem_of(self._table.images[row]) for row in self._rows.tolist())
        keys = (f"{seed}/" + re.sub(r"\.rf\.\w+$", "", stem) for stem in stems)
        hashes = np.array([blake2b(key.encode(errors="replace"), digest_size=8).hexdigest() for key in keys])
        is_val = np.ones(len(self), bool)
        if 0 < share < 1:
            is_val = hashes <= np.sort(hashes)[max(round(share * len(self)), 1) - 1]
        if is_val.all():
            raise ValueError(f"A `share` of {share!r} of {counted(len(self), 'image')} leaves a split empty.")
        train, val = copy.copy(self), copy.copy(self)
        train._rows, val._rows = self._rows[~is_val], self._rows[is_val]
        return train, val

    def only(self, classes: str | Sequence[str], *, empty: bool = True) -> "Dataset":
        """Returns the dataset with only those classes, in that order, and their boxes.

        Args:
            empty: Whether to keep the images that are left with no box.
        """
        names = list(dict.fromkeys([classes] if isinstance(classes, str) else classes))
        if not names or not set(names) <= set(self.classes):
            raise ValueError(f"`classes` must be some of {listed(self.classes, 20)}, not {classes!r}.")
        part = self._with_classes(names)
        return part if empty else part[np.isin(part._rows, part._images_of_boxes())]

    def shrunk(self, size: int) -> "Dataset":
        """Returns a copy whose images and boxes are scaled down to at most `size` pixels a side.

        As a training set it is read faster, and more of it fits in the cache.
        """
        if not isinstance(size, Integral) or size < 1:
            raise ValueError(f"`size` must be a number of pixels, such as 416, not {size!r}.")
        smaller = copy.copy(self)
        smaller._max_side, smaller._cache = min(int(size), self._max_side), copy.copy(self._cache)
        return smaller

    def reread(self) -> None:
        """Reads changed COCO, CVAT or CSV files again, and opens the cache.

        A run calls this before it starts workers, which then share both.
        """
        if not self._folder.has_file_per_image:
            for index in np.unique(self._table.stamps[self._rows, 0], return_index=True)[1].tolist():
                self._annotation(index)
        self._cache.open()

    @staticmethod
    def checks(dataset: Any) -> Iterator[Any]:
        """Yields what `bs.check` adds for this dataset, or for a `Subset` of it."""
        from .checks.dataset_check import check_datasets

        return check_datasets({"train": dataset})

    def _with_classes(self, classes: Sequence[str]) -> "Dataset":
        """Returns a copy that numbers the classes in that order, and drops any other."""
        other, spellings = (
            copy.copy(self),
            [each.strip() for each in (*self._folder.spellings, *self._folder.declared)],
        )
        other._renamed = self._renamed | {
            each: None for each in spellings if self._class_of(each) not in classes
        }
        other.classes, other._labels = list(classes), {name: label for label, name in enumerate(classes)}
        other._cache = copy.copy(self._cache)  # which starts empty
        return other

    def _annotated(self, index: int) -> AnnotatedImage:
        """Returns a sample's annotation together with its image's header."""
        annotation, image = self._annotation(index), self.source(index)
        header = read_header(image, self._orientation, annotation.size)
        boxes = self._in_pixels(annotation, header.size)
        return AnnotatedImage(image, self._folder.root / annotation.file, annotation, header, boxes)

    def _truth(self, index: int) -> GroundTruth:
        """Returns a sample's ground truth, without decoding the image."""
        annotated = self._annotated(index)
        return self._truth_of(annotated.annotation, annotated.header.size)

    def _decoded(self, index: int) -> Sample:
        annotation = self._annotation(index)
        image = read_image(self.source(index), self._orientation, annotation.size)
        truth = self._truth_of(annotation, size := (image.shape[1], image.shape[0]))
        image = image if truth.size == size else resized(image, *truth.size)
        weights = (~truth.ignored).astype(np.float32) if truth.ignored.any() else None
        return Sample(image, truth.boxes, truth.labels, weights, truth.crowd if truth.crowd.any() else None)

    def _truth_of(self, annotation: Annotation, size: Size) -> GroundTruth:
        """Clips the boxes to an image of that size, drops the empty ones, and applies `shrunk`."""
        boxes = clipped(self._in_pixels(annotation, size), *size)
        kept, flags = has_area(boxes), annotation.flags
        shrunk = size if max(size) <= self._max_side else fitted_size(size, self._max_side, self._max_side)
        scale_x, scale_y = shrunk[0] / size[0], shrunk[1] / size[1]
        return GroundTruth(
            moved(boxes[kept], scale_x=scale_x, scale_y=scale_y),
            self._labels_of(annotation)[kept],
            flags[kept] > 0,
            flags[kept] & CROWD > 0,
            annotation.areas[kept] * (scale_x * scale_y),
            shrunk,
        )

    def _in_pixels(self, annotation: Annotation, size: Size) -> Boxes:
        return annotation.corners * np.array(size * 2 if self._folder.format == "yolo" else 1, np.float32)

    def _image_id(self, index: int) -> int | str | None:
        return self._table.id_of(self._rows[index])

    def _category_ids(self) -> dict[str, int | str]:
        """Returns each class's id in the COCO file, or else its label."""
        declared = {self._class_of(name): id for name, id in self._folder.declared.items() if id is not None}
        declared.pop(None, None)
        return declared or dict(self._labels)

    def _with_class(self, name: str) -> list[int]:
        """Returns the indices of the samples that have a box of that class."""
        return np.flatnonzero(np.isin(self._rows, self._images_of_boxes(name))).tolist()

    def _images_of_boxes(self, name: str | None = None) -> np.ndarray:
        """Returns the image's row in the table for each of the dataset's boxes, or for those of one class."""
        table = self._table
        classes = map(self._class_of, table.spellings)
        is_wanted = np.array([each is not None and name in (None, each) for each in classes], bool)
        is_kept = has_area(table.corners) & np.isin(table.box_images, self._rows)
        return table.box_images[is_kept & is_wanted[table.names]]

    def _spellings(self) -> Counter[str]:
        """Counts the boxes of each class name as written, over all splits, except for renamed ones."""
        spellings = self._folder.spellings.items()
        return Counter({name: count for name, count in spellings if name.strip() not in self._renamed})

    def _annotation(self, index: int) -> Annotation:
        """Returns a sample's annotation, without the boxes of classes that are dropped."""
        written = self._written(index)
        if None not in self._renamed.values():
            return written
        kept = np.array([self._class_of(name) is not None for name in written.names], bool)
        arrays = {name: getattr(written, name)[kept] for name in ("corners", "flags", "areas", "lines")}
        return replace(written, names=list(compress(written.names, kept)), **arrays)

    def _written(self, index: int) -> Annotation:
        """Returns a sample's annotation, from its file again if that has changed."""
        folder, row = self._folder, self._rows[index]
        stamp = stamp_of(folder.root / (file := self._table.files[row]))
        if stamp == tuple(self._table.stamps[row]):
            return self._table.annotation(row)
        from .folders.formats import read_again  # a task on samples in memory needs no parser

        if file not in self._reloaded or self._reloaded[file][0] != stamp:
            records = read_again(folder.format, folder.root, file, folder.configs)
            table = AnnotationTable(records, range(len(records.entries)), ())
            self._reloaded[file] = stamp, table, {table.keys[each]: each for each in range(len(table))}
            if not folder.has_file_per_image:
                self._cache.clear()  # or it would stay full of samples that are out of date
        _, table, rows = self._reloaded[file]
        if (new_row := 0 if folder.has_file_per_image else rows.get(self._table.keys[row])) is None:
            raise DatasetError(
                f"{folder.root / file} has changed, and doesn't list {self.source(index)} any more."
            )
        return table.annotation(new_row)

    def _classes_found(self) -> list[str]:
        """Returns the classes that the files declare, in their order, and then the others, sorted."""
        declared, used = list(self._folder.declared), sorted(map(str.strip, self._folder.spellings))
        if self._folder.format == "yolo" and not declared:
            used = list(map(str, range(max(map(int, used), default=-1) + 1)))
        return [name for name in dict.fromkeys(map(self._class_of, declared + used)) if name is not None]

    def _class_of(self, spelling: str) -> Any:
        """Returns the class that a name in the files stands for, or `None` if `rename` drops it."""
        return self._renamed.get(spelling.strip(), spelling.strip())

    def _labels_of(self, annotation: Annotation) -> np.ndarray:
        try:
            return np.array([self._labels[self._class_of(name)] for name in annotation.names], np.int64)
        except KeyError as error:
            file, known = self._folder.root / annotation.file, listed(self.classes, 10)
            raise DatasetError(f"{file} has the class {error}, which is not among: {known}.") from None
