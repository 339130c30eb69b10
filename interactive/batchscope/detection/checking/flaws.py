"""The flaws of one image's annotation."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import PurePath
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..samples import clipped, sides

if TYPE_CHECKING:
    from ..dataset import Placed

HEADLINES = {
    "refused": "annotation files can't be read",
    "image": "images can't be read",
    "box_area": "boxes have no area, and are left out",
    "box_outside": "boxes lie outside their images, and are left out",
    "box_beyond": "boxes reach well beyond their images, and are clipped",
    "box_doubled": "boxes are there twice",
    "shape": "shapes are no upright boxes, and are left out",
    "size": "images have another size than their annotations say, and the real one is used",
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
    "formats": "the folder holds several formats (`format=` picks one)",
    "spelling": "class names differ only in case or spaces (`rename=` joins classes)",
    "unseen": "classes have boxes in validation or test, but none in training",
    "shared": "the same image is in two splits",
}

_SLACK = 0.02  # of the image's side, and two pixels more
_SAME = 0.5  # pixels


class Flaw(NamedTuple):
    kind: str
    text: str
    box: int | None = None


def flaws_of(placed: "Placed") -> Iterator[Flaw]:
    header, declared, (width, height) = placed.header, placed.annotation.size, placed.header.size
    if header.orientation != 1:
        yield Flaw(
            "upright" if header.is_turned else "stored",
            f"{placed.image} has orientation {header.orientation}",
        )
    if (
        min(declared) >= 0
        and declared != header.size
        and (header.orientation < 5 or declared != (height, width))
    ):
        yield Flaw(
            "size", f"{placed.file} says {declared[0]}×{declared[1]}, but {placed.image} is {width}×{height}"
        )
    boxes, inside = placed.boxes, clipped(placed.boxes, width, height)
    is_flat = (sides(boxes) <= 0).any(axis=1)
    is_outside = ~is_flat & (sides(inside) <= 0).any(axis=1)
    is_beyond = (np.abs(boxes - inside) > np.array([width, height] * 2) * _SLACK + 2).any(axis=1)
    keys = list(zip(placed.annotation.names, map(tuple, (boxes / _SAME).round().tolist()), strict=True))
    firsts = {key: box for box, key in reversed(list(enumerate(keys)))}
    is_doubled = np.array([firsts[key] != box for box, key in enumerate(keys)], bool)
    for kind, which, what in (
        ("box_area", is_flat, "has no area"),
        ("box_outside", is_outside, f"lies outside the image, which is {width}×{height}"),
        (
            "box_beyond",
            is_beyond & ~is_flat & ~is_outside,
            f"reaches beyond the image, which is {width}×{height}",
        ),
        ("box_doubled", is_doubled & ~is_flat, "repeats an earlier one"),
    ):
        for box in np.flatnonzero(which).tolist():
            corners = ", ".join(f"{corner:g}" for corner in boxes[box].round(2))
            yield Flaw(kind, f"{_place_of(placed, box)} {what}: ({corners})", box)


def spelt_alike(counts: Counter[str]) -> list[str]:
    groups = defaultdict(list)
    for name, count in counts.most_common():
        groups[re.sub(r"[\s_-]", "", name.casefold()) or name].append((name, count))
    return [
        " and ".join(f"{name!r} ({count:,})" for name, count in group)
        + (
            ", which are read as one class"
            if len({name.strip() for name, _ in group}) == 1
            else ", which stay apart"
        )
        for group in groups.values()
        if len(group) > 1
    ]


def _place_of(placed: "Placed", box: int) -> str:
    line, name = placed.annotation.lines[box], placed.annotation.names[box].strip()
    where = f"{placed.file}, line {line}" if line else f"{placed.file}, for {PurePath(placed.image).name}"
    return f"{where}: box {box + 1} ({name})"
