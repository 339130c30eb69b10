"""The standard ipywidgets that show an inspector, a report or a gallery as a cell's value."""

from typing import Any

import ipywidgets as widgets

from batchscope.detection.galleries import GalleryContent
from batchscope.diagnosis.checks.report import Report
from batchscope.diagnosis.learning.diagnose import LearningReport
from batchscope.inspecting.reader_debugger import ReaderDebugger
from batchscope.labels.issues import LabelIssues
from batchscope.session.compare import Comparison

from .. import markup
from ..assets import Json
from ..compared_curves import AXES
from ..gallery_backend import GalleryBackend
from ..inspector_backend import INITIAL_REQUESTS, InspectorBackend, replay_for, tabs_for
from ..payloads import report_payload
from .components import Field, button, html, row, set_html, set_visible, with_styles
from .findings import report_parts
from .labels import PlainLabelsPanel
from .tabs import Cards, Tabs, result_of


class PlainInspectorPanel(widgets.VBox):
    """An inspector, such as a batch or a trace, in its tab."""

    def __init__(self, shown: Any) -> None:
        super().__init__()
        request = INITIAL_REQUESTS[type(shown)]
        self._tabs = Tabs(InspectorBackend(self, lambda: replay_for(shown), shown), tabs_for(shown))
        self._tabs.ask(*request)
        self.children = with_styles(self._tabs.widget)
        if isinstance(shown, ReaderDebugger):
            shown.on_move.append(lambda: self._tabs.ask(*request))


class PlainReportPanel(widgets.VBox):
    """What `bs.check` or `run.diagnose()` found. Samples and layers open in the inspectors."""

    def __init__(self, report: Report | LearningReport) -> None:
        super().__init__()
        self._tabs = Tabs(InspectorBackend(self, lambda: report._replay), [])
        self.children = with_styles(*report_parts(report_payload(report), self._tabs), self._tabs.widget)


class PlainGalleryPanel(widgets.VBox):
    """Pages of detection images, with filters."""

    def __init__(self, gallery: GalleryContent) -> None:
        super().__init__()
        self._backend = GalleryBackend(self, gallery)
        self._tabs = Tabs(self._backend, [])
        self._cards, self._summary = Cards(self._show_page, self._open_sample), widgets.HTML()
        self._enlarged, self._has_reader = widgets.HTML(), gallery.data is not None
        self._filters = {
            name: Field(widgets.Dropdown, name, 200, self._show_page, options=choices)
            for name, choices in gallery.filters.items()
        }
        self._confidence = Field(
            widgets.FloatSlider, "Confidence", 300, self._show_page, max=1, step=0.01, continuous_update=False
        )
        self._confidence.set(gallery.confidence or 0.0)
        set_visible(self._confidence.widget, gallery.confidence is not None)
        self._show_page()
        tools = row(*(field.widget for field in (*self._filters.values(), self._confidence)))
        title = html(markup.tag("b", gallery.title))
        self.children = with_styles(
            self._summary, title, tools, self._cards.widget, self._enlarged, self._tabs.widget
        )

    def _settings(self) -> Json:
        choices = {name: field.value for name, field in self._filters.items()}
        return {"choices": choices, "confidence": self._confidence.value}

    def _open_sample(self, sample: Json) -> None:
        answer = self._backend.answer("enlarged", {**self._settings(), "index": sample["index"]})
        if card := result_of(answer, self._enlarged):
            set_html(self._enlarged, markup.enlarged(card))
        if self._has_reader:
            self._tabs.open_sample(sample)

    def _show_page(self, page: int = 0) -> None:
        details = {**self._settings(), "page": page}
        set_html(self._enlarged)
        if result := result_of(self._backend.answer("gallery", details), self._summary):
            self._cards.render(result)
            set_html(self._summary, markup.detection_scores(result["summary"]) if result["summary"] else "")


class PlainComparisonPanel(widgets.VBox):
    """Several runs' curves, scores and settings, with a button that takes in their newest steps."""

    def __init__(self, comparison: Comparison) -> None:
        super().__init__()
        self._comparison, self._picture, self._table = comparison, widgets.Image(format="png"), widgets.HTML()
        self._axis = Field(widgets.Dropdown, "By", 120, self._draw, options=list(AXES))
        self._draw()
        self.children = with_styles(
            row(self._axis.widget, button("Refresh", self._draw)), self._picture, self._table
        )

    def _draw(self) -> None:
        from ..figure import overlay  # matplotlib loads slowly

        self._picture.value = overlay(self._comparison.runs, self._axis.value)._repr_png_()
        set_html(self._table, markup.div("bs-compared", markup.table(*self._comparison._rows())))


PANELS: dict[type, Any] = {
    Comparison: PlainComparisonPanel,
    Report: PlainReportPanel,
    LearningReport: PlainReportPanel,
    GalleryContent: PlainGalleryPanel,
    LabelIssues: PlainLabelsPanel,
    object: PlainInspectorPanel,
}
