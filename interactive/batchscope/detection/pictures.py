"""Draws boxes on images."""

import colorsys
from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

from .resizing import resized
from .samples import Detections, Pixels

_SIDE = 320
_GAP = 6


def with_boxes(image: Pixels, found: Detections) -> Image.Image:
    """Scaled first, so that the labels can be read at any image size."""
    scale = _SIDE / max(image.shape[:2])
    picture = Image.fromarray(resized(image, *(max(round(side * scale), 1) for side in image.shape[1::-1])))
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(size=14)
    for place in reversed(range(len(found))):  # the surest on top
        left, top, right, bottom = (found.boxes[place] * scale).tolist()
        colour = _colour(int(found.labels[place]))
        text = f" {found.names[place]}  {found.scores[place]:.0%} ".replace("\n", " ")
        width, height = pen.textlength(text, font), 16
        x, y = max(min(left, picture.width - width), 0), max(top - height, 0)
        pen.rectangle((left, top, right, bottom), outline=colour, width=2)
        pen.rectangle((x, y, x + width, y + height), fill=colour)
        pen.text((x, y), text, fill="black", font=font)
    return picture


def side_by_side(pictures: Sequence[Image.Image]) -> Image.Image:
    width = sum(picture.width + _GAP for picture in pictures) - _GAP
    strip, left = Image.new("RGB", (width, max(picture.height for picture in pictures)), "grey"), 0
    for picture in pictures:
        strip.paste(picture, (left, 0))
        left += picture.width + _GAP
    return strip


def _colour(label: int) -> tuple[int, ...]:
    """Hues a golden angle apart stay distinct for any number of classes."""
    return tuple(round(255 * level) for level in colorsys.hsv_to_rgb((0.3 + label * 0.618) % 1, 0.6, 1))
