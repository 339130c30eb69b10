"""`bs.check`, for a task, a dataset or a folder of annotated images."""

import os
from typing import Any

from .diagnosis.checks.check import check_task
from .diagnosis.checks.report import Report


def check(task_or_dataset: Any, *, batch_size: int | None = None, seed: int = 0) -> Report:
    """Takes every sample through every stage, and reports what is wrong. It changes nothing.

    Args:
        task_or_dataset: Or a path as `bs.detection.load` takes it. A file that can't be read is a finding.
        batch_size: For a task that takes only some sizes. Left out, batches have about seven samples.
    """
    if isinstance(task_or_dataset, str | os.PathLike):
        from .detection.loading import load_to_check

        task_or_dataset = load_to_check(task_or_dataset)
    return check_task(task_or_dataset, batch_size, seed)
