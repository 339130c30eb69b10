"""The three inspectors, as tabs that share one step."""

from collections.abc import Callable, Sequence
from typing import Any

import ipywidgets as widgets

from ..files import Json
from ..inspectors import Inspectors
from . import markup
from .parts import Field, button, reveal, row, write


class Cards:
    """A page of samples. `turn` is given a page's number, and `read` a sample."""

    def __init__(self, turn: Callable[[int], None], read: Callable[[Json], None]) -> None:
        self._turn, self._read = turn, read
        self._shown: Json = {}
        self._about, self._grid = widgets.HTML(), widgets.HTML()
        self._turners = [button("Previous page", self._turn_by, -1), button("Next page", self._turn_by, 1)]
        self.chooser = Field(widgets.Dropdown, "Read", 220, self._choose)
        self.widget = widgets.VBox([row(self.chooser.widget, *self._turners, self._about), self._grid])

    def paint(self, answer: Json, about: str) -> None:
        self._shown, page, pages = answer, answer["page"], answer["pages"]
        for turner, end in zip(self._turners, (0, pages - 1), strict=True):
            turner.disabled = page == end
            reveal(turner, pages > 1)
        self.chooser.set(
            0, ["", *(markup.short_source(card["sample"]["source"]) for card in answer["cards"])]
        )
        write(self._about, f"Page {page + 1} of {pages}. " * (pages > 1), about)
        write(self._grid, markup.cards(answer["cards"]))

    def _turn_by(self, pages: int) -> None:
        self._turn(min(max(self._shown["page"] + pages, 0), self._shown["pages"] - 1))

    def _choose(self) -> None:
        if self.chooser.value:
            self._read(self._shown["cards"][self.chooser.value - 1]["sample"])


class Tabs:
    def __init__(self, inspectors: Inspectors, names: Sequence[str] = ("batch", "shapes", "reader")) -> None:
        self._inspectors, self._current = inspectors, ""
        self._step: int | None = None
        self._stage: Json = {}
        self._buttons = {name: button(name.title(), self.open, name) for name in names}
        self._step_field = Field(widgets.IntText, "Step", 130, self._select)
        self._part = Field(widgets.Dropdown, "Part", 100, self._reopen)
        self._stepper = row(
            self._step_field.widget,
            button("Earlier", self._step_by, -1),
            button("Later", self._step_by, 1),
            button("Newest", self._step_to, None),
            self._part.widget,
        )
        self._cards = Cards(self._turn, self._read)
        self._tree, self._sides, self._notices = widgets.HTML(), widgets.HTML(), widgets.HTML()
        self._bodies = {
            "batch": self._cards.widget,
            "shapes": widgets.VBox(
                [button("With values", self.ask, "shapes", "tree", {"values": True}), self._tree]
            ),
            "reader": widgets.VBox([self._reader_tools(), self._sides]),
        }
        self._body = widgets.VBox()
        self.widget = widgets.VBox([row(*self._buttons.values(), self._stepper), self._notices, self._body])
        reveal(self._stepper, False)

    def open(self, name: str, details: Json | None = None) -> None:
        """`details` are the question's, such as a step or a sample."""
        if len(self._buttons) == 1 and details is None:
            return  # there may be no run to ask
        part = self._part.value or 0 if details is None else 0
        asked = {"batch": {"part": part, "with_losses": True}, "shapes": {"part": part}, "reader": {}}[name]
        if name == "batch" and "shapes" not in self._buttons:  # a ranking
            self._turn(0)
        else:
            self.ask(name, name, {"step": self._step, **asked, **(details or {})})

    def ask(self, name: str, question: str, details: Json) -> None:
        if (answer := self._answer(question, details)) is None:
            return
        self._current, self._body.children = name, [self._bodies[name]]
        for each, tab in self._buttons.items():
            tab.button_style = "primary" if each == name else ""
        self._take_place(answer)
        write(self._notices, *markup.hints(*answer["warnings"]))
        if name == "batch":
            self._cards.paint(answer, answer["about"])
        elif name == "shapes":
            write(self._tree, markup.tree(answer))
        else:
            self._paint_stage(answer)

    def _answer(self, question: str, details: Json) -> Any:
        answer = self._inspectors.answer(question, details)
        if "error" in answer:
            write(self._notices, *markup.hints(answer["error"]))
        return answer.get("result")

    def _take_place(self, answer: Json) -> None:
        self._step, parts = answer.get("step"), answer.get("parts", 1)
        self._step_field.set(self._step or 0)
        self._part.set(answer.get("part", 0), list(map(str, range(parts))))
        reveal(self._stepper, self._step is not None)
        reveal(self._part.widget, parts > 1)

    def _reopen(self) -> None:
        self.open(self._current)

    def _select(self) -> None:
        self._step_to(self._step_field.value)

    def _step_by(self, steps: int) -> None:
        self._step_to(max((self._step or 0) + steps, 0))

    def _step_to(self, step: int | None) -> None:
        self.open(self._current, {"step": step})

    def _turn(self, page: int) -> None:
        self.ask("batch", "page", {"page": page, "with_losses": True})

    def _read(self, sample: Json) -> None:
        self.open("reader", {"sample": sample})

    def _reader_tools(self) -> Any:
        self._index = Field(widgets.IntText, "Number", 150, self._go_to_index)
        self._samples = Field(widgets.Dropdown, "Sample", 220, self._go_to_sample)
        self._stages = Field(widgets.Dropdown, "Stage", 200, self._move)
        return row(
            *(field.widget for field in (self._index, self._samples, self._stages)),
            button("Back", self._move, -1),
            button("Next", self._move, 1),
            button("Draw again", self.ask, "reader", "redraw", {}),
            button("As trained", self.ask, "reader", "redraw", {"seed": 0}),
            button("Run until error", self.ask, "reader", "until", {}),
            button("Profile", self._profile),
        )

    def _paint_stage(self, answer: Json) -> None:
        self._stage = answer
        self._index.set(answer["index"] or 0)
        reveal(self._index.widget, answer["index"] is not None)
        self._samples.set(answer["row"], list(map(markup.short_source, answer["samples"])))
        self._stages.set(answer["position"], [stop["name"] for stop in answer["stages"]])
        write(self._sides, *markup.stage(answer))

    def _go_to_index(self) -> None:
        self.ask("reader", "go", {"step": self._index.value})

    def _go_to_sample(self) -> None:
        self.ask("reader", "go", {"sample": self._samples.value})

    def _move(self, stages: int = 0) -> None:
        position = min(max(self._stages.value + stages, 0), len(self._stage["stages"]) - 1)
        self.ask("reader", "go", {"stage": position})

    def _profile(self) -> None:
        if profile := self._answer("profile", {}):
            rows = [(name, f"{seconds * 1000:.2f} ms") for name, seconds in profile["stages"]]
            write(self._notices, markup.table(rows), profile["verdict"])


def leads(card: Json, tabs: Tabs) -> list[Any]:
    """The buttons from a fault to its cause."""
    step, sample, made = card["step"], next(iter(card["samples"]), None), []
    if sample or step is not None:
        details = {"step": step, "sample": sample, "stage": card["stage"]}
        made.append(button("Open in the reader", tabs.open, "reader", details))
    if card["inModel"] and step is not None:
        made.append(button("Open in shapes", tabs.open, "shapes", {"step": step, "against": card["against"]}))
    return made
