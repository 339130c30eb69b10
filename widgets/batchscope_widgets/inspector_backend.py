"""Answers the questions that the batch, shapes, reader and layers tabs ask, at either widget level."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from batchscope.inspecting.batch import Batch
from batchscope.inspecting.hardest import Ranking
from batchscope.inspecting.layers import Layers
from batchscope.inspecting.reader_debugger import ReaderDebugger
from batchscope.inspecting.shape_inspector import Trace, shapes_of
from batchscope.labels.records import read_records
from batchscope.replay.replay import Replay
from batchscope.session.base_run import BaseRun
from batchscope.utils.messages import error_text
from batchscope.utils.sample_ref import SampleRef

from . import payloads
from .assets import Json
from .layer_maps import OVERVIEW, layers_payload, layers_summary
from .progress_bars import redirect_progress
from .status import image_url

STEP_TABS = ("batch", "shapes", "reader")
ALL_TABS = (*STEP_TABS, "layers")

# For each inspector: the tab that shows it, and the question and details that fill that tab at first.
INITIAL_REQUESTS: dict[type, tuple[str, str, Json]] = {
    Batch: ("batch", "page", {"with_losses": True}),
    Ranking: ("batch", "page", {}),
    Trace: ("shapes", "tree", {}),
    ReaderDebugger: ("reader", "go", {}),
    Layers: ("layers", "layers", {}),
}


def replay_for(shown: Any) -> Any:
    """Returns the `Replay` that an inspector was made from. A trace of a bare model has none."""
    if isinstance(shown, Layers):
        return shown._replay and shown._replay()
    source = shown._batch if isinstance(shown, Trace) else shown
    return source and source._replay


def tabs_for(shown: object) -> Sequence[str]:
    """Returns the names of the tabs to offer around an inspector."""
    if isinstance(shown, Ranking):
        return ["batch", "reader"]
    if isinstance(shown, Layers):
        return ALL_TABS if shown._replay else ["layers"]
    replay = replay_for(shown)
    return STEP_TABS if replay and replay.source.is_run else [INITIAL_REQUESTS[type(shown)][0]]


class InspectorBackend:
    """Answers the question "x" with the method `_on_x`, which makes a public call on an inspector.

    It keeps what each tab shows, so that a page, a stage or a feature map needs nothing rebuilt.
    """

    def __init__(self, widget: Any, replay: Callable[[], Replay], shown: Any = None) -> None:
        self._widget, self._replay = widget, replay
        self._layers: Callable[[], Layers] = lambda: shown
        self._samples: Any = shown if isinstance(shown, Batch | Ranking) else None
        self._trace: Any = shown if isinstance(shown, Trace) else None
        self._against: Trace | None = self._trace and self._trace._against
        self._debugger: Any = shown if isinstance(shown, ReaderDebugger) else None

    def serve(self, message: Json) -> None:
        """Answers a canvas widget's question."""
        self._widget.send({"answer": message["id"], **self.answer(message["question"], message["details"])})

    def answer(self, question: str, details: Json) -> Json:
        """Returns `{"result": …}`, or `{"error": message}`."""
        try:
            return {"result": getattr(self, f"_on_{question}")(**details)}
        except Exception as error:  # shown in the widget: raising could stop the training that waits for this
            return {"error": error_text(error)}

    def _on_newest(self) -> int:
        return self._replay().newest

    def _replay_with(self, weights: str, step: int | None) -> Replay:
        return self._replay()

    def _on_batch(self, step: int | None, part: int, weights: str = "current", **paging: Any) -> Json:
        self._samples = Batch(self._replay_with(weights, step), step, part)
        return self._on_page(**paging)

    def _on_page(self, page: int = 0, by_loss: bool = True, with_losses: bool = False) -> Json:
        return payloads.samples_page(self._samples, page, by_loss, with_losses)

    def _on_history(self, sample: Json) -> Json:
        if sample["split"] != "train":
            raise ValueError("Only training samples have a history.")
        return payloads.history(*read_records(self._replay(), sample["index"]).of_sample(sample["index"]))

    def _on_shapes(self, step: int | None, part: int, weights: str = "current", **details: Any) -> Json:
        replay = self._replay_with(weights, step)
        self._trace = shapes_of(replay, Batch(replay, step, part))
        return self._on_tree(**details)

    def _on_tree(
        self, values: bool = False, layer: Json | None = None, fault: str = "", **change: int | None
    ) -> Json:
        """Returns the trace's rows. A comparison lasts until `against` is another step, or `None`."""
        if "against" in change:
            step = change["against"]
            self._against = None if step is None else shapes_of(replay := self._replay(), Batch(replay, step))
        trace = self._trace
        if self._against is not trace._against:
            rows = [replace(row, change="", other=None) for row in trace.rows]
            trace = replace(trace, rows=rows, _against=None)
            self._trace = trace = trace.compare(self._against) if self._against else trace
        return payloads.tree(trace.with_values() if values and not trace.has_values else trace, layer, fault)

    def _on_maps(self, row: int, sample: int) -> list[str]:
        return [payloads.data_url(picture) for picture in self._trace.feature_maps(row, sample)]

    def _on_layers(self, name: str = OVERVIEW, known: list[int] | None = None) -> Json | None:
        """Returns a heat map of the layers, or `None` if they were recorded at just the `known` steps."""
        layers = self._layers()
        return None if layers.steps.tolist() == known else layers_payload(layers, name)

    def _on_layers_picture(self, name: str = OVERVIEW) -> Json:
        from .layer_figure import plot_layers  # matplotlib loads slowly

        layers = self._layers()
        picture = image_url(plot_layers(layers, [name])._repr_png_()) if layers else ""
        return {**layers_summary(layers), "picture": picture}

    def _on_reader(self, step: int | None, sample: Json | None = None, stage: str | None = None) -> Json:
        """Opens a sample in the reader debugger, on its own if it is not in that step's batch."""
        replay, chosen = self._replay(), SampleRef(**sample) if sample else None
        if chosen and (
            step is None or chosen.split != "train" or chosen.index not in replay.spec(step).indices
        ):
            self._debugger = ReaderDebugger(replay.one_by_one(), chosen.index, split=chosen.split)
        else:
            self._debugger = ReaderDebugger(replay, step, chosen or 0)
        has_stage = stage in (each.name for each in self._debugger.stages)
        return self._on_go(stage=stage if has_stage else None)

    def _on_go(self, **place: Any) -> Json:
        return payloads.stage(self._debugger.go(**place) if place else self._debugger)

    def _on_redraw(self, seed: int | None = None) -> Json:
        return payloads.stage(self._debugger.redraw(seed))

    def _on_until(self) -> Json:
        notes = [] if self._debugger.until() else ["No stage raised an error in a whole epoch from here."]
        return payloads.stage(self._debugger, *notes)

    def _on_profile(self) -> Json:
        profile = self._debugger.profile()
        return {"stages": list(profile.seconds.items()), "summary": profile.verdict}

    def _on_debug(self) -> None:
        self._widget.debugger.run(self._debugger.debug, "run.reader(step).go(stage=…).debug()")


class RunBackend(InspectorBackend):
    """Answers the questions of a run's dashboard. `show_progress` gets a replay's progress, as text."""

    def __init__(self, widget: Any, run: BaseRun, show_progress: Callable[[str], object]) -> None:
        super().__init__(widget, run._replay)
        self._run, self._layers, self._show_progress = run, run.layers, show_progress

    def _replay_with(self, weights: str, step: int | None) -> Replay:
        with redirect_progress(self._show_progress):
            return self._run._replay_with(weights, step)

    def _on_answer(self, text: str, which: str = "last") -> Json:
        """Returns the model's prediction for a typed sentence, and says which weights gave it."""
        run = self._run
        best = run._best_step if which == "best" else None
        answer = payloads.depiction(run.ask(text, "best" if best else "last"))
        weights = (
            f"the best checkpoint's weights, after {best:,}"
            if best
            else f"the last weights, after {run.step:,}"
        )
        return {**answer, "note": f"With {weights} steps."}

    def _on_debug_fault(self) -> None:
        if (can := self._run._capabilities) and can.debug:
            self._widget.debugger.run(can.debug, "run.debug()")
