"""A run's state, in the words that the dashboard shows."""

import base64
from typing import Any

from batchscope.training.base import BaseRun


def status_of(run: BaseRun) -> dict[str, Any]:
    progress = run.progress
    facts = []
    if progress.seconds_left and progress.state != "finished":
        facts.append((duration(progress.seconds_left), "left"))
    if (speed := progress.samples_per_second) is not None:
        facts.append((f"{speed:,.0f}" if speed >= 10 else f"{speed:.2g}", "samples/s"))
    if progress.waiting_share is not None:
        facts.append((f"{progress.waiting_share:.0%}", "waiting for data"))
    if progress.memory is not None:
        facts.append((f"{progress.memory / 2**30:.1f} GB", "memory"))
    epoch = f"epoch {progress.epoch:,} of {progress.epochs:,}"
    return {
        "state": progress.state,
        "label": "evaluating" if progress.evaluating else progress.state,
        "step": progress.step,
        "steps": progress.steps,
        "stepsPerEpoch": progress.steps_per_epoch,
        "place": f"{epoch} · step {progress.step:,} of {progress.steps:,}",
        "facts": facts,
        "hardware": progress.hardware,
        "lr": progress.lr,
        "faultSteps": sorted({fault.step for fault in run.faults if fault.step is not None})[-200:],
        "fault": str(fault) if (fault := run.fault) else "",
    }


def exhibits_of(run: BaseRun) -> list[dict[str, Any]]:
    return [
        {
            "caption": f"{exhibit.name}, after {exhibit.step + 1:,} steps",
            "text": exhibit.text,
            "png": exhibit.png and base64.b64encode(exhibit.png).decode(),
        }
        for exhibit in run.exhibits
    ]


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"
