"""The view of a run in a notebook: a dashboard if the level has one, and beneath it text and a picture."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import TYPE_CHECKING, Any

from batchscope.session.base_run import BaseRun
from batchscope.session.view import View

from . import host
from .assets import Json
from .controls import Controls
from .diagnose_button import DiagnoseButton
from .ipykernel_internals import CommPump
from .main_thread import callbacks
from .static_output import PlotRenderer, StaticOutput
from .status import status_of

if TYPE_CHECKING:
    from .inspector_backend import InspectorBackend
    from .widget_output import WidgetOutput

# Seconds between refreshes: short just after a start or a press, and then longer, since a browser that
# shares training's cores takes far more time to draw than the kernel takes to send.
_FIRST_GAP, _LONGEST_GAP = 0.125, 1.0
_QUICK_EVALUATION = 0.5  # seconds


class NotebookView(View):
    """Keeps a run's outputs up to date, and passes their buttons' messages on to the run.

    A dashboard keeps no state of its own: each update gives it the whole of the run's status.
    """

    def __init__(self, run: BaseRun, kernel: Any) -> None:
        self._run, self._kernel, self._comms = run, kernel, CommPump(kernel)
        self._controls, self._diagnosis = Controls(run), DiagnoseButton(run)
        self._plot = PlotRenderer(run)
        self._static = StaticOutput(run, self._plot)
        self._dashboards: dict[str, Any] = {}  # by level
        self._outputs: list[WidgetOutput] = []
        self._newest_output: WidgetOutput | None = None
        self._waiter: threading.Thread | None = None
        self._is_silent = False
        self._status: Json = {}
        self._updating = threading.RLock()
        self._next_refresh, self._gap = 0.0, _FIRST_GAP

    def show(self) -> None:
        level, self._newest_output = host.level(), None
        if level != "text":
            self._plot.render()
            self._plot.postpone()
        if level in host.WIDGET_LEVELS:
            from .widget_output import WidgetOutput

            self._newest_output = WidgetOutput(self._widget, level)
            self._outputs.append(self._newest_output)
        self._static.show(with_picture=level != "text")

    @contextmanager
    def training(self, wait: bool, goal: float) -> Iterator[None]:
        if self._controls.is_pressing:
            yield
            return
        self._controls.set_goal(goal)
        self._next_refresh, self._gap = 0.0, _FIRST_GAP
        if host.is_unattended():
            # The run is shown only when it stops, since nbval takes no notice of an output's updates.
            self._is_silent = True
            try:
                yield
                if not wait and (can := self._run._capabilities) and can.wait:
                    can.wait()  # or a fault would fail no cell, and later cells would race with it
            finally:
                self._is_silent = False
                self.show()
            return
        self.show()
        with self.waiting() if wait else nullcontext():
            yield

    @contextmanager
    def waiting(self) -> Iterator[None]:
        earlier, self._waiter = self._waiter, threading.current_thread()
        try:
            yield
        finally:
            self._waiter = earlier
            self._controls.release_cell()
            self._update()

    def on_poll(self) -> None:
        if self._is_silent:
            return
        if self._waiter is threading.current_thread():
            self._comms.deliver()
            self._take_queued_steps()
        self._refresh_if_due()

    def during_evaluation(self) -> None:
        if self._is_silent:
            return
        if self._waiter is threading.current_thread():
            with callbacks.model_in_use():
                self._comms.deliver()
        seconds = self._run.history.latest_value("eval_seconds")
        if self._status.get("label") == "running" and (seconds is None or seconds > _QUICK_EVALUATION):
            self._next_refresh = 0.0  # the user's `evaluate` may give no other sign until it ends
        self._refresh_if_due()

    def on_change(self) -> None:
        if not self._is_silent:
            self._controls.refusal = ""
            self._show_as_it_is()

    def on_stop(self) -> None:
        self._controls.on_stop()
        if not self._is_silent:
            self._show_as_it_is()
            self._static.finish()
            self._mirror_static_outputs()
            callbacks.call_soon(self._take_queued_steps)

    @property
    def blocks_cell(self) -> bool:
        return self._controls.has_more_to_do

    def _take_queued_steps(self) -> None:
        if self._controls.can_take_queued_steps:
            self._on_message({"press": ""})

    # Updates

    def _refresh_if_due(self) -> None:
        if self._waiter not in (None, threading.current_thread()):
            return  # some hosts drop what other threads send, so the one that waits does it
        if time.monotonic() >= self._next_refresh:
            if self._newest_output:
                from .widget_output import front_end

                front_end.apply_level()
            self._update()
            if self._static.refresh(is_hidden=bool(self._newest_output and self._newest_output.is_visible)):
                self._mirror_static_outputs()

    def _show_as_it_is(self) -> None:
        self._update()
        for dashboard in self._visible_dashboards():
            dashboard.update_preview(self._run)

    def _update(self, from_the_start: bool = False) -> None:
        self._next_refresh, self._gap = time.monotonic() + self._gap, min(2 * self._gap, _LONGEST_GAP)
        # A canvas that asks for everything may be about to come back into sight.
        dashboards = list(self._dashboards.values()) if from_the_start else self._visible_dashboards()
        with self._updating:  # or an older status could be sent after a newer one
            self._status = self._current_status() if dashboards else {}
            for dashboard in dashboards:
                dashboard.update(self._run, self._status, self._diagnosis.state, from_the_start)

    def _mirror_static_outputs(self) -> None:
        if canvas := self._dashboards.get("canvas"):
            canvas.send({"outputs": self._static.bundles()})

    def _current_status(self) -> Json:
        run, is_blocked = self._run, self._waiter is not None and not self._comms.can_deliver
        status, task = status_of(run), None if is_blocked else run.task
        buttons = self._controls.buttons(status["state"], status["isPausing"])
        return {
            **status,
            **buttons,
            **({"controls": False, "canDismiss": False} if is_blocked else {}),
            "follows": not run._is_live,
            "isBlocked": is_blocked,
            "inspects": task is not None,
            "replays": buttons["isDriven"],
            "answers": task is not None and task._takes_text,
            "refusal": self._controls.refusal,
            "hint": self._hint(is_blocked, has_checkpoint=run._has_checkpoints),
        }

    def _hint(self, is_blocked: bool, has_checkpoint: bool) -> str:
        if is_blocked:
            return "In this kernel, buttons can't work while the cell runs. Interrupt the kernel to stop."
        if self._waiter is None or not self.blocks_cell or self._run.state != "paused":
            return self._run._closed_reason
        if has_checkpoint:
            return "The cell is still waiting. To run other cells, interrupt the kernel: nothing is lost."
        return (
            "The cell is still waiting, inside your loop. Interrupting the kernel ends the loop: "
            "the model keeps its weights, but there is no checkpoint to resume from."
        )

    # Dashboards

    def _widget(self, level: str) -> Any:
        if level not in self._dashboards:
            self._dashboards[level] = self._new_dashboard(level)
        dashboard = self._dashboards[level]
        dashboard.update_preview(self._run)
        with self._updating:
            dashboard.update(self._run, self._current_status(), self._diagnosis.state)
        return dashboard if level == "canvas" else dashboard.widget

    def _new_dashboard(self, level: str) -> Any:
        if level == "canvas":
            from .dashboard import Dashboard

            return Dashboard(self._run, self._on_message)
        from .plain.dashboard import PlainDashboard

        return PlainDashboard(self._run, self._plot, self._on_message)

    def _visible_dashboards(self) -> list[Any]:
        levels = {output.level for output in self._outputs}
        return [dashboard for level, dashboard in list(self._dashboards.items()) if level in levels]

    # Messages

    @cached_property
    def _inspectors(self) -> "InspectorBackend":
        """The inspectors of the canvas dashboard. Plain widgets have their own."""
        from .inspector_backend import RunBackend

        canvas = self._dashboards["canvas"]
        return RunBackend(canvas, self._run, lambda text: canvas.send({"progress": text}))

    def _on_message(self, message: Json) -> None:
        if "question" in message:
            self._inspectors.serve(message)
            return
        if "press" in message:
            self._gap = _FIRST_GAP
            self._diagnosis.clear_note()
            self._controls.press(message["press"], message.get("value", ""), message.get("rate", ""))
        elif "diagnosis" in message:
            self._controls.refusal = ""
            actions = {"start": self._diagnose, "stop": self._diagnosis.stop, "close": self._diagnosis.close}
            actions[message["diagnosis"]]()
        is_new_page = message.get("ask") == "everything"
        self._update(from_the_start=is_new_page)
        if is_new_page:
            self._mirror_static_outputs()

    def _diagnose(self) -> None:
        comms = CommPump(self._kernel)  # the view's own may be delivering this very press

        def poll() -> None:
            self._update()
            comms.deliver()

        self._diagnosis.diagnose(poll)
