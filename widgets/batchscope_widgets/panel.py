"""An inspector as a cell's value, and beneath it its text for the saved notebook."""

from typing import Any

import traitlets
from IPython.display import display

from batchscope.detection.albums import Album
from batchscope.diagnosis.report import Report
from batchscope.inspecting.batch import Batch
from batchscope.inspecting.debugger import ReaderDebugger
from batchscope.inspecting.hardest import Ranking
from batchscope.inspecting.trace import Trace

from .answers import depiction
from .gallery import Gallery
from .inspectors import Inspectors
from .status import card_of
from .widget import Message, Widget, scripts

# The tab that shows each, and the question that fills it.
_TABS: dict[type, tuple[str, str, Message]] = {
    Batch: ("batch", "page", {"with_losses": True}),
    Ranking: ("batch", "page", {}),
    Trace: ("shapes", "tree", {}),
    ReaderDebugger: ("reader", "go", {}),
}


class Panel(Widget):
    _esm = scripts("panel.js")

    # The first answer comes with the widget, so that it shows though the kernel is busy.
    opening = traitlets.Dict().tag(sync=True)

    def __init__(self, shown: Any) -> None:
        super().__init__()
        replay = getattr(shown._batch if isinstance(shown, Trace) else shown, "_replay", None)
        self._inspectors = Inspectors(self, lambda: replay, shown)  # type: ignore[arg-type, return-value]
        self._tab, self._question, self._details = _TABS[type(shown)]
        if isinstance(shown, Ranking):
            self._tabs = ["batch", "reader"]
        else:
            self._tabs = ["batch", "shapes", "reader"] if replay and replay.has_steps else [self._tab]
        self._is_serving = False
        self.listen(self._serve)
        self._fill()
        if isinstance(shown, ReaderDebugger):
            shown.on_move.append(self._fill)

    def _serve(self, message: Message) -> None:
        earlier, self._is_serving = self._is_serving, True
        try:
            self._inspectors.serve(message)
        finally:
            self._is_serving = earlier

    def _fill(self) -> None:
        if not self._is_serving:
            answer = self._inspectors.answer(self._question, self._details)
            self.opening = {"tab": self._tab, "tabs": self._tabs, **answer}


class Findings(Widget):
    """What `bs.check` found. Each sample opens in the reader debugger."""

    _esm = scripts("findings.js")

    title = traitlets.Unicode().tag(sync=True)
    faults = traitlets.List[Any]().tag(sync=True)
    figures = traitlets.List[Any]().tag(sync=True)

    def __init__(self, report: Report) -> None:
        super().__init__(
            title=" ".join([report.title, *report.notes]),
            faults=list(map(card_of, report.faults)),
            figures=list(map(depiction, report.figures)),
        )
        self.listen(Inspectors(self, lambda: report._replay).serve)


def show(inspector: object) -> None:
    kind: Any = (
        Findings if isinstance(inspector, Report) else Gallery if isinstance(inspector, Album) else Panel
    )
    kind(inspector).show("batchscope inspector")
    display({"text/plain": str(inspector)}, raw=True)
