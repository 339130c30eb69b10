"""A review of labels in standard ipywidgets, one sample at a time."""

import ipywidgets as widgets

from batchscope.labels.issues import LabelIssues

from .. import markup
from ..assets import Json
from ..label_backend import LabelBackend
from .components import Field, button, row, set_html, set_visible, with_styles
from .tabs import result_of


class PlainLabelsPanel(widgets.VBox):
    """The next sample with a doubtful label, and the buttons that decide on it."""

    def __init__(self, issues: LabelIssues) -> None:
        super().__init__()
        self._backend, self._place = LabelBackend(self, issues), 0
        self._page: Json = {}
        self._about, self._card, self._notices = widgets.HTML(), widgets.HTML(), widgets.HTML()
        self._label = Field(widgets.Dropdown, "Label", 240, self._show_nothing)
        self._relabelling = row(self._label.widget, button("Relabel", self._decide, "relabel"))
        tools = row(
            button("Previous", self._move_by, -1),
            button("Next", self._move_by, 1),
            *(button(action.title(), self._decide, action) for action in ("keep", "skip")),
            self._relabelling,
        )
        self.children = with_styles(self._about, tools, self._notices, self._card)
        self._load(0, 0)

    def _load(self, page: int, place: int) -> None:
        if answer := result_of(self._backend.answer("suspects", {"page": page}), self._notices):
            self._page, self._place = answer, place % len(answer["cards"])
            self._show()

    def _move_by(self, places: int) -> None:
        page, place = self._page, self._place + places
        if place in range(len(page["cards"])):
            self._place = place
        elif page["page"] + places in range(page["pages"]):
            self._load(page["page"] + places, min(places, 0))
        self._show()

    def _decide(self, action: str) -> None:
        card = self._page["cards"][self._place]
        label = card["choices"][self._label.value] if action == "relabel" else None
        details = {"row": card["row"], "action": action, "label": label}
        if answer := result_of(self._backend.answer("decide", details), self._notices):
            self._page |= answer
            self._move_by(1)

    def _show(self) -> None:
        page, card = self._page, self._page["cards"][self._place]
        choices, decided = card["choices"], page["decided"].get(str(card["sample"]["index"]), "")
        self._label.set(choices.index(card["suggested"] or choices[0]) if choices else None, choices)
        set_visible(self._relabelling, choices)
        set_html(self._about, markup.tag("b", page["about"]), f" This is number {card['row'] + 1:,}.")
        set_html(self._notices, *markup.hints(*page["warnings"]))
        lines = (
            markup.div("bs-finding", card["finding"]),
            markup.history(card["history"]),
            markup.div("bs-decision", decided),
        )
        set_html(self._card, markup.cards([{**card, "loss": card["score"]}]), *lines)

    def _show_nothing(self) -> None:
        """A label that is chosen counts only with the button."""
