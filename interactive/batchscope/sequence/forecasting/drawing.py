"""Draws a sample's history, true future and forecast, with a row for each column."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from ...values.drawing import GREY, SIDE, load_font
from ...values.fonts import font_for

_ROW, _TOP, _SMOOTHING = 72, 15, 2  # pixels; and how much larger the lines are drawn, to be scaled down
_COLOURS = {"history": (120, 120, 120), "truth": (78, 121, 167), "forecast": (242, 142, 43)}


def draw_forecast(
    names: Sequence[str],
    history: np.ndarray,
    truth: np.ndarray,
    forecast: np.ndarray | None,
    width: int = SIDE,
) -> Image.Image:
    """Takes arrays of (steps, columns). A true value that is NaN leaves a gap."""
    history = history[-3 * len(truth) - 24 :]  # more would leave the forecast too little room
    curves = {"history": history, "truth": truth} | ({} if forecast is None else {"forecast": forecast})
    size = width, _ROW * len(names) + _TOP
    picture = Image.new("RGB", (_SMOOTHING * size[0], _SMOOTHING * size[1]), "white")
    across, labels = np.linspace(3, width - 4, len(history) + len(truth)), []
    for row, name in enumerate(names):
        finite = np.concatenate([each[np.isfinite(each[:, row]), row] for each in curves.values()])
        low, high = (finite.min(), finite.max()) if len(finite) else (0, 0)
        labels.append(f"{name}: {low:.4g} to {high:.4g}")
        for kind, values in curves.items():
            heights = np.interp(values[:, row], [low, high], [_ROW * (row + 1) - 3, _ROW * row + _TOP])
            places = across[: len(history)] if kind == "history" else across[len(history) :]
            _line(picture, _SMOOTHING * np.column_stack([places, heights]), _COLOURS[kind])
    pen = ImageDraw.Draw(picture := picture.resize(size, Image.Resampling.BOX))
    for row, label in enumerate(labels):
        pen.text((3, _ROW * row), label, GREY, load_font(font_for(label)))
    for place, kind in enumerate(curves):
        pen.text((3 + 60 * place, size[1] - _TOP), kind, _COLOURS[kind], load_font())
    return picture


def _line(picture: Image.Image, points: np.ndarray, colour: tuple[int, ...]) -> None:
    pen = ImageDraw.Draw(picture)
    for run in np.split(points, np.flatnonzero(np.isnan(points[:, 1]))):
        if len(run := run[~np.isnan(run[:, 1])]) == 1:
            pen.ellipse([*(run[0] - 4), *(run[0] + 4)], colour)
        elif len(run):
            pen.line(run.ravel().tolist(), colour, 3)
