"""The `batchscope check FOLDER` command, which checks annotated images without importing torch."""

import argparse
import re
from dataclasses import replace
from pathlib import Path

from tqdm import tqdm

from ..utils.messages import counted
from .checks.box_statistics import PAPER_ANCHORS, AnchorConfig
from .checks.dataset_check import DatasetCheck
from .folders.formats import FORMATS
from .images import ORIENTATIONS
from .loading import load_to_check


def add_arguments(check: argparse.ArgumentParser) -> None:
    check.add_argument("folder", type=Path, help="or a .zip, a data.yaml, or a COCO or CVAT file")
    check.add_argument("--split", help="only this one")
    check.add_argument("--format", choices=FORMATS, help="for a folder that holds several")
    check.add_argument("--orientation", choices=ORIENTATIONS, default="auto", help="how to read EXIF")
    check.add_argument("--size", type=_parse_size, default=416, help="the detector's input, in pixels")
    check.add_argument(
        "--anchors", type=_parse_anchors, default=PAPER_ANCHORS, help='as in a .cfg: "10,13, 16,30, …"'
    )


def run(options: argparse.Namespace) -> tuple[str, bool]:
    """Checks the folder. Returns the text to print, and whether anything is wrong."""
    data = load_to_check(options.folder, options.split, options.format, options.orientation)
    with tqdm(total=len(data), unit=" images", delay=1, leave=False, disable=None) as bar:
        check = DatasetCheck({"train": data}, data.classes, AnchorConfig(options.size, options.anchors)).run(
            bar.update
        )
    # The notes already name the samples.
    faults = [replace(fault, samples=()) for fault in check.faults(with_pictures=False)]
    summary = counted(len(faults), "finding") if faults else "Nothing is wrong"
    title = f"{summary} in {counted(len(data), 'image')}, read as {data._folder.format}."
    return "\n\n".join([*map(str, faults), check.statistics.text(), title]), bool(faults)


def _parse_size(text: str) -> int:
    if not text.isdecimal() or not int(text) or int(text) % 32:
        raise argparse.ArgumentTypeError("it must be a multiple of 32")
    return int(text)


def _parse_anchors(text: str) -> list[tuple[float, float]]:
    numbers = list(map(float, re.findall(r"\d+\.?\d*", text)))
    if len(numbers) not in (12, 18) or not all(numbers):
        raise argparse.ArgumentTypeError("give six or nine pairs of width and height, the smallest first")
    return list(zip(numbers[::2], numbers[1::2], strict=True))
