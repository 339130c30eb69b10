"""Parses a CSV file or a DataFrame with a row for each box, in TensorFlow's and Kaggle's usual columns."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from ....utils.errors import DatasetError
from ....utils.messages import listed
from ..records import AnnotationRecords, ImageEntry
from .parsing import declared_size, number

Row = tuple[int, Sequence[str]]  # its line, and its cells

# Names are compared in lower case, without spaces or marks. The likeliest is first.
_IMAGE = [
    "filename",
    "image",
    "imagepath",
    "imagename",
    "filepath",
    "path",
    "file",
    "img",
    "imageid",
    "patientid",
    "id",
]
_CLASS = [
    "class",
    "classname",
    "label",
    "labelname",
    "category",
    "categoryname",
    "classid",
    "categoryid",
    "name",
]
_CORNERS = [
    each.split()
    for each in ("xmin ymin xmax ymax", "x1 y1 x2 y2", "left top right bottom", "xtl ytl xbr ybr")
]
_SIDES = [
    each.split()
    for each in (
        "x y w h",
        "bboxx bboxy bboxwidth bboxheight",
        "xmin ymin w h",
        "x y width height",
        "left top width height",
        "xmin ymin width height",
    )
]
_EMPTY = ("", "nan", "<na>", "none", "[]", "#n/a")
_ONLY_CLASS = "object"
_TITLE_LINES = 10


def read_csv(records: AnnotationRecords, file: str, is_expected: bool) -> None:
    """Reads a file if it has a header of boxes, or else raises if it `is_expected` to."""
    path = records.root / file
    if not path.is_file():  # a link to nothing
        return
    with path.open("rb") as start:
        top = start.read(2**14).decode("utf-8-sig", "replace").splitlines()[:_TITLE_LINES]
    headers = ((line, mark) for line, text in enumerate(top) for mark in ",;\t" if _places(text.split(mark)))
    if (found := next(headers, None)) is None:
        if is_expected:
            raise _no_boxes(path, re.split("[,;\t]", top[0]) if top else [])
        return
    try:
        text = records.content_of(file).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise DatasetError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    (_, header), *rows = islice(_rows(text, found[1], path), found[0], None)
    _add(records, file, header, rows, has_decimal_commas=found[1] == ";")


def read_frame(records: AnnotationRecords, table: Any) -> None:
    """Reads a DataFrame, whose rows count from 0."""
    rows = (
        [str(each.tolist() if hasattr(each, "tolist") else each) for each in cells]
        for cells in table.itertuples(False, None)
    )
    _add(records, "DataFrame", list(map(str, table.columns)), enumerate(rows), has_decimal_commas=False)


def _rows(text: str, delimiter: str, path: Path) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    try:
        yield from ((reader.line_num, cells) for cells in reader)
    except csv.Error as error:
        raise DatasetError(f"{path}, line {reader.line_num}, is not CSV: {error}.") from None


def _places(header: Sequence[str]) -> dict[str, list[int]] | None:
    """Finds the columns of the image, its size, the class, and the corners or a corner and the sides."""
    names = [re.sub(r"[\W_]", "", each.lower()) for each in header]

    def first(choices: Iterable[Sequence[str]]) -> list[int]:
        return next(([names.index(name) for name in each] for each in choices if set(each) <= set(names)), [])

    corners = first(_CORNERS)
    sides = [] if corners else first([["bbox"], *_SIDES])
    size = first([("imagewidth", "imageheight"), ("width", "height")])
    places = {"image": first(zip(_IMAGE)), "class": first(zip(_CLASS)), "corners": corners, "sides": sides}
    return (
        places | {"size": [] if set(size) & set(sides) else size}
        if places["image"] and (corners or sides)
        else None
    )


def _add(
    records: AnnotationRecords,
    file: str,
    header: Sequence[str],
    rows: Iterable[Row],
    has_decimal_commas: bool,
) -> None:
    path, by_image = records.root / file, defaultdict(list)
    if (places := _places(header)) is None:
        raise _no_boxes(path, header)
    for line, cells in rows:
        if cells != header and any(cell.strip() for cell in cells):  # joined files repeat their header
            if len(cells) <= max(map(max, filter(None, places.values()))) or any(cells[len(header) :]):
                raise DatasetError(
                    f"{path}, line {line}, has {len(cells)} cells where there are {len(header)} columns."
                )
            row = {role: [cells[place].strip() for place in own] for role, own in places.items()}
            if row["image"][0].lower() in _EMPTY:
                raise DatasetError(f"{path}, line {line}, names no image.")
            by_image[row["image"][0]].append((line, row))
    first_box = len(records.corners)
    for image, boxes in by_image.items():
        records.entries.append(ImageEntry(file, image, declared_size(*boxes[0][1]["size"] or (None, None))))
        for line, row in boxes:
            _add_box(records, path, line, row, has_decimal_commas)
    if 0 < max(records.corners[first_box:], default=0) <= 1.5:
        raise DatasetError(f"{path} seems to give its boxes as shares of the image. Give them in pixels.")


def _add_box(
    records: AnnotationRecords, path: Path, line: int, row: dict[str, list[str]], has_decimal_commas: bool
) -> None:
    cells = row["corners"] or row["sides"]
    if all(cell.lower() in _EMPTY for cell in cells):  # an image with nothing in it
        return
    if len(cells) == 1 and len(cells := re.findall(r"[^\s,\[\]()]+", cells[0])) != 4:
        raise DatasetError(f"{path}, line {line}: a `bbox` must be [x, y, width, height].")
    texts = (cell.replace(",", ".") if has_decimal_commas else cell for cell in cells)
    left, top, right, bottom = (number(text, "a coordinate", path, line) for text in texts)
    if row["sides"]:
        right, bottom = left + right, top + bottom
    name = re.sub(r"^(\d+)\.0$", r"\1", row["class"][0]) if row["class"] else _ONLY_CLASS
    if name.lower() in ("", "nan", "<na>", "#n/a"):
        records.skip_shape(f"{path}, line {line}: a box has no class")
    else:
        records.add_box(name, (left, right), (top, bottom), line)


def _no_boxes(path: Path, header: Sequence[str]) -> DatasetError:
    return DatasetError(
        f"{path} needs a column of images, such as `filename` or `image_id`, and `xmin`, `ymin`, `xmax` and "
        f"`ymax`, "
        f"or `x`, `y`, `w` and `h`, or a `bbox`. Its columns are: "
        f"{listed([repr(each[:40]) for each in header], 20)}."
    )
