"""Image files as arrays."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import ExifTags, Image, ImageOps

from ..errors import DatasetError
from .samples import Pixels

SUFFIXES = frozenset({".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm"})
_ON_ITS_SIDE = (5, 6, 7, 8)  # EXIF orientations


def read_image(file: str | os.PathLike[str]) -> Pixels:
    """RGB, and upright as a viewer shows it."""
    with _opened(file) as image:
        ImageOps.exif_transpose(image, in_place=True)
        return as_pixels(image)


def as_pixels(image: Image.Image) -> Pixels:
    if image.mode.startswith("I;16"):  # Pillow would clip it to white
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def image_size(file: str | os.PathLike[str]) -> tuple[int, int]:
    """The width and height that `read_image` gives, from the header alone."""
    with _opened(file) as image:
        turned = image.getexif().get(ExifTags.Base.Orientation) in _ON_ITS_SIDE
        return (image.height, image.width) if turned else image.size


@contextmanager
def _opened(file: str | os.PathLike[str]) -> Iterator[Image.Image]:
    try:
        with Image.open(file) as image:
            yield image
    except FileNotFoundError:
        raise
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise DatasetError(f"{file} can't be read as an image: {error}") from error
