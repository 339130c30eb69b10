"""Draws boxes, line plots and captions with Pillow."""

import base64
import colorsys
import io
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from .fonts import font_for

SIDE = 320
GREY, RED = (150, 150, 150), (255, 90, 90)
Colour = tuple[int, ...]

_MOST_CAPTIONS = 40
_MOST_LINES = 8
_GAP = 6


def fitted(picture: Image.Image, side: int = SIDE) -> Image.Image:
    """Resizes a picture so that its longer side is `side`.

    That is done before anything is drawn on it, so that captions can be read at any image size.
    """
    scale = side / max(picture.size)
    size = max(round(picture.width * scale), 1), max(round(picture.height * scale), 1)
    return picture.resize(size, Image.Resampling.NEAREST if scale >= 2 else Image.Resampling.BILINEAR)


def with_boxes(
    picture: Image.Image,
    corners: np.ndarray,
    captions: Sequence[str],
    colours: Sequence[Colour],
    side: int = SIDE,
) -> Image.Image:
    """Draws captioned boxes on a resized copy of the picture.

    The first box lies on top. One with no area, or outside, still shows, at the nearest edge.
    """
    scale, picture = side / max(picture.size), fitted(picture, side)
    pen = ImageDraw.Draw(picture)
    ends = np.nan_to_num(corners * scale).clip(0, [picture.width - 1, picture.height - 1] * 2)
    boxes = np.sort(ends.reshape(-1, 2, 2), axis=1).reshape(-1, 4).round().astype(int).tolist()
    layers = list(zip(boxes, captions, colours, strict=True))[::-1]
    for box, _, colour in layers:
        pen.rectangle(box, outline=colour, width=2)
    has_room = sum(map(bool, captions)) <= _MOST_CAPTIONS * max(side / SIDE, 1) ** 2
    for (left, top, _, _), caption, colour in layers:
        if caption and has_room:
            tag = _tag(caption, colour)
            picture.paste(tag, (max(min(left, picture.width - tag.width), 0), max(top - tag.height, 0)))
    return picture


def lines(sequences: np.ndarray) -> Image.Image:
    """Plots an array of (count, length) as lines, on a clear background that suits any theme.

    Values that are not finite show as magenta.
    """
    picture = Image.new("RGBA", (SIDE, SIDE // 2), (*GREY, 30))
    pen, sequences = ImageDraw.Draw(picture), sequences[:_MOST_LINES].astype(float)
    finite = sequences[np.isfinite(sequences)]
    low, high = (finite.min(), finite.max()) if finite.size else (0.0, 0.0)
    across = np.linspace(2, picture.width - 3, sequences.shape[1])
    for number, values in enumerate(sequences):
        valid = np.isfinite(values)
        heights = np.interp(values[valid], [low, high], [picture.height - 16, 16])
        pen.line(np.column_stack([across[valid], heights]).ravel().tolist(), colour_of(number + 2, 0.85), 2)
        for x in np.unique(across[~valid].round()):
            pen.line((x, 0, x, picture.height), "magenta")
    pen.text((3, 0), f"{high:.4g}", GREY, load_font())
    pen.text((3, picture.height - 16), f"{low:.4g}", GREY, load_font())
    return picture


def sparkline(values: np.ndarray) -> Image.Image:
    """Plots a few values above a line at 0, on a clear background."""
    picture, values = (
        Image.new("RGBA", (2 * SIDE, 72)),
        np.nan_to_num(values.astype(float), posinf=0, neginf=0),
    )
    pen, span = ImageDraw.Draw(picture), [min(values.min(), 0), max(values.max(), 1e-30)]
    points = np.column_stack(
        [np.linspace(6, picture.width - 7, len(values)), np.interp(values, span, [65, 6])]
    )
    pen.line([0, base := float(np.interp(0, span, [65, 6])), picture.width, base], GREY, 2)
    pen.line(points.ravel().tolist() * (1 if len(values) > 1 else 2), (78, 141, 207), 4)
    for x, y in points if len(values) <= 30 else ():
        pen.ellipse([x - 5, y - 5, x + 5, y + 5], (78, 141, 207))
    return picture


def side_by_side(pictures: Sequence[Image.Image]) -> Image.Image:
    width = sum(picture.width + _GAP for picture in pictures) - _GAP
    strip, left = Image.new("RGB", (width, max(picture.height for picture in pictures)), "grey"), 0
    for picture in pictures:
        strip.paste(picture, (left, 0))
        left += picture.width + _GAP
    return strip


def rendered(figure: Any) -> Image.Image:
    """Renders a matplotlib figure as a picture."""
    figure.savefig(png := io.BytesIO(), format="png", bbox_inches="tight")
    return Image.open(png).convert("RGB")


def write(text: Any, name: str) -> None:
    """Sets a matplotlib `Text` to a name, which may hold "$" or be Chinese."""
    if font := font_for(name):
        text.set_fontproperties(Path(font))
    text.set(text=name, parse_math=False, fontsize=8)


def as_jpeg(picture: Image.Image) -> str:
    """Encodes a picture as a JPEG in base64."""
    if picture.has_transparency_data:  # or what is transparent would turn black
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    picture.convert("RGB").save(file := io.BytesIO(), "jpeg", quality=85, subsampling=0)
    return base64.b64encode(file.getvalue()).decode()


def colour_of(label: int, brightness: float = 1.0) -> Colour:
    """A label's colour. Hues are a golden angle apart, so they stay distinct for any number of classes."""
    levels = colorsys.hsv_to_rgb((0.3 + label * 0.618) % 1, 0.6, brightness)
    return tuple(round(255 * level) for level in levels)


@lru_cache(maxsize=512)
def _tag(caption: str, colour: Colour) -> Image.Image:
    """Renders a box's caption."""
    text = f" {' '.join(caption.split())[:40]} "
    font = load_font(font_for(text))
    tag = Image.new("RGB", (round(font.getlength(text)), 16), colour)
    ImageDraw.Draw(tag).text((0, 0), text, "black", font)
    return tag


@cache
def load_font(file: str | None = None) -> Any:
    return ImageFont.truetype(file, 14) if file else ImageFont.load_default(size=14)
