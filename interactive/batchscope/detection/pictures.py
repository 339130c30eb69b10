"""Opens whatever `predict` is given, one picture at a time."""

import glob
import os
from collections.abc import Iterator, Sized
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from ..data.sources import named_source
from ..values import drawing
from .folders.tree import FileTree
from .images import SUFFIXES, as_pixels, read_image
from .predictions import ImageRef
from .samples import Pixels, Sample
from .video import VIDEO_SUFFIXES, Video

Picture = str | os.PathLike[str] | Pixels | Image.Image | Sample

_MAX_KEPT, _KEPT_SIDE = 96, 640  # small copies of images that have no file


class Opened(NamedTuple):
    """A picture's pixels, and where they came from."""

    pixels: Pixels
    source: str | None = None
    reference: ImageRef | None = None  # a way to get it again
    frame: int | None = None


class Pictures:
    """The pictures in one source, or in several. `count` is 0 if only reading them all would tell."""

    def __init__(self, given: Any) -> None:
        is_one = isinstance(given, str | os.PathLike | Image.Image | Sample) or getattr(given, "ndim", 4) < 4
        is_plain = is_one or isinstance(given, list | tuple | np.ndarray | set)
        self.dataset = given if not is_plain and isinstance(given, Sized) else None
        items = (
            (part for each in ([given] if is_one else given) for part in _expanded(each))
            if self.dataset is None
            else ()
        )
        self._items: Any = list(items) if is_plain else items
        self.count = len(self.dataset or ())
        if is_plain:
            self.count = sum(each.count if isinstance(each, Video) else 1 for each in self._items)

    def __iter__(self) -> Iterator[Opened]:
        for index in range(len(self.dataset or ())):
            if isinstance(item := self.dataset[index], Sample):  # type: ignore[index]
                yield Opened(item.image, named_source(self.dataset, index), ImageRef((self.dataset, index)))
            else:
                yield from Pictures([item])
        for index, item in enumerate(self._items):
            if isinstance(item, Video):
                frames = enumerate(item.frames())
                yield from (
                    Opened(each, item.file, ImageRef(partial(item.frame, number)), number)
                    for number, each in frames
                )
            elif isinstance(item, str):
                yield Opened(read_image(item), item, ImageRef(item))
            else:
                pixels = _pixels(item)
                copy = drawing.fitted(Image.fromarray(pixels), _KEPT_SIDE) if index < _MAX_KEPT else None
                yield Opened(
                    pixels, None, ImageRef(copy, _KEPT_SIDE / max(pixels.shape[:2])) if copy else None
                )

    def only_video(self) -> Video:
        if not (
            isinstance(self._items, list) and len(self._items) == 1 and isinstance(self._items[0], Video)
        ):
            raise ValueError("`save_video` needs one video file to predict on.")
        return self._items[0]


def _expanded(picture: Any) -> list[Any]:
    """Returns the image files and the videos that a path or a glob stands for."""
    if not isinstance(picture, str | os.PathLike):
        return [picture]
    path = Path(picture).expanduser().absolute()
    if path.is_dir():
        if not (tree := FileTree(path)).images:
            raise ValueError(f"{path} holds {tree.contents()}, but no images.")
        return [str(tree.root / image) for image in tree.images]
    files = [str(path)]
    if not path.exists() and glob.has_magic(pattern := os.path.expanduser(picture)):  # noqa: PTH111
        matches = (str(Path(each).absolute()) for each in glob.glob(pattern, recursive=True))  # noqa: PTH207
        if not (
            files := sorted(each for each in matches if each.lower().endswith((*SUFFIXES, *VIDEO_SUFFIXES)))
        ):
            raise FileNotFoundError(f"No image or video matches {pattern}.")
    return [Video(file) if file.lower().endswith(VIDEO_SUFFIXES) else file for file in files]


def _pixels(picture: Any) -> Pixels:
    if isinstance(picture, Sample):
        return picture.image
    if isinstance(picture, Image.Image):
        return as_pixels(ImageOps.exif_transpose(picture))  # as its file would be
    if isinstance(picture, np.ndarray) and picture.dtype == np.uint8 and picture.shape[2:] == (3,):
        return picture
    given = f"{picture.shape} {picture.dtype}" if isinstance(picture, np.ndarray) else type(picture).__name__
    raise TypeError(f"An image must be a path, a PIL image or an H×W×3 uint8 array, not {given}.")
