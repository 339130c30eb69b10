"""Shows a run as text and a picture: all there is without widgets, and what a saved notebook keeps."""

import threading
import time
from typing import TYPE_CHECKING

from batchscope.session.base_run import BaseRun
from batchscope.session.marks import marks_of
from batchscope.session.summary import scores_of

from .outputs import Bundle, Output, image_bundle, text_bundle
from .status import exhibits_version, finding_line, smoothed_loss, status_of

if TYPE_CHECKING:
    from .figure import LivePlot

_TIME_SHARE = 0.025  # of the time, which training would otherwise have
_FIRST_DELAY, _MIN_GAP = 2.0, 1.0  # seconds
_SLOWER_IF_HIDDEN = 10  # beneath a dashboard the picture is only for a notebook that is saved in mid-run


class PlotRenderer:
    """Renders a run's curves to `png`. The longer a picture takes, the longer it waits before the next."""

    def __init__(self, run: BaseRun) -> None:
        self._run = run
        self._rendered: object = None
        self._rendered_at, self._gap = 0.0, 0.0
        self._live_plot: LivePlot | None = None
        self._lock = threading.Lock()
        self.png: bytes | None = None

    def postpone(self) -> None:
        """Delays the next picture: a widget may yet report back, and a short run needs only its last one."""
        self._rendered_at, self._gap = time.monotonic(), max(self._gap, _FIRST_DELAY)

    def render_if_due(self, is_hidden: bool = False) -> None:
        if time.monotonic() >= self._rendered_at + self._gap * (_SLOWER_IF_HIDDEN if is_hidden else 1):
            self.render()

    def render(self) -> None:
        """Renders the curves now, unless nothing has changed."""
        run, history = self._run, self._run.history
        version = (run.step, state := run.state, exhibits_version(run), marks := marks_of(run))
        if version == self._rendered or not (run.step or self.png):
            return
        from .figure import LivePlot, plot  # not timed: the run's last picture would import it anyway

        with self._lock:
            started = time.monotonic()
            if state == "running":
                self._live_plot = self._live_plot or LivePlot()
                self.png = self._live_plot.png(history, marks)
                self._rendered_at = time.monotonic()
                self._gap = max((self._rendered_at - started) / _TIME_SHARE, _MIN_GAP)
            else:
                self.png = plot(run)._repr_png_()
            self._rendered = version


class StaticOutput:
    """The text output and the picture output that follow a run's dashboard, or replace it."""

    def __init__(self, run: BaseRun, renderer: PlotRenderer) -> None:
        self._run, self._renderer = run, renderer
        self._text, self._picture = Output(), Output()
        self._has_picture = False

    def show(self, with_picture: bool) -> None:
        if self._run.state != "running":  # earlier cells keep what they have shown
            self._text, self._picture, self._has_picture = Output(), Output(), False
        self._text.add(_summary(self._run))
        if with_picture:
            self._has_picture = True
            self._picture.add(image_bundle(self._renderer.png))

    def refresh(self, is_hidden: bool = False) -> bool:
        """Updates the text, and the picture if that is due. It tells whether the picture has changed."""
        self._text.replace(_summary(self._run))
        earlier = self._picture.shown
        if self._has_picture:
            self._renderer.render_if_due(is_hidden)
            self._picture.replace(image_bundle(self._renderer.png))
        return self._picture.shown is not earlier

    def finish(self) -> None:
        if self._has_picture:
            self._renderer.render()
        self.refresh()

    def bundles(self) -> dict[str, Bundle]:
        """Returns what each output shows, by its id."""
        return {output.id: output.shown for output in (self._text, self._picture) if output.shown}


def _summary(run: BaseRun) -> Bundle:
    """Returns the run's state as text.

    Once the run has stopped it holds no timings, so that it is the same from run to run.
    """
    status = status_of(run)
    lines = [f"{status['label']} · {status['place']}", _metrics(run)]
    if status["state"] == "running":
        facts = [*(status["evaluation"] or ())[:1], *(" ".join(fact) for fact in status["facts"])]
        lines += [" · ".join(facts), *map(_row, status["ranks"])]
    lines += [status["news"], *map(finding_line, run.findings), str(run.fault or "")]
    return text_bundle("\n".join(filter(None, lines)))


def _metrics(run: BaseRun) -> str:
    """Returns the smoothed loss and the latest scores as one line."""
    values = smoothed_loss(run) | scores_of(run)
    return " · ".join(f"{name} {value:#.4g}" for name, value in values.items())


def _row(cells: list[str]) -> str:
    return "  ".join(f"{cell:<10}" for cell in cells)
