"""The canvas widgets that show an inspector, a report or a gallery as a cell's value."""

from typing import Any

import traitlets

from batchscope.detection.galleries import GalleryContent
from batchscope.diagnosis.checks.report import Report
from batchscope.diagnosis.learning.diagnose import LearningReport
from batchscope.inspecting.reader_debugger import ReaderDebugger
from batchscope.labels.issues import LabelIssues
from batchscope.session.compare import Comparison
from batchscope.store.folder import RunFolderError

from .assets import BUNDLES, Json, read_static
from .canvas_widget import CanvasWidget
from .compared_curves import compared_curves, version_of
from .gallery_backend import GalleryBackend
from .inspector_backend import INITIAL_REQUESTS, InspectorBackend, replay_for, tabs_for
from .label_backend import LabelBackend
from .payloads import report_payload


class _Panel(CanvasWidget):
    """A widget whose first content comes with it, so that it shows though the kernel is busy."""

    initial = traitlets.Dict().tag(sync=True)


class InspectorPanel(_Panel):
    """An inspector, such as a batch or a trace, in its tab. `static/inspector_panel.js` draws it."""

    _esm = read_static(*BUNDLES["inspector"])

    def __init__(self, shown: Any) -> None:
        super().__init__()
        self._backend = InspectorBackend(self, lambda: replay_for(shown), shown)
        self._tab, self._question, self._details = INITIAL_REQUESTS[type(shown)]
        self._tabs = tabs_for(shown)
        self._is_serving = False
        self.listen(self._serve)
        self._sync()
        if isinstance(shown, ReaderDebugger):
            shown.on_move.append(self._sync)

    def _serve(self, message: Json) -> None:
        was_serving, self._is_serving = self._is_serving, True
        try:
            self._backend.serve(message)
        finally:
            self._is_serving = was_serving

    def _sync(self) -> None:
        """Sends the inspector's state, unless the browser moved it and so gets an answer anyway."""
        if not self._is_serving:
            answer = self._backend.answer(self._question, self._details)
            self.initial = {"tab": self._tab, "tabs": self._tabs, **answer}


class ReportPanel(_Panel):
    """What `bs.check` or `run.diagnose()` found. `static/report_panel.js` draws it."""

    _esm = read_static(*BUNDLES["report"])

    def __init__(self, report: Report | LearningReport) -> None:
        super().__init__(initial=report_payload(report))
        self.listen(InspectorBackend(self, lambda: report._replay).serve)


class GalleryPanel(_Panel):
    """Pages of detection images, with filters. `static/gallery_panel.js` draws it."""

    _esm = read_static(*BUNDLES["gallery"])

    def __init__(self, gallery: GalleryContent) -> None:
        super().__init__()
        backend = GalleryBackend(self, gallery)
        self.listen(backend.serve)
        choices = {name: each[0] for name, each in gallery.filters.items()}
        first_page = backend.answer("gallery", {"choices": choices, "confidence": gallery.confidence})
        settings = {name: getattr(gallery, name) for name in ("title", "filters", "confidence")}
        self.initial = {**settings, "hasReader": gallery.data is not None, **first_page}


class LabelsPanel(_Panel):
    """Samples with doubtful labels, to be reviewed. `static/labels_panel.js` draws it."""

    _esm = read_static(*BUNDLES["labels"])

    def __init__(self, issues: LabelIssues) -> None:
        super().__init__()
        backend = LabelBackend(self, issues)
        self.listen(backend.serve)
        self.initial = backend.answer("suspects", {})


class ComparisonPanel(CanvasWidget):
    """Several runs' curves, scores and settings. `static/comparison_panel.js` draws it, and asks for news."""

    _esm = read_static(*BUNDLES["comparison"])

    shown = traitlets.Dict().tag(sync=True)

    def __init__(self, comparison: Comparison) -> None:
        super().__init__()
        self._comparison = comparison
        self._version: object = None
        self._update()
        self.listen(self._send_news)

    def _update(self) -> None:
        runs = self._comparison.runs
        if (version := version_of(runs)) != self._version:
            is_over = all(run.state == "finished" for run in runs.values())
            self.shown = {
                "curves": compared_curves(runs),
                "rows": self._comparison._rows(),
                "isOver": is_over,
            }
            self._version = version

    def _send_news(self, _message: Json) -> None:
        try:
            self._update()
        except RunFolderError as error:  # a run's folder has been taken by another
            self.shown = {**self.shown, "isOver": True, "error": str(error)}
        self.send({"news": True})


PANELS: dict[type, Any] = {
    Comparison: ComparisonPanel,
    Report: ReportPanel,
    LearningReport: ReportPanel,
    GalleryContent: GalleryPanel,
    LabelIssues: LabelsPanel,
    object: InspectorPanel,
}
