"""Findings and reports in standard ipywidgets."""

from collections.abc import Callable
from typing import Any

import ipywidgets as widgets

from .. import markup
from ..assets import Json
from .components import button, html, row, set_html, set_visible
from .tabs import Tabs, inspect_buttons


class PlainFindings:
    """A dashboard's findings, and its Diagnose button with the report."""

    def __init__(self, tabs: Tabs, on_message: Callable[[Json], None]) -> None:
        self._tabs, self._on_message = tabs, on_message
        self._shown: object = None
        self._diagnose = button("Diagnose", on_message, {"diagnosis": "start"})
        self._stop = button("Stop diagnosing", on_message, {"diagnosis": "stop"}, is_urgent=True)
        self._close = button("Close the report", on_message, {"diagnosis": "close"})
        self._hint, self._cards = widgets.HTML(), widgets.VBox()
        self.buttons = [self._diagnose, self._stop, self._close]
        self.widget = widgets.VBox([self._hint, self._cards])

    def update(self, findings: list[Json], diagnosis: Json, status: Json) -> None:
        progress, report = diagnosis["progress"], diagnosis["report"]
        self._diagnose.disabled = not status["step"]
        set_visible(self._diagnose, not (progress or status["isBlocked"]))
        set_visible(self._stop, progress)
        set_visible(self._close, report)
        set_visible(self._cards, not progress)
        set_html(self._hint, *markup.hints(progress or diagnosis["note"]))
        if (shown := (findings, report, status["canDismiss"], status["inspects"])) != self._shown:
            self._shown, tabs = shown, self._tabs if status["inspects"] else None
            cards = (_card(each, tabs, self._dismiss(each, status["canDismiss"])) for each in findings)
            self._cards.children = [*cards, *(report_parts(report, tabs) if report else ())]

    def _dismiss(self, card: Json, can_dismiss: bool) -> list[Any]:
        message = {"press": "dismiss", "value": card["kind"]}
        return [button("Dismiss", self._on_message, message)] if can_dismiss else []


def report_parts(report: Json, tabs: Tabs | None) -> list[Any]:
    """Returns the widgets of a report of `bs.check` or `run.diagnose()`. Its buttons open in `tabs`."""
    return [
        html(markup.tag("b", report["title"])),
        *(_card(card, tabs, []) for card in report["faults"]),
        *(html(markup.div("bs-figure", *markup.depiction(each))) for each in report["figures"]),
        html(*map(markup.section, report["sections"])),
    ]


def _card(card: Json, tabs: Tabs | None, actions: list[Any]) -> Any:
    links = inspect_buttons(card, tabs) if tabs else []
    return widgets.VBox([html(markup.fault(card)), row(*actions, *links)])
