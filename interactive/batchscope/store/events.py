"""The events in a run's journal. Their names and fields are part of the folder's format.

They are dataclasses and not msgspec structs, so that a run trains where only torch is installed, and since
msgspec's JSON refuses the surrogates of a file name that is not UTF-8.
"""

import json
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from ..utils.fault import Fault
from ..utils.sample_ref import SampleRef


@dataclass
class Event:
    """One line of `events.jsonl`, whose key "event" is the class's name: "skip" for a `SkipEvent`."""


@dataclass
class SeriesEvent(Event):
    """Names a series of numbers."""

    name: str
    id: int
    kind: str


@dataclass
class StateEvent(Event):
    """The run has started, stopped or been changed."""

    state: str
    step: int
    hardware: str
    pid: int
    host: str


@dataclass
class SetEvent(Event):
    """A setting has this value from `step` on."""

    step: int
    name: str
    value: Any


@dataclass
class ArgumentsEvent(Event):
    """The arguments that `Run` was last given, of those that `run.set` can change."""

    steps: int
    micro_batch: int | None


@dataclass
class ExhibitEvent(Event):
    """An evaluation gave this text, or else saved a picture or a table."""

    name: str
    step: int
    text: str | None
    table: bool = False


@dataclass
class FaultEvent(Event):
    """A fault, with its samples' indices in the original dataset and any samples that kill a process."""

    fault: Fault
    places: tuple[int | None, ...] = ()
    lethal: tuple[SampleRef, ...] = ()


@dataclass
class FindingEvent(Event):
    """A check has noticed this fault while the run trained on."""

    fault: Fault


@dataclass
class DismissEvent(Event):
    """Findings of this kind are no longer looked for or shown."""

    kind: str


@dataclass
class SkipEvent(Event):
    """These samples are left out from `step` on. Rows of a watched stream go with their whole `batches`."""

    step: int
    samples: tuple[SampleRef, ...]
    places: tuple[int | None, ...] = ()
    batches: tuple[int, ...] = ()  # checksums


@dataclass
class DecisionEvent(Event):
    """From `step` on, a sample whose label was in doubt is kept, skipped or has another label.

    Args:
        action: "keep", "skip" or "relabel".
        label, position: The new label's class, and its token, box or class if the sample has several.
        is_applied: Whether training goes by it.
    """

    step: int
    sample: SampleRef
    action: str
    label: int | None
    position: int | None
    is_applied: bool


@dataclass
class TaskEvent(Event):
    """The checksums of the datasets' columns, the loss and the platform, for a resume to compare with."""

    step: int = field(compare=False)  # from which they hold
    columns: dict[str, int]
    float_columns: dict[str, int]  # which another platform may round differently
    loss: int
    python: str  # whose bytecode `loss` is the checksum of
    platform: int


@dataclass
class DescriptionEvent(Event):
    """The model and the transforms with which the run began, as text for a comparison."""

    settings: dict[str, Any]
    layers: dict[str, str]


@dataclass
class BranchEvent(Event):
    """The run's steps before `step` are those of another run, given by its folder's name and its id."""

    step: int
    parent: str
    parent_id: str


_NAMES = {kind: kind.__name__.removesuffix("Event").lower() for kind in Event.__subclasses__()}
_KINDS = {name: kind for kind, name in _NAMES.items()}


def encode(event: Event) -> bytes:
    given = {
        name: value
        for name, value in asdict(event).items()
        if value or name not in ("table", "lethal", "batches")
    }
    return json.dumps({"event": _NAMES[type(event)], **given}).encode() + b"\n"


def decode(line: bytes) -> Event | None:
    """Parses a line. It passes over the events and the keys that only a later release knows."""
    record = json.loads(line)
    return _build(_KINDS[record["event"]], record) if record["event"] in _KINDS else None


def _build(kind: Any, record: dict[str, Any]) -> Any:
    def value_of(name: str, value: Any) -> Any:
        if name in ("samples", "suspects", "lethal"):
            return tuple(_build(SampleRef, sample) for sample in value)
        if name in ("notes", "help", "places", "batches"):
            return tuple(value)
        kinds = {"fault": Fault, "sample": SampleRef}
        return _build(kinds[name], value) if name in kinds else value

    return kind(
        **{each.name: value_of(each.name, record[each.name]) for each in fields(kind) if each.name in record}
    )
