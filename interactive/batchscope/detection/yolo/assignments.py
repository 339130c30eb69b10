"""A picture of the cell and the anchor that each box is given."""

import numpy as np
from PIL import Image, ImageDraw

from ...values import drawing
from ..batches import Batch
from .grid import ANCHORS_PER_CELL, Grid
from .targets import build_targets

_SIDE = 480


def assignments(batch: Batch, row: int, grid: Grid, classes: list[str]) -> tuple[Image.Image, list[str]]:
    """Each box, with its cells filled and its anchors outlined in white, and a line of text for it."""
    real = batch.labels[row] >= 0
    boxes, labels, weights = (column[row][real] for column in (batch.boxes, batch.labels, batch.weights))
    image = Image.fromarray(batch.images[row].permute(1, 2, 0).numpy())
    colours = [drawing.colour_of(label) for label in labels.tolist()]
    numbers = [str(number) for number in range(1, len(boxes) + 1)]
    picture = drawing.with_boxes(image, boxes.numpy(), numbers, colours, _SIDE)
    if not len(boxes):
        return picture, ["There are no boxes, so every cell learns to see nothing."]
    targets = build_targets(boxes[None], weights[None], grid)
    pen, scale, text = ImageDraw.Draw(picture, "RGBA"), picture.width / image.width, []
    for box, (slots, given) in enumerate(zip(targets.slots[0], targets.weights[0] > 0, strict=True)):
        places = []
        for anchor in given.nonzero()[:, 0].tolist():
            column, cell_row, stride, width, height = grid.describe(int(slots[anchor]))
            centre = (np.array([column, cell_row]) + 0.5) * stride
            pen.rectangle(_around(centre, stride, stride, scale), (*colours[box], 110), colours[box])
            pen.rectangle(_around(centre, width, height, scale), outline=(255, 255, 255, 170))
            places.append(
                f"cell ({column:.0f}, {cell_row:.0f}) at stride {stride:.0f}, "
                f"anchor {anchor % ANCHORS_PER_CELL} ({width:.0f}×{height:.0f})"
            )
        why_none = "ignored" if weights[box] == 0 else "no anchor: other boxes took them, or it has no area"
        text.append(f"box {box + 1} ({classes[labels[box]]}): {'; '.join(places) or why_none}")
    return picture, text


def _around(centre: np.ndarray, width: float, height: float, scale: float) -> list[float]:
    half = np.array([width, height]) / 2
    return (np.concatenate([centre - half, centre + half]) * scale).tolist()
