"""Explains an out-of-memory error: what filled the memory, and how many samples fit."""

import gc
import traceback
from contextlib import suppress

import torch

from ...utils.errors import is_out_of_memory
from ...utils.messages import counted, shape_text
from ..records import Diagnosis
from ..trial import Trial
from ..wording import Action, Advice, Cause, Evidence
from .layer_names import name_of

_LARGEST = 3


def free_activations(error: BaseException | None) -> None:
    """Clears a traceback's frames, which hold every activation of the pass that failed."""
    if error is None:
        return
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        for frame, _ in traceback.walk_tb(error.__traceback__):
            _ = frame.f_locals  # before Python 3.13, this copy of them is emptied only when it is read
        error = error.__context__
    gc.collect()
    with suppress(RuntimeError):  # after a device-side assert
        torch.cuda.empty_cache()


def explain_memory(trial: Trial, diagnosis: Diagnosis) -> None:
    slots, part = trial.slots, trial.read(trial.slots).part
    shape = shape_text(part.shapes[0]) if part and part.shapes else counted(len(slots), "sample")
    diagnosis.kind, diagnosis.cause, diagnosis.suspects = (
        "memory",
        Cause.OUT_OF_MEMORY(size=shape),
        (),
    )
    fitting = len(slots) // 2
    while fitting and not _fits(trial, fitting):
        fitting //= 2
    if fitting:
        diagnosis.add(Evidence.SAMPLES_THAT_FIT(count=fitting), Action.SET_MICRO_BATCH(size=fitting))
    else:
        diagnosis.add(Advice.SMALLER_INPUT())
    if (few := trial.read(slots[: fitting or 1]).part) is not None:
        trace = trial.trace(few)
        free_activations(trace.error)
        made = [row for row in trace.rows if row.outputs and row.outputs[0].producer == row.number]
        for row in sorted(made, key=lambda row: -row.outputs[0].bytes)[:_LARGEST]:
            output, samples = row.outputs[0], len(few.indices)
            size = output.bytes / samples * len(slots)
            diagnosis.add(
                Evidence.LARGE_ACTIVATION(
                    op=name_of(trace.rows, row), size=size, shape=output, samples=samples
                )
            )


def _fits(trial: Trial, width: int) -> bool:
    """Tries every micro-batch of that size, since it may be one long sample that fills the memory."""
    for first in range(0, len(trial.slots), width):
        error = trial.attempt(trial.slots[first : first + width]).error
        if is_out_of_memory(error):
            free_activations(error)
            return False
    return True
