"""The report of `bs.check`, with its findings grouped by kind."""

from dataclasses import replace

from ...inspecting.inspector import Inspector
from ...replay.replay import Replay
from ...utils.fault import Fault
from ...utils.messages import counted
from ...utils.sample_ref import SampleRef
from ...values.depiction import Depiction
from ..learning.results import CheckResults


class Report(Inspector):
    """What `bs.check` has found. `faults` has one for each kind, with all its `samples`, errors first.

    `remarks`, `checked` and `not_checked` are as in the report of `run.diagnose()`.
    """

    def __init__(
        self,
        replay: Replay,
        faults: list[Fault],
        notes: list[str],
        figures: list[Depiction],
        results: CheckResults,
    ) -> None:
        self._replay, self.notes, self.figures, self._results = replay, notes, figures, results
        self.faults = sorted(faults, key=lambda fault: fault.severity != "error")
        self.remarks, self.checked, self.not_checked = results.remarks, results.checked, results.not_checked

    @property
    def title(self) -> str:
        task = self._replay.task
        samples = counted(len(task.train) + (0 if task.val is None else len(task.val)), "sample")
        return (
            f"{counted(len(self.faults), 'finding') if self.faults else 'No fault was found'} in {samples}."
        )

    def _text(self) -> str:
        remarks = (f"remark: {each}" for each in self.remarks)
        return "\n\n".join(
            [" ".join([self.title, *self.notes]), *map(str, [*self.faults, *remarks, *self.figures])]
        )


class Findings:
    """Groups faults by a key. The first under each key stands for all, and gathers their samples."""

    def __init__(self) -> None:
        self._first: dict[object, Fault] = {}
        self.samples: dict[object, dict[SampleRef, None]] = {}

    def __contains__(self, key: object) -> bool:
        return key in self._first

    def add(self, key: object, fault: Fault | None) -> None:
        if fault is not None:
            self._first.setdefault(key, fault)
            self.samples.setdefault(key, {}).update(dict.fromkeys(fault.samples))

    def drop(self, key: object) -> None:
        del self._first[key], self.samples[key]

    def faults(self) -> list[Fault]:
        faults = []
        for key, fault in self._first.items():
            samples = tuple(self.samples[key])
            is_told = f" {len(samples):,} of " in f" {fault.headline}"
            count = f" ({len(samples):,} samples in all)" if len(samples) > 1 and not is_told else ""
            faults.append(replace(fault, headline=fault.headline + count, samples=samples))
        return faults
