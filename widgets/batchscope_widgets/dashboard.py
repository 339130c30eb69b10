"""The live dashboard of a run, as a canvas widget. `static/dashboard.js` draws it."""

from collections.abc import Callable
from typing import Any
from weakref import WeakMethod

import traitlets

from batchscope.session.base_run import BaseRun
from batchscope.session.marks import marks_of

from .assets import BUNDLES, Json, read_static
from .canvas_widget import CanvasWidget
from .curves import SeriesSender, curves_of, downsample
from .status import exhibits_of, exhibits_version, findings_of

_PREVIEW_POINTS = 600


class Dashboard(CanvasWidget):
    """Sends a run's status and curves to the browser, and passes the browser's messages to `on_message`."""

    _esm = read_static(*BUNDLES["dashboard"])

    status = traitlets.Dict().tag(sync=True)
    findings = traitlets.List[Any]().tag(sync=True)
    diagnosis = traitlets.Dict().tag(sync=True)
    marks = traitlets.List[Any]().tag(sync=True)
    exhibits = traitlets.List[Any]().tag(sync=True)
    # A few points of each curve, to draw until the kernel is free to send them all.
    preview = traitlets.List[Any]().tag(sync=True)

    def __init__(self, run: BaseRun, on_message: Callable[[Json], None]) -> None:
        super().__init__()
        self._sender = SeriesSender(run.history, run.step)
        self._exhibits_version: object = None
        listener = WeakMethod(on_message)  # widgets live for ever, and must not keep a model in memory
        self.listen(lambda message: (method := listener()) and method(message))

    def update(self, run: BaseRun, status: Json, diagnosis: Json, from_the_start: bool = False) -> None:
        """Sends what is new, or with `from_the_start` every point."""
        if from_the_start:
            self._sender.reset()
        # Sending is most of what a refresh costs, so in training the status goes with the points.
        with_status = status["state"] == self.status.get("state") == "running"
        for message, buffers in self._sender.messages(status["step"]):
            self.send({**message, "status": status} if with_status else message, buffers)
        if (version := exhibits_version(run)) != self._exhibits_version:
            self._exhibits_version, self.exhibits = version, exhibits_of(run)
        self.findings, self.diagnosis = findings_of(run, diagnosis["report"]), diagnosis
        self.marks = list(map(vars, marks_of(run)))
        if not with_status:
            self.status = status

    def update_preview(self, run: BaseRun) -> None:
        preview = []
        for curve in curves_of(run.history):
            points = downsample(run.history[curve.name], _PREVIEW_POINTS)
            preview.append([curve._asdict(), points.steps.tolist(), points.values.tolist()])
        self.preview = preview
