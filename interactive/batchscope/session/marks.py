"""What has happened at particular steps of a run, for the charts to mark."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from ..store.events import BranchEvent, FaultEvent, SkipEvent
from ..utils.messages import listed, shortened
from .base_run import BaseRun

_MOST_OF_A_KIND, _LONGEST = 200, 160
_SETTINGS = {
    "lr": "learning rate",
    "steps": "length in steps",
    "micro_batch": "micro_batch",
    "least_batch": "least_batch",
    "ranks": "number of ranks",
}


@dataclass(frozen=True)
class Mark:
    """One event on a curve. `kind` is "fault", "finding", "change" or "best"."""

    step: int
    kind: str
    text: str


def marks_of(run: BaseRun) -> list[Mark]:
    faults = [event.fault for event in run._journal.of_kind(FaultEvent)[-_MOST_OF_A_KIND:]]
    faults += [fault for fault in [run.fault] if run.state == "crashed" and fault]
    marks = [
        Mark(fault.step, kind, shortened(" ".join(fault.headline.split()), _LONGEST))
        for kind, some in (("fault", faults), ("finding", run.findings))
        for fault in some
        if fault.step is not None
    ]
    marks += _changes(run)
    if best := run._best_step:
        marks.append(Mark(best - 1, "best", f"the best checkpoint, after {best:,} steps"))
    return [mark for mark in marks if mark.step <= run.step]  # or the run has gone back since


def _changes(run: BaseRun) -> Iterator[Mark]:
    for name, title in _SETTINGS.items():
        changes = [(-1, None), *run._journal.overrides.changes(name).items()]
        for (_, earlier), (step, value) in pairwise(changes[-_MOST_OF_A_KIND:]):
            if name == "lr" and value != earlier:
                yield Mark(step, "change", f"{title} set to {value[0]:.4g}" if value else f"{title} set back")
            elif step and value != earlier:  # at step 0 it is what the run began with
                yield Mark(step, "change", f"{title} set to {value}")
    for branch in run._journal.of_kind(BranchEvent):
        yield Mark(branch.step, "change", shortened(f"branched from {branch.parent}", _LONGEST))
    for skip in run._journal.of_kind(SkipEvent)[-_MOST_OF_A_KIND:]:
        yield Mark(skip.step, "change", shortened(f"skipping {listed(skip.samples, 2)}", _LONGEST))
