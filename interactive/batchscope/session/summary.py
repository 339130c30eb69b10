"""Collects a run's settings and scores, for reports and comparisons."""

import json
import re
from contextlib import suppress
from typing import Any

import numpy as np

from ..store.events import DescriptionEvent
from ..utils.messages import shortened
from .base_run import BaseRun

_LONGEST = 300  # characters; a vocabulary is part of a model's description too
_LOWER_IS_BETTER = re.compile(
    r"loss|error|perplexity|(?<![a-z])(r?m[as]e|mape|ppl|[wc]er|nll)(?![a-z])", re.I
)
_HIGHER_IS_BETTER = re.compile(
    r"accuracy|precision|recall|(?<![a-z])(acc|f1|m?ap|au(ro)?c|m?iou|dice|bleu|r2)(?![a-z])", re.I
)


def settings_of(run: BaseRun) -> dict[str, Any]:
    """Returns the settings that it began with, its model's, and any learning rate set since."""
    settings, journal = dict(run._run_json["settings"]), run._journal
    groups = settings.pop("optimizer groups", [])
    for number, group in enumerate(groups):
        suffix = f" (group {number})" if len(groups) > 1 else ""
        settings |= {name + suffix: value for name, value in group.items()}
    if settings.get("watched") and len(rates_used := run.history.between("lr", 0).values):
        settings["lr"] = float(f"{rates_used.max():.6g}")  # the peak, as in a `Run`'s settings
    settings |= {
        name: journal.overrides.at(name, run.step) for name in ("micro_batch", "least_batch", "ranks")
    }
    rates = [f"{lr[0]:.4g} at step {step:,}" for step, lr in journal.overrides.changes("lr").items() if lr]
    settings |= {"steps": run.progress.steps, "lr set to": ", ".join(rates) or None}
    described = journal.latest(DescriptionEvent)
    settings |= (described.settings if described else {}) | run._model_description
    return {name: _readable(value) if isinstance(value, str) else value for name, value in settings.items()}


def _readable(text: str) -> str:
    """Shortens a setting, and spells out the escapes of one that is JSON, such as a Chinese vocabulary."""
    with suppress(ValueError):
        text = json.dumps(json.loads(text), ensure_ascii=False) if "\\u" in text else text
    return text if len(text) <= _LONGEST else f"{shortened(text, _LONGEST)} ({len(text):,} characters)"


def scores_of(run: BaseRun) -> dict[str, float]:
    """Returns each score's newest value."""
    history = run.history
    return {
        name: latest[1]
        for name in history
        if history.kind(name) == "score" and (latest := history.latest(name))
    }


def best_scores_of(run: BaseRun) -> dict[str, tuple[int, float]]:
    """Returns the steps done and the value of each score at the best checkpoint.

    A run without one gives each score's own best, if its name tells whether that is the lowest or highest.
    """
    history, best_step, best = run.history, run._best_step, {}
    for name in scores_of(run):
        series = history.between(name, best_step - 1, best_step) if best_step else history[name]
        sign = -1 if _LOWER_IS_BETTER.search(name) else 1
        if np.isfinite(series.values).any() and (best_step or sign < 0 or _HIGHER_IS_BETTER.search(name)):
            place = np.nanargmax(sign * series.values)
            best[name] = int(series.steps[place]) + 1, float(series.values[place])
    return best


def about_best(run: BaseRun) -> str:
    """Says what `best_scores_of` gives for that run."""
    step = run._best_step
    return f"the checkpoint after {step:,} steps" if step else "each score's own, going by its name"
