"""A fault: what went wrong, where, and what to do about it."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, fields
from typing import Any

from ..notices import listed
from ..samples import SampleRef


@dataclass(frozen=True, kw_only=True)
class Fault:
    """Plain data. `samples` are confirmed by replay; `suspects` were merely in hand."""

    kind: str
    headline: str
    severity: str = "error"
    step: int | None = None
    epoch: int | None = None
    stage: str | None = None
    layer: str | None = None
    rank: int | None = None
    samples: tuple[SampleRef, ...] = ()
    suspects: tuple[SampleRef, ...] = ()
    notes: tuple[str, ...] = ()
    help: tuple[str, ...] = ()
    traceback: str = ""

    def __str__(self) -> str:
        rows = (f"  {label:<8}{text}".replace("\n", "\n" + " " * 10) for label, text in self._rows())
        return "\n".join([f"{self.severity}: {self.headline}", *rows])

    def _rows(self) -> Iterator[tuple[str, str]]:
        for sample in self.samples:
            yield "sample", sample.source
        if self.suspects:
            yield "in hand", listed(self.suspects, 8)
        if self.step is not None:
            epoch = "" if self.epoch is None else f" (epoch {self.epoch + 1})"
            yield "step", f"{self.step}{epoch}" + (f", in stage {self.stage}" if self.stage else "")
        elif self.stage:
            yield "stage", self.stage
        if self.layer:
            yield "layer", self.layer
        if self.rank is not None:
            yield "rank", str(self.rank)
        yield from (("note", note) for note in self.notes)
        yield from (("help", advice) for advice in self.help)


class TrainingError(RuntimeError):
    """A fault stopped training. The original exception, if there was one, is its cause."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(fault)
        self.fault = fault


def to_json(fault: Fault) -> dict[str, Any]:
    return asdict(fault)


def from_json(record: dict[str, Any]) -> Fault:
    known = {field.name: record[field.name] for field in fields(Fault) if field.name in record}
    for name in ("samples", "suspects"):
        known[name] = tuple(SampleRef(**sample) for sample in known[name])
    return Fault(**{**known, "notes": tuple(known["notes"]), "help": tuple(known["help"])})
