"""Chooses which of a run's series are plotted, downsamples them, and sends them to the browser."""

import colorsys
import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from batchscope.store.history import History, Series

_PALETTE = ("#2f7ed8", "#f28e2b", "#2ca86b", "#e15759", "#a673d1", "#17b0c2", "#d66aa5", "#9c8a3c")
_VALIDATION_LOSS = re.compile(r"(val|valid|validation|eval|test|dev)[_/ .-]?loss(_epoch)?", re.I)
_MOST_CHARTS = 9  # of one kind, with a series each
_STEPS_PER_MESSAGE = 50_000


class Curve(NamedTuple):
    """How a series is drawn. `chart` is "loss", "size", or a group, a slash and a small chart's title."""

    name: str
    chart: str
    colour: str
    is_noisy: bool  # it has a value for each step, and is smoothed


def curves_of(history: History) -> list[Curve]:
    """Returns the series that are plotted. The training loss and the validation loss come first."""
    kinds = {name: history.kind(name) for name in history}
    validation = [name for name in kinds if kinds[name] == "score" and _VALIDATION_LOSS.fullmatch(name)]
    charts = dict.fromkeys([*(name for name in kinds if kinds[name] == "loss"), *validation], "loss")
    charts |= {name: "loss" for name in kinds if kinds[name] == "term"}
    for kind, group in (("score", "scores"), ("logged", "logged")):
        names = [name for name in kinds if kinds[name] == kind and name not in charts]
        for name in names:
            shared = f"{group.title()} up to {_magnitude(history.latest_value(name)):,}"
            charts[name] = f"{group}/{name if len(names) <= _MOST_CHARTS else shared}"
    charts |= {name: "lr/Learning rate" for name in kinds if kinds[name] == "rate"}
    charts |= {"input_size": "size"} if "input_size" in kinds else {}
    curves, drawn = [], Counter[str]()
    for name, chart in charts.items():
        # The second colour is kept for the validation loss, so that the terms' don't change when it comes.
        drawn[chart] += chart == "loss" and drawn[chart] == 1 and name not in validation
        curves.append(Curve(name, chart, colour_of(drawn[chart]), kinds[name] in ("loss", "term", "logged")))
        drawn[chart] += 1
    return curves


def colour_of(number: int) -> str:
    """Returns a line's colour. No two are the same, and each shows on a light page and on a dark one."""
    if number < len(_PALETTE):
        return _PALETTE[number]
    rgb = colorsys.hls_to_rgb(number * 0.618034 % 1, (0.38, 0.66, 0.52)[number % 3], 0.6)
    return "#" + bytes(round(255 * part) for part in rgb).hex()


def _magnitude(value: float | None) -> int:
    """Returns the power of ten, from 1 up, that a value doesn't exceed."""
    return 10 ** math.ceil(math.log10(abs(value))) if value and 1 < abs(value) < math.inf else 1


def downsample(series: Series, max_points: int) -> Series:
    """Returns at most about `max_points` finite points.

    It keeps the lowest and the highest of each bucket of steps, so that spikes stay.
    """
    finite = np.isfinite(series.values)
    steps, values = series.steps[finite], series.values[finite]
    if len(values) <= max_points:
        return Series(steps, values)
    bucket = -(-2 * len(values) // max_points)
    rows = np.pad(values, (0, -len(values) % bucket), mode="edge").reshape(-1, bucket)
    firsts = np.arange(len(rows)) * bucket
    kept = np.unique([0, *(firsts + rows.argmin(1)), *(firsts + rows.argmax(1)), len(values) - 1])
    return Series(steps[kept], values[kept])


def bucket_means(series: Series, size: int) -> Series:
    """Returns the mean step and the mean value of each whole bucket of that many points."""
    whole = len(series) // size * size
    return Series(
        *(column[:whole].reshape(-1, size).mean(axis=1) for column in (series.steps, series.values))
    )


class SeriesSender:
    """Sends the browser only the points that it lacks, so that a refresh costs the same in a long run."""

    def __init__(self, history: History, step: int) -> None:
        self._history, self._next_step = history, step
        self._rewinds = len(history.rewinds)

    def reset(self) -> None:
        """Makes the next messages start from step 0."""
        self._next_step = 0

    def messages(self, step: int) -> Iterator[tuple[dict[str, Any], list[bytes]]]:
        """Yields messages and their buffers. Each replaces what the browser has from its step `from` on."""
        rewinds = self._history.rewinds[self._rewinds :]
        self._rewinds += len(rewinds)
        first = min([self._next_step, *rewinds])
        curves = curves_of(self._history)
        for start in range(first, max(step, first + 1), _STEPS_PER_MESSAGE):
            buffers = []
            for curve in curves:
                series = self._history.between(curve.name, start, min(start + _STEPS_PER_MESSAGE, step))
                buffers += [series.steps.astype("<f8").tobytes(), series.values.astype("<f8").tobytes()]
            yield {"from": start, "series": [curve._asdict() for curve in curves]}, buffers
        self._next_step = max(step - 1, 0)  # the newest step may yet get its evaluation
