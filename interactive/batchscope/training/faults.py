"""Describes what stopped the loop."""

import math
import traceback

from ..diagnosis.fault import Fault
from ..reading.reader import ReadError
from ..reading.sources import source_of
from ..samples import SampleRef
from .loop import NotFiniteError, Trainer

_RETRY = "nothing was changed: mend the cause, then run.train() tries the step again"
_KINDS = {"reading": "reader", "evaluating": "evaluation", "saving": "storage"}


def original(error: Exception) -> BaseException | None:
    if isinstance(error, NotFiniteError):
        return None
    return error.__cause__ if isinstance(error, ReadError) else error


def describe(error: Exception, trainer: Trainer) -> Fault:
    task, step, cause = trainer.learner.task, trainer.step, original(error)
    split, stage, indices = "train", None, []
    if isinstance(error, ReadError):
        split, stage, indices = error.split, error.stage, error.indices
    elif trainer.phase in ("computing", "updating") or cause is None:
        indices = trainer.plan.request(step).indices
    if isinstance(error, NotFiniteError):
        names = [
            name
            for (kind, name), value in error.numbers.items()
            if kind == "term" and not math.isfinite(value)
        ]
        loss = error.numbers["loss", "loss"]
        kind, headline = (
            "not_finite",
            "a gradient is not finite" if math.isfinite(loss) else f"the loss is {loss}",
        )
        headline += f", in {', '.join(names)}" if names else ""
    else:
        kind, headline = _KINDS.get(trainer.phase, "model"), f"{type(cause).__name__}: {cause}"
    dataset = task.train if split == "train" else task.val
    return Fault(
        kind=kind,
        headline=headline,
        step=step,
        epoch=step // trainer.plan.order.steps_per_epoch,
        stage=stage,
        suspects=tuple(SampleRef(index, source_of(dataset, index), split) for index in indices),
        help=(_RETRY,),
        traceback="".join(traceback.format_exception(cause)) if cause else "",
    )
