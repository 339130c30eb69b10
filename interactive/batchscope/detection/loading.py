"""`load`, which opens a folder of annotated images and warns of what it left out or had to decide."""

import math
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np

from ..utils.errors import DatasetError
from ..utils.messages import counted, listed, one_of, warn
from .checks.problems import HEADLINES, find_problems, similar_names
from .dataset import Dataset
from .folders.folder import AnnotatedFolder, open_folder
from .images import ORIENTATIONS

_MAX_NAMED = 10
_OPEN_ALL_UP_TO, _OTHERWISE_OPENED = 2000, 100  # images, for their headers
_ONLY_IN_CHECK = ("unlisted", "box_doubled", "box_beyond")


def load(
    path: Any,
    split: str | None = None,
    *,
    classes: Sequence[str] | None = None,
    rename: Mapping[str, str | None] | None = None,
    format: str | None = None,
    orientation: str = "auto",
    unlabelled: bool = True,
    cache_gb: float | None = None,
    images: str | os.PathLike[str] | None = None,
) -> Dataset:
    """Opens Pascal VOC, COCO, YOLO, LabelMe, CVAT or CSV data as it is. Nothing is written into it.

    Args:
        path: A folder or a .zip; or a data.yaml, or one COCO, CVAT or CSV file; or a DataFrame.
        split: Such as "train", "val" or "test". Default: every image.
        classes: The class names, in order. Default: those of all splits, so that each numbers them alike.
        rename: New names for classes, which may join two into one. `None` drops a class and its boxes.
        format: "voc", "coco", "yolo", "labelme", "cvat" or "csv", for a folder that holds several.
        orientation: Whether boxes were drawn on the "upright" image or on the "stored" one, where EXIF makes
            those differ. "auto" is upright, unless the size in the annotation is the stored one.
        unlabelled: Whether an image with no annotation file counts, as one with nothing in it.
        cache_gb: The most memory for decoded images, over all workers and ranks on a machine. 0 keeps none.
            Default: an eighth of the memory, up to 4 GB.
        images: The folder of the images, for a DataFrame or a file that is not beside them.
    """
    if cache_gb is not None and not (isinstance(cache_gb, Real) and 0 <= float(cache_gb) < math.inf):
        raise ValueError(f"`cache_gb` must be a number of gigabytes, or 0 for no cache, not {cache_gb!r}.")
    one_of(orientation, ORIENTATIONS, "`orientation`")
    folder = open_folder(path, split, format, unlabelled, images_at=images)
    if errors := folder.errors:
        others = f"{counted(len(errors) - 1, 'more file')}, and " if len(errors) > 1 else ""
        advice = f"bs.check({os.fspath(path)!r}) and `batchscope check` list {others}any other problems."
        raise DatasetError(f"{errors[0]}\n{advice}")
    _check_not_empty(folder, needs_boxes=classes is None)
    cache_bytes = None if cache_gb is None else int(cache_gb * 2**30)
    dataset = Dataset(folder, classes, rename, orientation, cache_bytes)
    for kind, lines in _warnings_for(dataset, folder).items():
        if len(lines) > _MAX_NAMED:
            lines = [*lines[:_MAX_NAMED], f"and {len(lines) - _MAX_NAMED:,} more"]
        warn("\n  ".join([f"{HEADLINES[kind][0].upper()}{HEADLINES[kind][1:]}:", *lines]))
    return dataset


def load_to_check(
    path: str | os.PathLike[str],
    split: str | None = None,
    format: str | None = None,
    orientation: str = "auto",
) -> Dataset:
    """Opens a folder without the files that can't be read, and with no warnings. Its check reports those."""
    folder = open_folder(path, split, format)
    if folder.errors and not len(folder.table):
        raise folder.errors[0]
    _check_not_empty(folder, needs_boxes=not folder.errors)
    return Dataset(folder, orientation=orientation)


def _check_not_empty(folder: AnnotatedFolder, needs_boxes: bool) -> None:
    """Raises if the folder gives no images or, with `needs_boxes`, no boxes."""
    if not len(folder.table):
        why = "none of its images has annotations"
        if unpaired := folder.problems["no_image"]:
            why = f"there is no image for {listed(unpaired, 3)}"
        raise DatasetError(f"{folder.root} gives no samples: {why}.")
    if needs_boxes and not folder.spellings:
        shapes = f": {listed(skipped, 3)}" if (skipped := folder.problems["shape"]) else ""
        images = counted(len(folder.table), "image")
        raise DatasetError(f"{folder.root} has {images}, but no axis-aligned boxes{shapes}.")


def _warnings_for(dataset: Dataset, folder: AnnotatedFolder) -> dict[str, list[str]]:
    """Returns the lines to warn of, by kind of problem."""
    found = defaultdict(list, folder.problems)
    if folder.format == "yolo":  # where that is how background images are written
        found.pop("unlabelled", None)
    for index in _indices_to_open(folder).tolist():
        with suppress(DatasetError, OSError):  # training reports it, and offers to skip it
            for problem in find_problems(dataset._annotated(index)):
                found[problem.kind].append(problem.text)
    found["spelling"] = similar_names(dataset._spellings())
    return {kind: lines for kind, lines in found.items() if lines and kind not in _ONLY_IN_CHECK}


def _indices_to_open(folder: AnnotatedFolder) -> np.ndarray:
    """Chooses the images whose headers to read.

    In a large dataset, those are a few from all over, and those whose annotations look wrong.
    """
    table = folder.table
    if len(table) <= _OPEN_ALL_UP_TO:
        return np.arange(len(table))
    rows, starts, ends = table.box_images, table.corners[:, :2], table.corners[:, 2:]
    sizes = 1 if folder.format == "yolo" else np.where(table.sizes > 0, table.sizes, np.inf)[rows]
    is_dropped = ((ends <= starts) | (ends <= 0) | (starts >= sizes)).any(axis=1)
    suspect = np.union1d(rows[is_dropped], np.flatnonzero((table.sizes == 0).any(axis=1)))
    spread = np.linspace(0, len(table) - 1, _OTHERWISE_OPENED).astype(int)
    return np.union1d(suspect[:_OPEN_ALL_UP_TO], spread)
