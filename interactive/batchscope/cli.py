"""`batchscope check FOLDER`. It imports no torch, so it also serves those who train with something else."""

import argparse
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tqdm import tqdm

from .detection.checking.audit import Audit
from .detection.checking.fit import PAPER_ANCHORS, Anchoring
from .detection.dataset import Dataset
from .detection.folders.folder import open_folder
from .detection.folders.formats import FORMATS
from .detection.images import ORIENTATIONS
from .detection.loading import refuse_if_useless
from .notices import counted


def main(arguments: Sequence[str] | None = None) -> int:
    """0 if nothing is wrong, 1 if something is, and 2 if the folder can't be opened."""
    parser = _parser()
    options = parser.parse_args(arguments)
    try:
        return _check(options)
    except (ValueError, OSError) as error:
        parser.exit(2, f"error: {_printable(str(error))}\n")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="batchscope")
    check = parser.add_subparsers(required=True, metavar="check").add_parser(
        "check", help="find what is wrong in a folder of annotated images"
    )
    check.add_argument("folder", type=Path, help="or a .zip, a data.yaml, or a COCO or CVAT file")
    check.add_argument("--split", help="only this one")
    check.add_argument("--format", choices=FORMATS, help="for a folder that holds several")
    check.add_argument("--orientation", choices=ORIENTATIONS, default="auto", help="how to read EXIF")
    check.add_argument("--size", type=_size, default=416, help="the detector's input, in pixels")
    check.add_argument(
        "--anchors", type=_anchors, default=PAPER_ANCHORS, help='as in a .cfg: "10,13, 16,30, …"'
    )
    return parser


def _check(options: argparse.Namespace) -> int:
    folder = open_folder(
        options.folder.expanduser().absolute(), options.split, options.format, unlabelled=True
    )
    if folder.refusals and not len(folder.table):
        raise folder.refusals[0]
    refuse_if_useless(folder, needs_boxes=not folder.refusals)
    data = Dataset(folder, None, None, options.orientation)
    with tqdm(total=len(data), unit=" images", delay=1, leave=False, disable=None) as bar:
        audit = Audit({"train": data}, data.classes, Anchoring(options.size, options.anchors)).run(bar.update)
    faults = [
        replace(fault, samples=()) for fault in audit.faults(with_pictures=False)
    ]  # the notes name them
    verdict = counted(len(faults), "finding") if faults else "Nothing is wrong"
    title = f"{verdict} in {counted(len(data), 'image')}, read as {folder.format}."
    print(_printable("\n\n".join([*map(str, faults), "\n".join(audit.census.lines()), title])))
    return int(bool(faults))


def _size(text: str) -> int:
    if not text.isdecimal() or not int(text) or int(text) % 32:
        raise argparse.ArgumentTypeError("it must be a multiple of 32")
    return int(text)


def _anchors(text: str) -> list[tuple[float, float]]:
    numbers = list(map(float, re.findall(r"\d+\.?\d*", text)))
    if len(numbers) not in (12, 18) or not all(numbers):
        raise argparse.ArgumentTypeError("give six or nine pairs of width and height, the smallest first")
    return list(zip(numbers[::2], numbers[1::2], strict=True))


def _printable(text: str) -> str:
    """A name from a file must not steer the terminal."""
    return "".join(each if each.isprintable() or each == "\n" else repr(each)[1:-1] for each in text)
