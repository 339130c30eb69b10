"""`LabelIssues`: the samples whose labels are likeliest to be wrong, and what the user decides on them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from ..inspecting.hardest import depict_alone
from ..inspecting.inspector import Inspector
from ..replay.replay import Replay
from ..replay.skips import newest_decisions
from ..replay.step_source import SeededSteps
from ..store.csv_export import write_rows
from ..store.events import DecisionEvent
from ..store.files import output_path
from ..store.folder import PathLike
from ..store.journal import Journal
from ..utils.errors import try_user_code
from ..utils.messages import counted, listed, table, warn
from ..utils.sample_ref import SampleRef
from ..values.depiction import Depiction
from .records import read_records
from .scores import WRONG_MEMBERSHIP, rank
from .suspects import NONE, Suspects

Samples = SampleRef | int | Iterable[SampleRef | int]

_COLUMNS = ("index", "source", "score", "kind", "position", "given", "suggested", "decision", "new_label")
_ROWS_PRINTED = 20


@dataclass(frozen=True)
class Decision:
    """What was decided on a sample: "keep", "skip", or "relabel" with a `label`."""

    sample: SampleRef
    action: str
    label: Any = None
    position: int | None = None
    is_applied: bool = False  # further training goes by it


class LabelIssues(Inspector):
    """All training samples, the one whose label is likeliest to be wrong first.

    Attributes:
        scores: From 0 to 1. They rank, and are no probabilities.
        given, suggested: Each sample's label and the one that the model prefers, by name if classes have any.
        kinds: What seems wrong, such as "wrong class" or "missing box".
        positions: The token, box or class that is meant, in a sample with several labels.
        estimate: How many samples have a wrong label, or `None` for a loss without class labels.
    """

    def __init__(
        self, replay: Replay, journal: Callable[[], Journal], decide: Callable[[list[DecisionEvent]], None]
    ) -> None:
        self._replay, self._journal, self._decide = replay, journal, decide
        if not journal().steps_done:
            raise ValueError("The run has not trained yet, so nothing tells which labels are wrong.")
        self._records, self._reader = read_records(replay), replay.plain_reader("train")
        size = len(self._reader.dataset)
        found: Suspects = replay.task._rank_labels(replay) or rank(self._records, size)
        self._found, self._order = found, np.argsort(-found.scores, kind="stable")
        self.samples = tuple(map(self._reader.sample_ref, order := self._order.tolist()))
        self.scores, self.estimate = found.scores[order], found.estimate
        self.kinds = [found.kinds[index] for index in order]
        self.positions = [None if each == NONE else each for each in found.positions[order].tolist()]
        self.given, self.suggested = (
            [self._name(index, labels[index]) for index in order] for labels in (found.given, found.suggested)
        )
        times = np.bincount(self._records.indices, minlength=size)
        self.warnings: tuple[str, ...] = ()
        if np.median(times) < 2:
            self.warnings = ("Most samples have trained less than twice, so this ranking is a poor one.",)

    @property
    def title(self) -> str:
        total = counted(len(self.samples), "sample")
        return (
            total
            if self.estimate is None
            else f"About {self.estimate:,} of {total} seem to have a wrong label"
        )

    @property
    def decisions(self) -> list[Decision]:
        """The last decision on each sample that has one, as the run's folder has them."""
        return [
            Decision(
                each.sample,
                each.action,
                self._name(each.sample.index, each.label, each.position),
                each.position,
                each.is_applied,
            )
            for each in newest_decisions(self._journal())
        ]

    def keep(self, samples: Samples) -> None:
        """Records that their labels are right, which undoes any earlier decision."""
        self._record([(index, "keep", None) for index in self._indices(samples)])

    def skip(self, samples: Samples) -> None:
        """Leaves them out of further training."""
        self._record([(index, "skip", None) for index in self._indices(samples)])

    def relabel(self, samples: Samples, label: Any = None) -> None:
        """Gives them that label, or each the one suggested. No file is changed."""
        if not self._record(
            [(index, "relabel", self._number(index, label)) for index in self._indices(samples)]
        ):
            warn(self._why_not_applied)

    def history(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the steps at which that row's sample has trained, and its losses there."""
        return self._records.of_sample(self.samples[row].index)

    def depict(self, row: int) -> Depiction:
        """Returns that row's sample as `pictures`, `text` and `chips`, as the view shows them."""
        index = self.samples[row].index
        return (
            self._found.depict(index)
            if self._found.depict
            else depict_alone(self._replay, self._reader, index)
        )

    def to_csv(self, file: PathLike) -> None:
        write_rows(output_path(file), _COLUMNS, self._rows())

    def to_pandas(self) -> Any:
        import pandas as pd

        return pd.DataFrame(self._rows(), columns=_COLUMNS).astype({"position": "Int64"})

    def _rows(self) -> Iterator[tuple[Any, ...]]:
        decided = {each.sample.index: (each.action, each.label) for each in self.decisions}
        columns = self.scores.tolist(), self.kinds, self.positions, self.given, self.suggested
        for sample, *cells in zip(self.samples, *columns, strict=True):
            yield sample.index, sample.source, *cells, *decided.get(sample.index, (None, None))

    def _text(self) -> str:
        rows = [
            (f"{self.scores[row]:.3f}", self.samples[row].source, self._finding(row))
            for row in range(len(self.samples))[:_ROWS_PRINTED]
        ]
        return "\n".join(
            [f"{self.title}. {self._found.method}", *self.warnings, *table([("score", "source", ""), *rows])]
        )

    def _finding(self, row: int) -> str:
        """Says in a line what seems wrong with that row's sample."""
        given, suggested, position, kind = (
            self.given[row],
            self.suggested[row],
            self.positions[row],
            self.kinds[row],
        )
        unit = "box" if self._found.depict else "token"
        place = "" if position is None or kind == WRONG_MEMBERSHIP else f"{unit} {position}: "
        if given is None or suggested is None:
            return f"{place}{kind} ({given if suggested is None else suggested})" if kind else ""
        return f"{place}{given} → {suggested}"

    def _choices(self, index: int) -> list[Any]:
        """Returns the labels that a sample can be given, in the order of their numbers."""
        found = self._found
        if found.given[index] == NONE:
            return []
        count = 2 if found.kinds[index] == WRONG_MEMBERSHIP else len(self._classes)
        return [self._name(index, label) for label in range(count)]

    @cached_property
    def _classes(self) -> list[Any]:
        found, names = self._found, self._replay.task.describe().get("classes") or self._replay._classes
        is_multi_label = WRONG_MEMBERSHIP in found.kinds
        count = 1 + int(
            found.positions.max() if is_multi_label else max(found.given.max(), found.suggested.max())
        )
        return list(names) if len(names) >= count else list(range(count))

    def _name(self, index: int, label: int | None, position: int | None = None) -> Any:
        if label is None or label == NONE:
            return None
        if self._found.kinds[index] != WRONG_MEMBERSHIP:
            return self._classes[label]
        name = self._classes[self._found.positions[index] if position is None else position]
        return str(name) if label else f"not {name}"

    def _number(self, index: int, label: Any) -> int:
        choices, suggested = list(map(str, self._choices(index))), int(self._found.suggested[index])
        if not choices or (label is None and suggested == NONE):
            raise ValueError(
                f"{self._reader.sample_ref(index)} has no label to replace, or no other is suggested."
            )
        if label is not None and str(label) not in choices:
            raise ValueError(f"The label {label!r} is not among the model's: {listed(choices, 10)}.")
        return suggested if label is None else choices.index(str(label))

    def _indices(self, samples: Samples) -> list[int]:
        given = samples if isinstance(samples, Iterable) else [samples]
        indices = [
            each.index if isinstance(each, SampleRef) and each.split == "train" else each for each in given
        ]
        for index in indices:
            if not isinstance(index, Integral) or not 0 <= int(index) < len(self.samples):
                raise ValueError(f"{index!r} is neither one of `samples` nor the index of a training sample.")
        return list(map(int, indices))  # type: ignore[arg-type]

    def _record(self, decided: list[tuple[int, str, int | None]]) -> bool:
        """Saves decisions, and tells whether training goes by them all."""
        events = []
        for index, action, label in decided:
            position = (
                None
                if label is None or self._found.positions[index] == NONE
                else int(self._found.positions[index])
            )
            is_applied = self._is_a_run and (label is None or bool(self._has_label_at(index, position)))
            events.append(
                DecisionEvent(0, self._reader.sample_ref(index), action, label, position, is_applied)
            )
        self._decide(events)
        return all(each.is_applied for each in events)

    def _has_label_at(self, index: int, position: int | None) -> bool:
        """Checks that the declared field holds the label that the loss got: a transform may map it."""
        earlier = (each for each in self._journal().of_kind(DecisionEvent) if each.sample.index == index)
        if any(each.is_applied and each.label is not None and each.position == position for each in earlier):
            return True
        field = self._reader.label_field
        with self._replay.reading(), try_user_code():
            return (
                field is not None
                and field.read(self._reader.dataset[index], position) == self._found.given[index]
            )
        return False

    @property
    def _is_a_run(self) -> bool:
        return isinstance(self._replay.source, SeededSteps)

    @property
    def _why_not_applied(self) -> str:
        if not self._is_a_run:
            return "Decisions are saved, but a watched loop's data is your own to change."
        if self._reader.label_field is None:
            return 'A new label is saved, but trains only with a declared field: field_types={1: "labels"}.'
        return "A new label is saved, but does not train: the sample's label field is not what the loss gets."
