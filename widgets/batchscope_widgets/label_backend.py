"""Answers the questions of a review of labels, at either widget level."""

import warnings

from ipywidgets import Widget

from batchscope.labels.issues import LabelIssues
from batchscope.labels.scores import WRONG_TAG
from batchscope.utils.sample_ref import short_names

from . import payloads
from .assets import Json
from .inspector_backend import InspectorBackend

_SUSPECTS_PER_PAGE = 12


class LabelBackend(InspectorBackend):
    """Serves pages of suspects, saves decisions, and opens samples in the reader debugger."""

    def __init__(self, widget: Widget, issues: LabelIssues) -> None:
        super().__init__(widget, lambda: issues._replay)
        self._issues = issues

    def _on_suspects(self, page: int = 0) -> Json:
        issues = self._issues
        rows, paging = payloads.paginate(range(len(issues.samples)), page, _SUSPECTS_PER_PAGE)
        names = short_names([issues.samples[row].source for row in rows], issues._replay._classes)
        cards = [self._card(row, name) for row, name in zip(rows, names, strict=True)]
        return {
            "cards": cards,
            "about": f"{issues.title}. {issues._found.method}",
            **paging,
            **self._on_decisions(),
        }

    def _on_decide(self, row: int, action: str, label: str | None = None) -> Json:
        sample = self._issues.samples[row]
        with warnings.catch_warnings(record=True):  # the answer says it
            warnings.simplefilter("always")
            decide = {"keep": self._issues.keep, "skip": self._issues.skip}.get(action)
            decide(sample) if decide else self._issues.relabel(sample, label)
        return self._on_decisions()

    def _card(self, row: int, name: str) -> Json:
        issues, sample = self._issues, self._issues.samples[row]
        shown, position = payloads.depiction(issues.depict(row)), issues.positions[row]
        if position is not None and issues.kinds[row] == WRONG_TAG and position < len(shown["chips"]):
            shown["chips"][position]["mark"] = "suspect"
        choices, suggested = list(map(str, issues._choices(sample.index))), issues.suggested[row]
        return {
            "row": row,
            "sample": vars(sample),
            "name": name,
            "finding": issues._finding(row),
            "score": f"{issues.scores[row]:.2f}",
            "history": payloads.history(*issues.history(row)),
            "choices": choices,
            "suggested": str(suggested) if choices and suggested is not None else None,
            **shown,
        }

    def _on_decisions(self) -> Json:
        """Returns each decision in words, by its sample's index, and what keeps any from training."""
        decisions, words = self._issues.decisions, {"keep": "kept", "skip": "skipped"}
        is_in_vain = any(not each.is_applied and each.action != "keep" for each in decisions)
        return {
            "decided": {
                str(each.sample.index): words.get(each.action, f"relabelled as {each.label}")
                for each in decisions
            },
            "warnings": [*self._issues.warnings, *[self._issues._why_not_applied] * is_in_vain],
        }
