"""Reads one Pascal VOC annotation file."""

import math
from pathlib import Path, PureWindowsPath

import numpy as np
from lxml import etree

from ..errors import DatasetError
from .annotations import Annotation, stamp_of

_LARGEST_FILE = 64 * 2**20
_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def read(file: Path) -> Annotation | None:
    """`None` for XML of some other kind."""
    stamp = stamp_of(file)
    root = _parse(file)
    if root.tag != "annotation":
        return None
    width, height = (_declared(root, side) for side in ("width", "height"))
    boxes, names, difficult, left_out = [], [], [], []
    for number, item in enumerate(root.iterchildren("object"), 1):
        where = f"{file}, line {item.sourceline}"
        if not (name := _text(item, "name")):
            raise DatasetError(f"{where}: object {number} has no <name>.")
        if (bounds := item.find("bndbox")) is None:
            left_out.append(f"{where}: object {number} ({name}) has no <bndbox>")
            continue
        x1, y1, x2, y2 = (_coordinate(bounds, corner, file) for corner in _CORNERS)
        # Some tools write the corners in the order in which they were dragged.
        left, top, right, bottom = min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2)
        if left == right or top == bottom:
            left_out.append(f"{where}: box {number} ({name}) has no area: ({x1:g}, {y1:g}, {x2:g}, {y2:g})")
        else:
            boxes.append((left, top, right, bottom))
            names.append(name)
            difficult.append(_text(item, "difficult").lower() in ("1", "1.0", "true"))
    return Annotation(
        file=file,
        stamp=stamp,
        image_name=PureWindowsPath(_text(root, "filename")).name,
        size=(width, height),
        boxes=np.array(boxes, np.float32).reshape(-1, 4),
        names=names,
        difficult=np.array(difficult, bool),
        left_out=left_out,
    )


def _parse(file: Path) -> etree._Element:
    if (size := file.stat().st_size) > _LARGEST_FILE:
        raise DatasetError(
            f"{file} has {size >> 20} MB. An annotation file may have {_LARGEST_FILE >> 20} MB."
        )
    parser = etree.XMLParser(resolve_entities=False, no_network=True, remove_comments=True)
    try:
        return etree.fromstring(file.read_bytes(), parser)
    except etree.XMLSyntaxError as error:
        raise DatasetError(f"{file} is not well-formed XML: {error.msg}") from error


def _text(parent: etree._Element, path: str) -> str:
    return (parent.findtext(path) or "").strip()


def _declared(root: etree._Element, side: str) -> int:
    """0 where it is missing. It is only a hint: the image itself has the say."""
    whole = _text(root, f"size/{side}").partition(".")[0]
    return int(whole) if whole.isdecimal() else 0


def _coordinate(bounds: etree._Element, corner: str, file: Path) -> float:
    text = _text(bounds, corner)
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    element = bounds.find(corner)
    if element is None:
        raise DatasetError(f"{file}, line {bounds.sourceline}: <bndbox> has no <{corner}>.")
    raise DatasetError(
        f"{file}, line {element.sourceline}: <{corner}> is {text!r}, not a number such as 12.5."
    )
