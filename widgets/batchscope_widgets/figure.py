"""Plots a run's curves and confusion matrix with matplotlib."""

import io
import math
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from batchscope.session.base_run import BaseRun
from batchscope.session.marks import Mark, marks_of
from batchscope.store.history import History, Series
from batchscope.utils.messages import shortened
from batchscope.values.drawing import write

from .compared_curves import AXES, RunAxes, compared_names, first_step_of
from .curves import Curve, bucket_means, colour_of, curves_of, downsample

# The marker, the colour and the name in the legend of each kind of mark, as in `static/chart_marks.js`.
_MARKS = {
    "fault": ("v", "#e5383b", "fault"),
    "finding": ("D", "#e8a100", "finding"),
    "change": ("o", "#8a8a8a", "change"),
    "best": ("*", "#2ca86b", "best checkpoint"),
}
_COLUMNS = 3
_MAX_POINTS = 4000
_MAX_MARKERS = 40
_MAX_NUMBERED_CLASSES, _MAX_CLASSES = 16, 40  # in a confusion matrix
_render_lock = threading.Lock()


class Plot(Figure):
    """A figure that shows as a cell's value even where pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        png = io.BytesIO()
        with _render_lock:
            self.savefig(png, format="png")
        return png.getvalue()


def plot(run: BaseRun) -> Plot:
    """Plots all of a run's curves, with its marks, and its confusion matrix if it has one."""
    history, charts = run.history, _by_chart(curves_of(run.history))
    table = next((each.table for each in run.exhibits if each.table and each.step < run.step), None)
    rows = _rows_of(charts)
    heights = [3.0] + [1.8] * (len(rows) - 1)
    matrix_height = 0 if not table else 4 if len(table["classes"]) <= _MAX_NUMBERED_CLASSES else 6.5
    curves: Any = (figure := Plot(figsize=(7, sum(heights) + matrix_height), dpi=100, layout="constrained"))
    if table:  # in a subfigure, so that its long labels don't narrow the curves
        curves, matrix = figure.subfigures(
            2, 1, squeeze=False, height_ratios=[sum(heights), matrix_height]
        ).flat
    panels = curves.subplot_mosaic(rows, height_ratios=heights)
    if table:
        _plot_confusion(matrix.add_subplot(), table)
    for chart, axes in panels.items():
        lines = _plot_curves(axes, charts[chart], history)
        _label_chart(axes, chart, lines | (_plot_marks(axes, marks_of(run)) if chart == "loss" else {}))
    return figure


class LivePlot:
    """A quick plot of the loss and the first scores alone, for a run that is training.

    It reuses its axes, and runs no layout engine.
    """

    def __init__(self) -> None:
        self._figure = Plot(figsize=(7, 3), dpi=100)
        self._drawn: object = None
        self._panels: dict[str, Axes] = {}

    def png(self, history: History, marks: Sequence[Mark] = ()) -> bytes:
        charts = _by_chart(curves_of(history))
        scores = [chart for chart in charts if chart.startswith("scores/")][:_COLUMNS]
        charts = {chart: charts[chart] for chart in ["loss", *scores]}
        if is_new := (drawn := (charts, {mark.kind for mark in marks})) != self._drawn:
            self._drawn, self._panels = drawn, self._new_panels(_rows_of(charts))
        for chart, axes in self._panels.items():
            for line in list(axes.lines):
                line.remove()
            axes.relim()
            lines = _plot_curves(axes, charts[chart], history)
            lines |= _plot_marks(axes, marks) if chart == "loss" else {}
            if is_new:
                _label_chart(axes, chart, lines)
        with _render_lock:
            FigureCanvasAgg(self._figure).print_png(png := io.BytesIO(), pil_kwargs={"compress_level": 2})
        return png.getvalue()

    def _new_panels(self, rows: list[list[str]]) -> dict[str, Axes]:
        self._figure.clear()
        self._figure.set_figheight(height := 1 + 2 * len(rows))
        margins = {"left": 0.08, "right": 0.98, "bottom": 0.45 / height, "top": 1 - 0.3 / height}
        grid = {**margins, "wspace": 0.35, "hspace": 0.45, "height_ratios": [2, 1][: len(rows)]}
        return self._figure.subplot_mosaic(rows, gridspec_kw=grid)  # type: ignore[arg-type]


def overlay(runs: Mapping[str, BaseRun], by: str = "step") -> Plot:
    """Plots the loss and the scores of several runs on shared axes, by "step", "epoch" or "time"."""
    names, run_axes = compared_names(runs), {label: RunAxes(run) for label, run in runs.items()}
    columns = min(len(names), 2)
    rows = math.ceil(len(names) / columns)
    figure = Plot(figsize=(7, 2.6 * rows + 0.4), dpi=100, layout="constrained")
    for place, name in enumerate(names, 1):
        axes, lines = figure.add_subplot(rows, columns, place), {}
        for number, (label, run) in enumerate(runs.items()):
            series = run.history.between(name, first_step_of(run, runs))
            series = Series(run_axes[label].positions(series.steps, by), series.values)
            lines[label] = _plot_series(axes, Curve(name, name, colour_of(number), name == "loss"), series)
        write(axes.set_title("", loc="left"), name)
        _style_axes(axes, AXES[by])
        if name == "loss":
            _add_legend(axes, lines)
    return figure


def plot_range_test(test: Any) -> Plot:
    """Plots the loss of `run.find_lr()` against the learning rate."""
    figure = Plot(figsize=(7, 3), dpi=100, layout="constrained")
    axes = figure.add_subplot()
    _style_axes(axes, "learning rate")
    axes.set_title("Loss", loc="left", fontsize=10)
    axes.semilogx(test.lrs, test.losses, color=colour_of(0), linewidth=0.8, alpha=0.3)
    axes.semilogx(test.lrs, test.smoothed, color=colour_of(0), linewidth=1.4)
    # The losses that have diverged would flatten the rest.
    kept = test.losses[: max(int(test.smoothed.argmin()) + 1, len(test.losses) // 2)]
    span = np.ptp(kept) or 1.0
    axes.set_ylim(test.losses.min() - 0.05 * span, kept.max() + 0.3 * span)
    if test.suggestion:
        axes.axvline(test.suggestion, color=colour_of(1), label=f"suggestion: {test.suggestion:g}")
        axes.legend(fontsize=8, loc="lower left")
    return figure


def _by_chart(curves: list[Curve]) -> dict[str, list[Curve]]:
    charts: dict[str, list[Curve]] = {"loss": []}
    for curve in curves:
        if curve.chart != "size":
            charts.setdefault(curve.chart, []).append(curve)
    return charts


def _rows_of(charts: dict[str, list[Curve]]) -> list[list[str]]:
    """Lays out the loss across the top, and the other charts in rows beneath it. "." is an empty place."""
    others = [chart for chart in charts if chart != "loss"]
    columns = min(len(others), _COLUMNS) or 1
    others += ["."] * (-len(others) % columns)
    return [
        ["loss"] * columns,
        *(others[first : first + columns] for first in range(0, len(others), columns)),
    ]


def _plot_curves(axes: Axes, curves: list[Curve], history: History) -> dict[str, Line2D]:
    return {curve.name: _plot_series(axes, curve, history[curve.name]) for curve in curves}


def _plot_marks(axes: Axes, marks: Sequence[Mark]) -> dict[str, Line2D]:
    """Draws a line and a marker for each mark, and returns one marker of each kind for the legend."""
    markers = {}
    for mark in marks:
        marker, colour, name = _MARKS[mark.kind]
        axes.axvline(mark.step, color=colour, linewidth=0.8, alpha=0.6)
        place = {"transform": axes.get_xaxis_transform(), "clip_on": False}
        (markers[name],) = axes.plot(mark.step, 1, marker, color=colour, markersize=5, **place)  # type: ignore[arg-type]
    return markers


def _label_chart(axes: Axes, chart: str, lines: dict[str, Line2D]) -> None:
    title = "Loss" if chart == "loss" else chart.partition("/")[2]
    write(axes.set_title("", loc="left", fontsize=10, y=1), shortened(title, 26))  # a given y saves a search
    _style_axes(axes)
    axes.spines[["top", "right"]].set_visible(False)
    if len(lines) > (chart != "loss"):
        corner = "upper right" if chart == "loss" else "best"
        _add_legend(axes, lines, fontsize=8, ncols=2 if len(lines) > 3 else 1, loc=corner)


def _style_axes(axes: Axes, label: str = "step") -> None:
    axes.set_xlabel(label, fontsize=8)
    axes.locator_params(nbins=4)
    axes.locator_params(axis="x", integer=label == "step")
    axes.yaxis.get_offset_text().set_fontsize(8)
    axes.tick_params(labelsize=8)
    axes.grid(alpha=0.25)


def _add_legend(axes: Axes, lines: dict[str, Line2D], **options: Any) -> None:
    legend = axes.legend(list(lines.values()), [""] * len(lines), **options)
    for text, name in zip(legend.get_texts(), lines, strict=True):
        write(text, name)  # not as its label, which may not start with "_"


def _plot_series(axes: Axes, curve: Curve, series: Series) -> Line2D:
    """Plots one series. A long noisy one is faded, with its mean over each 1% of the steps on top."""
    points, window = downsample(series, _MAX_POINTS), len(series) // 100
    marker = "o" if len(points) <= _MAX_MARKERS else ""
    style = {"color": curve.colour, "zorder": 2 if curve.is_noisy else 3}
    (line,) = axes.plot(points.steps, points.values, marker + "-", label=curve.name, lw=1.2, ms=3, **style)  # type: ignore[arg-type]
    if not curve.is_noisy or window < 2:
        return line
    line.set(alpha=0.3, linewidth=0.8)
    means = bucket_means(series, window)
    return axes.plot(means.steps, means.values, color=curve.colour, linewidth=1.4)[0]


def _plot_confusion(axes: Axes, table: dict[str, Any]) -> None:
    """Draws the matrix or, if there are too many classes to name, its part with the most mistakes."""
    classes, cells = table["classes"], table["cells"]
    mistakes, totals = np.zeros(len(classes)), np.zeros(len(classes))
    for cell in cells:
        totals[cell["actual"]] += cell["count"]
        mistakes[[cell["actual"], cell["predicted"]]] += cell["count"] * (cell["actual"] != cell["predicted"])
    kept = np.sort(np.argsort(-mistakes, kind="stable")[:_MAX_CLASSES]).tolist()
    places, shares = {label: place for place, label in enumerate(kept)}, np.zeros((len(kept), len(kept)))
    for cell in cells:
        row, column = places.get(cell["actual"]), places.get(cell["predicted"])
        if row is not None and column is not None:
            shares[row, column] = cell["count"] / totals[cell["actual"]]
            if len(kept) <= _MAX_NUMBERED_CLASSES:
                axes.text(column, row, cell["count"], ha="center", va="center", fontsize=7)
    axes.imshow(np.sqrt(shares), cmap="Blues", vmin=0, vmax=1.8)
    part = f": the {len(kept)} most confused of {len(classes):,} classes" if len(kept) < len(classes) else ""
    axes.set_title(f"Confusion matrix{part}", loc="left", fontsize=10)
    axes.set_xlabel("predicted", fontsize=8)
    axes.set_ylabel("actual", fontsize=8)
    names = [shortened(classes[label], 24) for label in kept]
    for axis, rotation in ((axes.xaxis, 90), (axes.yaxis, 0)):
        axis.set_ticks(range(len(names)), names, rotation=rotation, parse_math=False, fontsize=7)
        for text, name in zip(axis.get_ticklabels(), names, strict=True):
            write(text, name)
