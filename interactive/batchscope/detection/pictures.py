"""Pictures of what a model found."""

from collections.abc import Sequence

from PIL import Image

from ..values import drawing
from .samples import Detections, Pixels

_GAP = 6


def with_boxes(image: Pixels, found: Detections) -> Image.Image:
    captions = [f"{name}: {score:.0%}" for name, score in zip(found.names, found.scores, strict=True)]
    colours = [drawing.colour_of(label) for label in found.labels.tolist()]
    return drawing.with_boxes(Image.fromarray(image), found.boxes, captions, colours)


def side_by_side(pictures: Sequence[Image.Image]) -> Image.Image:
    width = sum(picture.width + _GAP for picture in pictures) - _GAP
    strip, left = Image.new("RGB", (width, max(picture.height for picture in pictures)), "grey"), 0
    for picture in pictures:
        strip.paste(picture, (left, 0))
        left += picture.width + _GAP
    return strip
