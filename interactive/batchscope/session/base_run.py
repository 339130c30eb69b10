"""The base class of all runs, live or saved: their history, faults, weights and inspectors."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..store.checkpoints import check_which, weights_in
from ..store.events import DecisionEvent, DismissEvent, FaultEvent, FindingEvent, SkipEvent
from ..store.exhibits import Exhibit, load_exhibits
from ..store.files import output_path
from ..store.folder import PathLike, RunFolder, RunFolderError
from ..store.history import History
from ..store.journal import Journal
from ..task.spans import positive
from ..utils.display import views
from ..utils.fault import Fault
from ..utils.messages import listed, one_of, warn
from ..utils.model_lock import HoldsARun, all_model_locks
from ..utils.sample_ref import SampleRef
from .progress import BEST, Progress, course_of, progress_of
from .ranks import Rank, ranks_in
from .view import Capabilities, View

if TYPE_CHECKING:  # these import torch or matplotlib, which `batchscope status` does without
    from matplotlib.figure import Figure

    from ..diagnosis.learning.diagnose import LearningReport
    from ..diagnosis.learning.record import TrainingRecord
    from ..inspecting.batch import Batch
    from ..inspecting.hardest import Ranking
    from ..inspecting.layers import Layers
    from ..inspecting.reader_debugger import ReaderDebugger
    from ..inspecting.shape_inspector import Trace
    from ..labels.issues import LabelIssues
    from ..replay.replay import Replay
    from ..task.layers import Weights
    from ..task.task import Task
    from ..values.depiction import Depiction


class BaseRun(HoldsARun, ABC):
    """What can be read from any run. Members with an underscore are for the views."""

    _is_live = False  # it trains in this process, which tells its view of every change

    def __init__(self, folder: RunFolder, settings: Mapping[str, Any]) -> None:
        self._folder, self._settings = folder, settings
        self._saved_best: tuple[list[int], int | None] = [], None
        self._past_weights: tuple[object, Weights, str] | None = None  # the last that were asked for

    @property
    @abstractmethod
    def _journal(self) -> Journal: ...

    @property
    @abstractmethod
    def task(self) -> "Task | None": ...

    @abstractmethod
    def _replay(self) -> "Replay": ...

    @property
    @abstractmethod
    def state(self) -> str:
        """One of "ready", "running", "paused", "faulted", "finished" or, read from a folder, "crashed"."""

    @property
    @abstractmethod
    def step(self) -> int:
        """The number of steps done, which is also the next step to do."""

    @property
    def progress(self) -> Progress:
        return progress_of(self._journal, self._settings, self.state, self.step)

    @property
    def folder(self) -> Path:
        return self._folder.path

    @property
    def history(self) -> History:
        return self._journal.history

    @property
    def faults(self) -> list[Fault]:
        return [event.fault for event in self._journal.of_kind(FaultEvent)]

    @property
    def fault(self) -> Fault | None:
        """The fault that has stopped the run, if one has."""
        event = self._journal.latest(FaultEvent) if self.state == "faulted" else None
        return event.fault if event else None

    @property
    def findings(self) -> list[Fault]:
        """The faults that cheap checks have noticed in training, other than those of a dismissed kind."""
        dismissed = self._dismissed
        return [
            each.fault for each in self._journal.of_kind(FindingEvent) if each.fault.kind not in dismissed
        ]

    @property
    def skipped(self) -> list[SampleRef]:
        """The samples that are being skipped."""
        skips = self._journal.of_kind(SkipEvent)
        decided = {each.sample: each for each in self._journal.of_kind(DecisionEvent)}
        reviewed = [sample for sample, each in decided.items() if each.action == "skip" and each.is_applied]
        return list(dict.fromkeys([*(sample for event in skips for sample in event.samples), *reviewed]))

    @property
    def ranks(self) -> list[Rank]:
        """The step, phase and speed of each process that trains, or that trained last."""
        return ranks_in(self._folder.live)

    @property
    def exhibits(self) -> list[Exhibit]:
        """The text and pictures of the newest evaluation."""
        return load_exhibits(self.folder, self._journal)

    def weights(self, which: str = "best") -> dict[str, Any]:
        """Returns a state dict on the CPU, from the EMA if there is one. "best" falls back to "last"."""
        return weights_in(self._folder.checkpoints.chosen(which))

    def diagnose(self, *, seconds: float | None = None) -> "LearningReport":
        """Looks for why the model does not learn, with experiments that leave the run as it was.

        Args:
            seconds: The most time to take. Left out: that of 300 steps, or 10 seconds if that is longer.
        """
        from ..diagnosis.learning.diagnose import diagnose_learning

        if seconds is not None and (
            isinstance(seconds, bool) or not isinstance(seconds, Real) or not seconds > 0
        ):
            raise ValueError(f"`seconds` must be a number above 0, not {seconds!r}.")
        with all_model_locks():
            return diagnose_learning(
                self._replay, self._training_record(), self.findings, self._dismissed, seconds
            )

    def batch(self, step: int | None = None, part: int = 0, *, weights: str = "current") -> "Batch":
        """Rebuilds a step's batch, or the newest. It warns if that is not the batch that trained.

        Args:
            weights: Those with which the model is run: the "current" ones, or those that it had at that
                "step". For a step without a checkpoint, a `Run` gets them by replay.
        """
        from ..inspecting.batch import Batch

        return _with_warnings(Batch(self._replay_with(weights, step), step, part))

    def shapes(self, step: int | None = None, part: int = 0, *, weights: str = "current") -> "Trace":
        """Traces a step's batch through the model and the loss. The arguments are as for `batch`."""
        from ..inspecting.shape_inspector import shapes_of

        batch = self.batch(step, part, weights=weights)
        return shapes_of(batch._replay, batch)

    def reader(self, step: int | None = None, sample: "int | SampleRef | None" = None) -> "ReaderDebugger":
        """Opens the reader debugger at one of a step's samples, given itself or by its place in the batch.

        Left out, that is the sample which has stopped the run, if it is among them, and otherwise the first.
        """
        from ..inspecting.reader_debugger import ReaderDebugger

        debugger = ReaderDebugger(self._replay(), step, sample or 0)
        culprits = self.fault.samples if sample is None and self.fault else ()
        if culprit := next((each for each in culprits if each in debugger.samples), None):
            debugger = ReaderDebugger(self._replay(), step, culprit)
        return _with_warnings(debugger)

    def layers(self) -> "Layers":
        """Returns each layer's outputs, gradient, update and time, as recorded at intervals in training."""
        from ..inspecting.layers import Layers

        return Layers(self._folder.layers, self.step, None if self.task is None else self._replay)

    def hardest(self, count: int | None = 24, split: str = "train") -> "Ranking":
        """Finds the samples with the highest loss under the current weights. `None` ranks them all."""
        from ..inspecting.hardest import Ranking

        return _with_warnings(
            Ranking(self._replay(), None if count is None else positive(count, "count"), split)
        )

    def label_issues(self) -> "LabelIssues":
        """Ranks the training samples by how likely their labels are wrong, for a review."""
        from ..labels.issues import LabelIssues

        return _with_warnings(LabelIssues(self._replay(), lambda: self._journal, self._decide))

    def ask(self, text: str, which: str = "last") -> "Depiction":
        """Returns the model's answer, as the dashboard's box shows it. `str()` gives it as text.

        Args:
            which: "last" asks the model as it is, and "best" the checkpoint that `bs.load_model` loads.
        """
        check_which(which)
        replay = self._replay()
        if which == "best":
            weights = self.weights("best")
            replay.weights = lambda: weights
        return replay.answer(text)

    def plot(self) -> "Figure":
        """Draws the curves as a matplotlib figure."""
        return views().plot(self)

    def report(self, file: str | PathLike) -> None:
        """Writes one HTML page with the curves, scores, faults, settings and versions."""
        output_path(file).write_text(views().report_html(self), "utf-8", "replace")

    def __repr__(self) -> str:
        progress = self.progress
        return f"<Run {progress.state} at {progress.step_text}>"

    def _ipython_display_(self) -> None:
        self._view.show()

    @property
    def _dismissed(self) -> set[str]:
        return {event.kind for event in self._journal.of_kind(DismissEvent)}

    def _replay_with(self, weights: str, step: int | None) -> "Replay":
        """Returns a replay that has the "current" weights, or those of that "step"."""
        replay = self._replay()
        if one_of(weights, ("current", "step"), "`weights`") == "current":
            return replay
        key = replay.checked(step), len(self.history.rewinds)
        if self._past_weights is None or self._past_weights[0] != key:
            self._past_weights = key, *self._weights_at(key[0])
        _, found, mismatch = self._past_weights
        return replace(replay, weights=lambda: found, weights_step=key[0], weights_warning=mismatch)

    def _weights_at(self, step: int) -> tuple["Weights", str]:
        """Returns the weights with which a step began, and a warning if they are not exactly those."""
        checkpoints = self._folder.checkpoints
        if (saved := checkpoints.load(step)) is None:
            steps = listed([f"{each:,}" for each in checkpoints.steps()], 12) or "none"
            raise ValueError(
                f"Step {step:,} has no checkpoint, and only an open Run can replay to it. There are: {steps}."
            )
        return saved["model"], ""

    def _decide(self, decisions: Iterable[DecisionEvent]) -> None:
        raise RunFolderError("A run from bs.open_run is read-only. To decide on labels, resume it as a Run.")

    def _training_record(self) -> "TrainingRecord":
        from ..diagnosis.learning.record import TrainingRecord

        return TrainingRecord(None, **course_of(self._journal, self.progress), is_saved=True)

    @property
    def _run_json(self) -> dict[str, Any]:
        return self._folder.settings()

    @property
    def _model_description(self) -> dict[str, Any]:
        return self._folder.checkpoints.description()

    @property
    def _best_step(self) -> int | None:
        """The number of steps after which the best checkpoint was saved, if a score picks one."""
        history, checkpoints = self.history, self._folder.checkpoints
        if (recorded := history.latest_value(BEST)) is not None or not history.latest("eval_seconds"):
            return int(recorded or 0) or None
        if (steps := checkpoints.steps()) != self._saved_best[0]:  # format 1 has it only there
            self._saved_best = steps, (checkpoints.newest() or {}).get("scores", {}).get("best_step")
        return self._saved_best[1]

    @property
    def _closed_reason(self) -> str:
        """Why a run that is not finished can train no more, or "" if it can."""
        return ""

    @property
    def _has_checkpoints(self) -> bool:
        return True

    @property
    def _caveats(self) -> list[str]:
        """Sentences on how far the views can look back, where that is not all the way."""
        return []

    @property
    def _may_have_ranks(self) -> bool:
        """Whether a view needs to read the ranks' heartbeats from the disk."""
        return True

    @property
    def _capabilities(self) -> Capabilities | None:
        """What a view may do to the run, which for a saved run is nothing."""
        return None

    @cached_property
    def _view(self) -> View:
        return views().view_of(self)


def _with_warnings(inspector: Any) -> Any:
    for warning in inspector.warnings:
        warn(warning)
    return inspector
