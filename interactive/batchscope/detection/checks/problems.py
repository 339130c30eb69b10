"""The kinds of problem that annotations can have, and the checks of one image's annotation."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import NamedTuple

import numpy as np

from ..folders.table import Annotation
from ..images import ImageHeader
from ..samples import Boxes, clipped, has_area

HEADLINES = {
    "refused": "annotation files can't be read",
    "image": "images can't be read",
    "box_area": "boxes have no area, and are left out",
    "box_outside": "boxes lie outside their images, and are left out",
    "box_beyond": "boxes reach well beyond their images, and are clipped",
    "box_doubled": "boxes are there twice",
    "shape": "shapes are not axis-aligned boxes, and are left out",
    "size": "images differ in size from what their annotations say, and the real one is used",
    "upright": "images have an EXIF orientation, and are turned upright. "
    'If their boxes were drawn on the stored pixels, give orientation="stored"',
    "stored": "images have an EXIF orientation, but are read as stored. "
    'If their boxes were drawn upright, give orientation="upright"',
    "no_image": "annotations have no image, and are left out",
    "listed": "lists name images that are missing or have no annotations",
    "unlabelled": "images have no annotation file, and count as having nothing in them "
    "(unlabelled=False leaves them out)",
    "unlisted": "images have no annotations, and are left out",
    "twice": "images are described by more than one file",
    "projects": "the folder holds several YOLO projects, which are joined (give the folder or data.yaml of "
    "one)",
    "formats": "the folder holds several formats (`format=` picks one)",
    "spelling": "class names differ only in case or spaces (`rename=` joins classes)",
    "unseen": "classes have boxes in validation or test, but none in training",
    "shared": "the same image is in two splits",
}

_SLACK = 0.02  # of the image's side, and two pixels more
_DUPLICATE_TOLERANCE = 0.5  # pixels


class AnnotatedImage(NamedTuple):
    """An annotation with its image's header. `boxes` are in pixels, and none is left out."""

    image: str
    file: Path
    annotation: Annotation
    header: ImageHeader
    boxes: Boxes


class Problem(NamedTuple):
    """One problem. `kind` is a key of `HEADLINES`, and `box` is the index of the faulty box."""

    kind: str
    text: str
    box: int | None = None


def find_problems(annotated: AnnotatedImage) -> Iterator[Problem]:
    header, declared, (width, height) = annotated.header, annotated.annotation.size, annotated.header.size
    if header.orientation != 1:
        kind = "upright" if header.is_turned else "stored"
        yield Problem(kind, f"{annotated.image} has orientation {header.orientation}")
    is_transposed = header.orientation > 4 and declared == (height, width)
    if min(declared) >= 0 and declared != header.size and not is_transposed:
        says = f"{annotated.file} says {declared[0]}×{declared[1]}"
        yield Problem("size", f"{says}, but {annotated.image} is {width}×{height}")
    boxes, inside = annotated.boxes, clipped(annotated.boxes, width, height)
    is_flat = ~has_area(boxes)
    is_outside = ~is_flat & ~has_area(inside)
    is_beyond = (np.abs(boxes - inside) > np.array([width, height] * 2) * _SLACK + 2).any(axis=1)
    rounded = (boxes / _DUPLICATE_TOLERANCE).round().tolist()
    keys = [(name, *rounded[box]) for box, name in enumerate(annotated.annotation.names)]
    firsts: dict[object, int] = {}
    is_doubled = np.array([firsts.setdefault(key, box) != box for box, key in enumerate(keys)], bool)
    image = f"the image, which is {width}×{height}"
    for kind, which, what in (
        ("box_area", is_flat, "has no area"),
        ("box_outside", is_outside, f"lies outside {image}"),
        ("box_beyond", is_beyond & has_area(inside), f"reaches beyond {image}"),
        ("box_doubled", is_doubled & ~is_flat, "repeats an earlier one"),
    ):
        for box in np.flatnonzero(which).tolist():
            corners = ", ".join(f"{corner:g}" for corner in boxes[box].round(2))
            yield Problem(kind, f"{_location_of(annotated, box)} {what}: ({corners})", box)


def similar_names(counts: Counter[str]) -> list[str]:
    """Describes each group of class names that differ only in case, spaces, hyphens or underscores."""
    groups = defaultdict(list)
    for name, _ in counts.most_common():
        groups[re.sub(r"[\s_-]", "", name.casefold()) or name].append(name)
    lines = []
    for group in groups.values():
        if len(group) > 1:
            names = " and ".join(
                f"{name!r} ({counts[name]:,})" if counts[name] else repr(name) for name in group
            )
            outcome = "are read as one class" if len(set(map(str.strip, group))) == 1 else "stay apart"
            lines.append(f"{names}, which {outcome}")
    return lines


def _location_of(annotated: AnnotatedImage, box: int) -> str:
    line, name = annotated.annotation.lines[box], annotated.annotation.names[box].strip()
    where = f"line {line}" if line else f"for {PurePath(annotated.image).name}"
    return f"{annotated.file}, {where}: box {box + 1} ({name})"
