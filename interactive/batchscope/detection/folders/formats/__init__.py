"""Detects each annotation file's format from its content, and calls that format's parser."""

import re
from collections.abc import Callable, Container
from functools import partial
from pathlib import Path

from ....utils.errors import DatasetError
from ..records import AnnotationRecords
from ..tree import FileTree, folder_of, stem_of
from . import coco, cvat, labelme, tables, voc, yolo
from .configs import NAME_LIST, ConfigFiles
from .parsing import members_of, xml_of

# Each format, and how it is recognised. In a tie for the most images, the earlier is read.
FORMATS = {
    "voc": "Pascal VOC (.xml with <annotation>)",
    "coco": 'COCO (.json with "images")',
    "yolo": "YOLO (a .txt named after each image)",
    "labelme": 'LabelMe (.json with "shapes")',
    "cvat": "CVAT (.xml with <annotations>)",
    "csv": "CSV (.csv with a row for each box)",
}
FILE_PER_IMAGE = ("voc", "yolo", "labelme")

_OTHER_COCO_TASKS = re.compile(r"(^|/)(captions|person_keypoints|panoptic|stuff|image_info)_[^/]*$")
_LABEL_FOLDER = re.compile(r"(^|/)labels/", re.IGNORECASE)


def read_all(
    tree: FileTree, configs: ConfigFiles, has_image: Container[str], only: str | None
) -> dict[str, AnnotationRecords]:
    """Parses the folder's annotation files, or `only` that one, and returns the records by format.

    `has_image` contains each file that is named after an image.
    """
    by_format = {name: AnnotationRecords(tree.root) for name in FORMATS}
    documents = tree.with_suffix(".xml", ".json")
    if any(stem_of(file).startswith("instances") for file in documents):
        documents = [file for file in documents if not _OTHER_COCO_TASKS.search(file)]
    is_a_table, of_tables = only is not None and only.lower().endswith(".csv"), by_format["csv"]
    for file in [str(only)] * is_a_table if only else tree.with_suffix(".csv"):
        of_tables.try_read(partial(tables.read_csv, of_tables, file, is_expected=is_a_table))
    unknown = []
    for file in [only] * (not is_a_table) if only else documents:
        is_expected = bool(only) or file in has_image
        if not _read_document(by_format, file, is_expected) and is_expected:
            unknown.append(file)
    _report_unknown_files(by_format, unknown)
    if only:
        return by_format
    for file in tree.with_suffix(".txt"):
        if NAME_LIST.search(file):
            continue
        if file in has_image or (_LABEL_FOLDER.search(file) and _starts_with_a_number(tree.root / file)):
            by_format["yolo"].try_read(partial(yolo.read, by_format["yolo"], file, configs))
    return by_format


def read_again(format: str, root: Path, file: str, configs: ConfigFiles) -> AnnotationRecords:
    """Parses one file that has changed, and raises if it is not valid any more."""
    by_format = {name: AnnotationRecords(root) for name in FORMATS}
    if format == "yolo":
        yolo.read(by_format[format], file, configs)
    elif format == "csv":
        tables.read_csv(by_format[format], file, is_expected=True)
    else:
        _read_document(by_format, file, is_expected=True)
    for records in by_format.values():
        if records.errors:
            raise records.errors[0]
    if not by_format[format].entries:
        raise DatasetError(f"{root / file} has changed, and is not {FORMATS[format]} any more.")
    return by_format[format]


def _read_document(by_format: dict[str, AnnotationRecords], file: str, is_expected: bool) -> bool:
    """Parses an XML or JSON file, and returns whether that gave records or an error.

    A file that can't be parsed gives an error only if it seems to be an annotation file.
    """
    is_xml, content = file.lower().endswith(".xml"), b""
    single, joint = ("voc", "cvat") if is_xml else ("labelme", "coco")
    path = by_format[single].root / file
    try:
        content = by_format[single].content_of(file)
        parsed = xml_of(content, path) if is_xml else members_of(content, path)
    except DatasetError as error:
        if (b"<annotations" if is_xml else b'"images"') in content:
            by_format[joint].errors.append(error)
        elif is_expected or not content or (b"<annotation" if is_xml else b'"shapes"') in content:
            by_format[single].errors.append(error)
        else:
            return False
        return True
    kinds = {parsed.tag} if is_xml else parsed.keys()  # type: ignore[union-attr]
    for format, kind, read in _READERS:
        if kind in kinds and format in (single, joint):
            by_format[format].stamps[file] = by_format[single].stamps[file]
            by_format[format].try_read(partial(read, by_format[format], file, parsed))
            return True
    return False


def _report_unknown_files(by_format: dict[str, AnnotationRecords], unknown: list[str]) -> None:
    """Adds an error for each file of unknown format that lies among annotation files.

    Such a file is named after an image, whose boxes would otherwise be lost silently.
    """
    for format, suffix in (("voc", ".xml"), ("labelme", ".json")):
        records = by_format[format]
        folders = {folder_of(entry.file) for entry in records.entries} if unknown else set()
        records.errors += [
            DatasetError(f"{records.root / file} is not {FORMATS[format]}, as the files beside it are.")
            for file in unknown
            if file.lower().endswith(suffix) and folder_of(file) in folders
        ]


def _starts_with_a_number(path: Path) -> bool:
    if not path.is_file():  # a link to nothing
        return False
    with path.open("rb") as file:
        return bool(re.match(rb"\W*([\d.]+[ \t]|$)", file.read(64)))


_READERS: tuple[tuple[str, str, Callable[..., None]], ...] = (
    ("voc", "annotation", voc.read),
    ("cvat", "annotations", cvat.read),
    ("labelme", "shapes", labelme.read),
    ("coco", "images", coco.read),
)
