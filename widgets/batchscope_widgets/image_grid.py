"""Draws an inspector's samples as one grid of images, for where there are no widgets."""

import base64
import io
import math
from collections.abc import Iterator
from pathlib import PurePath

from PIL import Image, ImageDraw

from batchscope.detection.galleries import GalleryContent
from batchscope.diagnosis.checks.report import Report
from batchscope.inspecting.batch import Batch
from batchscope.inspecting.hardest import Ranking, hardest_first
from batchscope.inspecting.reader_debugger import ReaderDebugger
from batchscope.labels.issues import LabelIssues
from batchscope.utils.sample_ref import short_names
from batchscope.values.depiction import Depiction
from batchscope.values.drawing import fitted, load_font
from batchscope.values.fonts import font_for

_MAX_IMAGES, _COLUMNS = 12, 4
_WIDTH, _CAPTION_HEIGHT, _GAP = 860, 18, 6  # pixels


def make_image_grid(shown: object) -> bytes | None:
    """Returns the grid as a JPEG, or `None` if there is nothing to draw."""
    tiles = [(caption, each) for caption, depiction in _depictions(shown) for each in depiction.pictures[:1]]
    if not tiles:
        return None
    columns = min(len(tiles), _COLUMNS)
    side = min(_WIDTH // columns - _GAP, max(320, *tiles[0][1].size))
    tiles = [(caption, fitted(each.convert("RGBA"), side)) for caption, each in tiles]
    height = max(each.height for _, each in tiles) + _CAPTION_HEIGHT + _GAP
    grid = Image.new("RGB", (columns * (side + _GAP), math.ceil(len(tiles) / columns) * height), "white")
    for index, (caption, each) in enumerate(tiles):
        tile, line = Image.new("RGB", (side, height), "white"), " ".join(caption.split())
        ImageDraw.Draw(tile).text((0, 0), line, "black", load_font(font_for(line)))
        tile.paste(each, (0, _CAPTION_HEIGHT), each)
        grid.paste(tile, (index % columns * (side + _GAP), index // columns * height))
    grid.save(file := io.BytesIO(), "jpeg", quality=85)
    return file.getvalue()


def _depictions(shown: object) -> Iterator[tuple[str, Depiction]]:
    """Yields the caption and the content of each tile."""
    if isinstance(shown, Batch | Ranking):
        names = short_names([sample.source for sample in shown.samples], shown._replay._classes)
        for row in hardest_first(shown.losses)[:_MAX_IMAGES].tolist():
            yield f"{shown.losses[row]:.4g}  {names[row]}", shown.depict(row)
    elif isinstance(shown, LabelIssues):
        for row, sample in enumerate(shown.samples[:_MAX_IMAGES]):
            yield f"{shown._finding(row)}  {PurePath(sample.source).name}", shown.depict(row)
    elif isinstance(shown, ReaderDebugger):
        before, after = shown.depict()
        yield from [(f"Before {shown.stage.title}", before), (f"After {shown.stage.title}", after)]
    elif isinstance(shown, Report):
        for fault in [fault for fault in shown.faults if fault.picture and fault.samples][:_MAX_IMAGES]:
            culprit = Image.open(io.BytesIO(base64.b64decode(fault.picture)))
            yield PurePath(fault.samples[0].source).name, Depiction((culprit,))
        yield from (("", figure) for figure in shown.figures)
    elif isinstance(shown, GalleryContent):
        choices, confidence = {name: each[0] for name, each in shown.filters.items()}, shown.confidence or 0.0
        for index in shown.chosen(choices, confidence)[:_MAX_IMAGES]:
            sample, depiction = shown.card(index, choices, confidence)
            yield PurePath(sample.source).name, depiction
