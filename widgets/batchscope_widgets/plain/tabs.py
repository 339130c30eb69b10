"""The inspectors' tabs in standard ipywidgets."""

from collections.abc import Callable, Sequence
from typing import Any

import ipywidgets as widgets

from .. import markup
from ..assets import Json
from ..inspector_backend import ALL_TABS, STEP_TABS, InspectorBackend
from .components import Field, button, row, set_html, set_visible
from .layers import LayersTab


class Cards:
    """A page of samples. `show_page` is called with a page's number, and `open_sample` with a sample."""

    def __init__(self, show_page: Callable[[int], None], open_sample: Callable[[Json], None]) -> None:
        self._show_page, self._open_sample = show_page, open_sample
        self.shown: Json = {}
        self._about, self._grid = widgets.HTML(), widgets.HTML()
        self._buttons = [button("Previous page", self._move_by, -1), button("Next page", self._move_by, 1)]
        self.chooser = Field(widgets.Dropdown, "Open sample", 260, self._choose)
        self.widget = widgets.VBox([row(self.chooser.widget, *self._buttons, self._about), self._grid])

    def render(self, answer: Json) -> None:
        self.shown = answer
        page, pages, about = answer["page"], answer["pages"], answer["about"]
        for page_button, end in zip(self._buttons, (0, pages - 1), strict=True):
            page_button.disabled = page == end
            set_visible(page_button, pages > 1)
        self.chooser.set(0, ["", *(card["name"] for card in answer["cards"])])
        set_html(self._about, f"Page {page + 1} of {pages}. {about}" if pages > 1 else about)
        set_html(self._grid, markup.cards(answer["cards"]))

    def _move_by(self, pages: int) -> None:
        self._show_page(min(max(self.shown["page"] + pages, 0), self.shown["pages"] - 1))

    def _choose(self) -> None:
        if self.chooser.value:
            self._open_sample(self.shown["cards"][self.chooser.value - 1]["sample"])


class Tabs:
    """The inspectors, as tabs. Three of them share one step, and the Layers tab shows the whole run."""

    def __init__(self, backend: InspectorBackend, names: Sequence[str] = ALL_TABS) -> None:
        self._backend, self._current = backend, ""
        self._step: int | None = None
        self._buttons = {name: button(name.title(), self.open, name) for name in names}
        self._step_field = Field(widgets.IntText, "Step", 130, self._select)
        self._part = Field(widgets.Dropdown, "Micro-batch", 150, self.reload)
        choices = [("Current", "current"), ("Of this step", "step")]
        self._weights = Field(widgets.Dropdown, "Weights", 180, self.reload, options=choices)
        set_visible(self._weights.widget, False)
        self._stepper = row(
            self._step_field.widget,
            button("Earlier", self._step_by, -1),
            button("Later", self._step_by, 1),
            button("Newest", self._step_to, None),
            self._part.widget,
            self._weights.widget,
        )
        self._cards = Cards(self._show_page, self.open_sample)
        self._history = Field(widgets.Dropdown, "History of", 260, self._show_history)
        self._layers = LayersTab(self._show_layers, self._open_layer)
        self._tree, self._sides, self._notices = widgets.HTML(), widgets.HTML(), widgets.HTML()
        show_values = button("Show values", self.ask, "shapes", "tree", {"values": True})
        self._against = Field(widgets.Text, "Compare with step", 190, self._compare, continuous_update=False)
        self._close = button("Close the comparison", self.ask, "shapes", "tree", {"against": None})
        self._bodies = {
            "batch": widgets.VBox([self._cards.widget, self._history.widget]),
            "shapes": widgets.VBox([row(show_values, self._against.widget, self._close), self._tree]),
            "reader": widgets.VBox([self._reader_tools(), self._sides]),
            "layers": self._layers.widget,
        }
        self._body = widgets.VBox()
        self.widget = widgets.VBox([row(*self._buttons.values(), self._stepper), self._notices, self._body])
        set_visible(self._stepper, False)

    def open(self, name: str, details: Json | None = None) -> None:
        """Opens a tab at the current step, or at what `details` names, such as a step or a sample."""
        if name == "layers":
            self._show_layers(self._layers.map.value)
            return
        if len(self._buttons) == 1 and details is None:
            return  # there may be no run to ask
        part = (self._part.value or 0) if details is None else 0
        place = {"part": part, "weights": self._weights.value}
        defaults = {"batch": {**place, "with_losses": True}, "shapes": place, "reader": {}}
        if name == "batch" and "shapes" not in self._buttons:  # a ranking
            self._show_page(0)
        else:
            self.ask(name, name, {"step": self._step, **defaults[name], **(details or {})})

    def reload(self) -> None:
        """Loads the open tab again, if there is one."""
        if self._current:
            self.open(self._current)

    def offer_steps(self, has_task: bool, can_replay: bool) -> None:
        """Shows or hides the tabs that rebuild a step, and the choice of that step's own weights."""
        for name in STEP_TABS:
            set_visible(self._buttons[name], has_task)
        set_visible(self._weights.widget, can_replay)

    def show_progress(self, text: str) -> None:
        set_html(self._notices, *markup.hints(text))

    def ask(self, name: str, question: str, details: Json) -> None:
        """Asks the backend a question, and shows the answer in the tab `name`."""
        question = "layers_picture" if question == "layers" else question  # there is no canvas to draw on
        if (answer := result_of(self._backend.answer(question, details), self._notices)) is None:
            return
        self._current, self._body.children = name, [self._bodies[name]]
        for each, tab in self._buttons.items():
            tab.button_style = "primary" if each == name else ""
        self._update_stepper(answer)
        set_html(self._notices, *markup.hints(*answer["warnings"]))
        if name == "batch":
            self._cards.render(answer)
            self._history.set(0, ["", *(card["name"] for card in answer["cards"])])
            set_visible(self._history.widget, answer["hasHistories"])
        elif name == "shapes":
            self._render_tree(answer)
        elif name == "layers":
            self._layers.render(answer)
        else:
            self._render_stage(answer)

    def _update_stepper(self, answer: Json) -> None:
        self._step, parts = answer.get("step"), answer.get("parts", 1)
        self._step_field.set(self._step or 0)
        self._part.set(answer.get("part", 0), list(map(str, range(parts))))
        set_visible(self._stepper, self._step is not None)
        set_visible(self._part.widget, parts > 1)

    def _render_tree(self, answer: Json) -> None:
        against = answer["against"]
        self._against.set("" if not against or against["step"] is None else str(against["step"]))
        set_visible(self._against.widget, "step" in answer)
        set_visible(self._close, against)
        set_html(self._tree, markup.tree(answer))

    def _compare(self) -> None:
        typed = self._against.value.strip()
        self.ask("shapes", "tree", {"against": int(typed) if typed.isdecimal() else typed or None})

    def _select(self) -> None:
        self._step_to(self._step_field.value)

    def _step_by(self, steps: int) -> None:
        self._step_to(max((self._step or 0) + steps, 0))

    def _step_to(self, step: int | None) -> None:
        self.open(self._current, {"step": step})

    def _show_page(self, page: int) -> None:
        self.ask("batch", "page", {"page": page, "with_losses": True})

    def _show_history(self) -> None:
        if self._history.value:
            sample = self._cards.shown["cards"][self._history.value - 1]["sample"]
            if history := result_of(self._backend.answer("history", {"sample": sample}), self._notices):
                set_html(self._notices, markup.history(history))

    def _show_layers(self, name: str) -> None:
        self.ask("layers", "layers", {"name": name})

    def _open_layer(self, place: Json) -> None:
        self.open("shapes", place)

    def open_sample(self, sample: Json) -> None:
        self.open("reader", {"sample": sample})

    def _reader_tools(self) -> Any:
        self._index = Field(widgets.IntText, "Sample index", 180, self._go_to_index)
        self._samples = Field(widgets.Dropdown, "Sample", 220, self._go_to_sample)
        self._stages = Field(widgets.Dropdown, "Stage", 200, self._move_stage)
        return row(
            *(field.widget for field in (self._index, self._samples, self._stages)),
            button("Back", self._move_stage, -1),
            button("Next", self._move_stage, 1),
            button("Try another seed", self.ask, "reader", "redraw", {}),
            button("As trained", self.ask, "reader", "redraw", {"seed": 0}),
            button("Run until error", self.ask, "reader", "until", {}),
            button("Profile", self._profile),
        )

    def _render_stage(self, answer: Json) -> None:
        self._index.set(answer["index"] or 0)
        set_visible(self._index.widget, answer["index"] is not None)
        self._samples.set(answer["row"], [name for _, name in answer["samples"]])
        self._stages.set(answer["position"], [each["name"] for each in answer["stages"]])
        set_html(self._sides, *markup.stage(answer))

    def _go_to_index(self) -> None:
        self.ask("reader", "go", {"step": self._index.value})

    def _go_to_sample(self) -> None:
        self.ask("reader", "go", {"sample": self._samples.value})

    def _move_stage(self, stages: int = 0) -> None:
        position = min(max(self._stages.value + stages, 0), len(self._stages.widget.options) - 1)
        self.ask("reader", "go", {"stage": position})

    def _profile(self) -> None:
        if profile := result_of(self._backend.answer("profile", {}), self._notices):
            rows = [(name, f"{seconds * 1000:.2f} ms") for name, seconds in profile["stages"]]
            set_html(self._notices, markup.table((), *rows), profile["summary"])


def result_of(answer: Json, notices: Any) -> Any:
    """Returns the result in a backend's answer, or shows its error in `notices` and returns `None`."""
    if "error" in answer:
        set_html(notices, *markup.hints(answer["error"]))
    return answer.get("result")


def inspect_buttons(card: Json, tabs: Tabs) -> list[Any]:
    """Returns the buttons that open a fault's sample or step in the inspectors."""
    return [button(label, tabs.open, tab, details) for label, tab, details in card["links"]]
