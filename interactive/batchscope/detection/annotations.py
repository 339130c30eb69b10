"""What an annotation file says of one image, whatever its format."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .samples import Boxes


@dataclass(frozen=True, eq=False)
class Annotation:
    file: Path
    stamp: tuple[int, int]  # tells when the file has changed
    image_name: str
    size: tuple[int, int]  # as declared, and often wrong
    boxes: Boxes
    names: list[str]
    difficult: NDArray[np.bool_]
    left_out: list[str]  # why, for each box that is of no use


def stamp_of(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_mtime_ns, status.st_size
