"""The live dashboard of a run in standard ipywidgets, with a matplotlib picture for its chart."""

from collections.abc import Callable

import ipywidgets as widgets

from batchscope.session.base_run import BaseRun

from .. import markup
from ..assets import Json
from ..inspector_backend import RunBackend
from ..main_thread import callbacks
from ..static_output import PlotRenderer
from ..status import exhibits_of, exhibits_version, findings_of
from .components import Field, button, row, set_html, set_visible, with_styles
from .findings import PlainFindings
from .tabs import Tabs, inspect_buttons, result_of


class PlainDashboard:
    """Has the methods of the canvas `Dashboard`, and sends `on_message` the same messages."""

    def __init__(self, run: BaseRun, renderer: PlotRenderer, on_message: Callable[[Json], None]) -> None:
        self._renderer, self._on_message = renderer, on_message
        self._status: Json = {}
        self._exhibits_version: object = None
        self.widget = widgets.VBox()
        self._backend = RunBackend(self.widget, run, lambda text: self._tabs.show_progress(text))
        self._tabs = Tabs(self._backend)
        self._findings = PlainFindings(self._tabs, on_message)
        self._headline, self._progress = widgets.HTML(layout={"flex": "1"}), widgets.HTML()
        self._fault, self._reply, self._exhibits = widgets.HTML(), widgets.HTML(), widgets.HTML()
        self._lr = Field(widgets.Text, "Learning rate", 190, self._press, continuous_update=False)
        self._step, self._resume = (
            button("Step", self._press, "step"),
            button("Resume", self._press, "resume"),
        )
        self._pause = button("Pause", on_message, {"press": "pause"}, is_urgent=True)
        self._pause.button_style = self._resume.button_style = "primary"
        self._controls = row(self._lr.widget, self._step, self._pause, self._resume)
        self._refresh = button("Refresh", on_message, {"ask": "news"})
        self._actions, self._chart = row(), widgets.Image(format="png")
        self._question = Field(widgets.Text, "Ask the model", 440, self._ask, continuous_update=False)
        choices = [("Last", "last"), ("Best", "best")]
        self._weights = Field(widgets.Dropdown, "Weights", 140, self._ask, options=choices)
        self._asking = row(self._question.widget, self._weights.widget)
        self.widget.children = with_styles(
            row(self._headline, *self._findings.buttons, self._controls, self._refresh),
            *(
                self._progress,
                self._fault,
                self._actions,
                self._findings.widget,
                self._chart,
                self._tabs.widget,
            ),
            *(self._asking, self._reply, self._exhibits),
        )

    def update(self, run: BaseRun, status: Json, diagnosis: Json, from_the_start: bool = False) -> None:
        """Shows the run's current state.

        `from_the_start` changes nothing: all that a reloaded page shows is the widgets' state.
        """
        previous, self._status = self._status, status
        set_html(self._headline, markup.headline(status))
        set_html(self._progress, *markup.progress(status))
        self._update_controls(status, is_diagnosing=bool(diagnosis["progress"]))
        if any(status[key] != previous.get(key) for key in ("fault", "controls", "inspects")):
            self._update_fault(status)
        if status["revision"] != previous.get("revision", status["revision"]):
            callbacks.call_soon(self._tabs.reload)
        self._findings.update(findings_of(run, diagnosis["report"]), diagnosis, status)
        if (version := exhibits_version(run)) != self._exhibits_version:
            self._exhibits_version = version
            set_html(self._exhibits, *map(markup.exhibit, exhibits_of(run)))
        if diagnosis["progress"]:  # its time is short, and the curves stand still
            return
        if status["follows"] or status["state"] == "paused":  # no training waits for this picture
            self._renderer.render()
        self._renderer.render_if_due()
        self._show_chart()

    def update_preview(self, run: BaseRun) -> None:
        if run.state != "running":
            self._renderer.render()
        self._show_chart()

    def _show_chart(self) -> None:
        self._chart.value = self._renderer.png or b""
        set_visible(self._chart, self._renderer.png)

    def _update_controls(self, status: Json, is_diagnosing: bool) -> None:
        """During a diagnosis only Stop is heard, so the other buttons are hidden."""
        state = status["state"]
        set_visible(self._pause, status["toggle"] == "Pause")
        set_visible(self._resume, status["toggle"] != "Pause")
        self._resume.description = "Start" if state == "ready" else "Resume"
        self._resume.disabled, self._step.disabled = not status["canToggle"], not status["canStep"]
        self._lr.widget.disabled = state == "finished"
        # The learning rate is the placeholder: under a schedule, a value would overwrite what is typed.
        self._lr.widget.placeholder = "" if status["lr"] is None else f"{status['lr']:.4g}"
        set_visible(self._lr.widget, status["setsLr"])
        set_visible(self._controls, status["controls"] and not is_diagnosing)
        set_visible(self._actions, not is_diagnosing)
        set_visible(self._refresh, status["follows"] and state != "finished" and not is_diagnosing)
        set_visible(self._tabs.widget, not (status["isBlocked"] or is_diagnosing))
        self._tabs.offer_steps(status["inspects"], status["replays"])
        set_visible(self._asking, status["answers"] and not is_diagnosing)
        set_visible(self._weights.widget, status["bestStep"])

    def _update_fault(self, status: Json) -> None:
        card, actions = status["fault"], []
        if card and status["controls"] and status["isDriven"]:
            if card["samples"]:
                actions.append(button("Skip and carry on", self._press, "skip"))
            actions.append(button("Retry", self._press, "resume"))
        if card and status["inspects"]:
            actions += inspect_buttons(card, self._tabs)
        set_html(self._fault, markup.fault(card) if card else "")
        self._actions.children = actions

    def _press(self, name: str = "") -> None:
        """Sends a press with the learning rate that is typed. One that is refused stays in its box."""
        self._on_message({"press": name, "rate": self._lr.value})
        if not self._status["refusal"]:
            self._lr.set("")

    def _ask(self) -> None:
        if text := self._question.value:
            answer = self._backend.answer("answer", {"text": text, "which": self._weights.value})
            if shown := result_of(answer, self._reply):
                set_html(self._reply, *markup.depiction(shown), markup.div("bs-faint", shown["note"]))
