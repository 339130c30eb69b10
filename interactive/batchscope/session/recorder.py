"""The observer that writes each step's and each evaluation's numbers into the journal."""

from collections.abc import Mapping, Sequence

from ..store.journal import Journal
from ..task.predictions import PlainCrossEntropy, as_records
from .observer import Observer, StepRecord

_RESERVED = {
    "loss": "loss",
    "lr": "rate",
    **dict.fromkeys(("grad_norm", "input_size", "step_seconds", "wait_seconds", "eval_seconds"), "meter"),
}


class Recorder(Observer):
    """Gives each number its series in the journal, and records it there."""

    def __init__(self, journal: Journal) -> None:
        self._journal, self._history = journal, journal.history
        self._kinds = dict(_RESERVED)
        self._names: dict[tuple[str, str], str] = {}
        self._shapes: object = None  # of the last step, which are mostly those of the next
        self._input_size = 0
        self._unpacked: list[StepRecord] = []

    def after_step(self, step: int, record: StepRecord) -> None:
        names = self._names
        numbers = {names.get(key) or self._series(*key): value for key, value in record.numbers.items()}
        if (shapes := (record.details.shapes, record.sizes)) != self._shapes:
            self._shapes, self._input_size = shapes, max(map(input_size, *shapes))
        if self._input_size:
            numbers["input_size"] = self._input_size
        numbers["wait_seconds"] = record.wait_seconds
        numbers["step_seconds"] = record.step_seconds  # last, since it tells a reader that the step is whole
        if record.predictions and all(record.predictions) and self._journal.writes:
            self._unpacked.append(record)
            record.details.read_predictions = self._pack_predictions
        self._journal.record_step(step, numbers, self._kinds, record.details)

    def after_evaluation(self, step: int, scores: Mapping[str, float], seconds: float | None) -> None:
        if self._history.at("eval_seconds", step) is None:  # or it was recorded just before a crash
            numbers = {self._series("score", name): value for name, value in scores.items()}
            timing = {} if seconds is None else {"eval_seconds": seconds}
            self._journal.record(step, numbers | timing, self._kinds)

    def _pack_predictions(self) -> None:
        """Gives all waiting steps their records at once, which takes a fraction of the time."""
        steps, self._unpacked = self._unpacked, []
        (records, losses), first = as_records([each for step in steps for each in step.predictions]), 0
        for step in steps:
            details, last = step.details, first + sum(step.sizes)
            if type(step.predictions[0]) is PlainCrossEntropy and details.sample_losses is None:
                details.sample_losses, details.losses_are_from_graph = losses[first:last], True
            details.predictions, details.read_predictions, first = records[first:last], None, last

    def _series(self, kind: str, name: str) -> str:
        """Returns the name, with a prefix if it is taken: `accuracy` may be both logged and evaluated."""
        if (kind, name) not in self._names:
            series = name
            while (self._kinds.get(series) or self._history.kind(series) or kind) != kind:
                series = ("val_" if kind == "score" else "train_") + series
            self._names[kind, name], self._kinds[series] = series, kind
        return self._names[kind, name]


def input_size(shapes: Sequence[tuple[int, ...]], samples: int) -> int:
    """Returns an image's longer side or a sequence's length. The batch may be the first or second axis."""
    sizes = list(next((shape for shape in shapes if len(shape) > 1), ()))
    if samples in sizes[:2] and len(sizes) > 1:
        sizes.remove(samples)
    if len(sizes) == 2 and sizes[0] > 3:  # steps and features, not channels and steps
        return sizes[0]
    return max(sizes[-2:] if sizes and sizes[-1] > 4 else sizes, default=0)
