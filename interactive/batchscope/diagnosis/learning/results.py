"""Runs the checks, and reports what they found, what they found fine and what they could not check."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ...utils.errors import is_device_error, is_out_of_memory, log_internal_errors
from ...utils.fault import Fault
from ..trial import DeadlineExceeded
from .evidence import Evidence
from .registry import CannotCheck, Check, NotApplicable, Rank

_NOT_APPLICABLE = "it is for another kind of model"


@dataclass
class CheckResults:
    """The results of some checks.

    Args:
        checked: The claim of each check that was made, and found nothing to say.
        not_checked: The reason, by claim, for each that could not be made.
    """

    faults: list[Fault] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    checked: list[str] = field(default_factory=list)
    not_checked: dict[str, str] = field(default_factory=dict)

    def sections(self) -> dict[str, list[str]]:
        """Returns all but the faults as lines, by heading. Checks that lack the same thing share a line."""
        by_reason: dict[str, list[str]] = {}
        for claim, reason in self.not_checked.items():
            by_reason.setdefault(reason, []).append(claim)
        not_checked = [
            f"since {reason}: that {'; that '.join(claims)}" for reason, claims in by_reason.items()
        ]
        sections = {
            "Remarks": self.remarks,
            "Checked, and found fine": self.checked,
            "Not checked": not_checked,
        }
        return {heading: lines for heading, lines in sections.items() if lines}

    def paragraphs(self) -> list[str]:
        return [
            f"{heading}: {'; '.join(lines)}."
            if lines is self.checked
            else "\n  ".join([f"{heading}:", *lines])
            for heading, lines in self.sections().items()
        ]


def run_checks(
    checks: Sequence[Check],
    evidence: Evidence,
    advance: Callable[[int], object] = lambda _: None,
    findings: Mapping[str, Fault] | None = None,
) -> CheckResults:
    """Runs the checks, with those that train many copies last. The faults are in the order of their rank.

    Args:
        findings: By kind, what stands in for a check that can't be made.
    """
    results, ranks = CheckResults(), {check.kind: check.rank for check in checks}
    for check in sorted(checks, key=lambda each: (each.is_a_trial, each.rank)):
        found: list[Fault | str] = []
        reason = "the faults above would distort the trial"
        if not check.is_a_trial or all(ranks[each.kind] > Rank.CAUSE for each in evidence.faults):
            found, reason = _run(check, evidence)
        if reason and not found and findings and check.kind in findings:
            found.append(findings[check.kind])
        evidence.faults += [replace(each, kind=check.kind) for each in found if isinstance(each, Fault)]
        results.remarks += [each for each in found if isinstance(each, str)]
        if reason and not found and reason != _NOT_APPLICABLE:
            results.not_checked[check.claim] = reason
        elif not (found or reason):
            results.checked.append(check.claim)
        advance(1)
    results.faults = sorted(evidence.faults, key=lambda each: ranks[each.kind])
    if len(results.faults) > 1 and ranks[results.faults[-1].kind] is Rank.OUTCOME:
        results.faults[-1] = replace(results.faults[-1], help=("fix the faults above first",))
    return results


def _run(check: Check, evidence: Evidence) -> tuple[list[Fault | str], str]:
    """Returns what a check has found and, if it could not finish, why."""
    found: list[Fault | str] = []
    with log_internal_errors(f"checking that {check.claim}"):
        try:
            found.extend(check.function(evidence))
        except NotApplicable:
            return found, _NOT_APPLICABLE
        except CannotCheck as reason:
            return found, str(reason)
        except DeadlineExceeded:
            return found, "the time ran out"
        except RuntimeError as error:
            if is_out_of_memory(error):
                return found, "the device ran out of memory"
            if not is_device_error(error):
                raise
            return found, "the GPU has failed"
        return found, ""
    return found, "batchscope itself failed, and has logged why"
