"""Finds the op from which one sample's output depends on another sample of its batch."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..data.reader import MicroBatch
from ..data.sampler import Slot
from ..inspecting.losses import disable_dropout_and_batch_stats
from ..tracing.rows import TraceRow
from ..utils.errors import try_user_code
from ..utils.fault import Fault
from ..utils.pytree import leaves
from ..utils.snapshot import snapshot
from .explain.layer_names import layer_of, name_of
from .trial import Trial

_WRONG_AXIS = (
    "it works across the samples of the batch: check its `dim`, or which axis it takes for the batch's"
)


def leak_between_samples(trial: Trial, slots: Sequence[Slot]) -> Fault | None:
    """Changes one sample of a batch, and sees whether the model's output for another changes."""
    trial = trial.without_batch_transforms()
    batch = trial.read(slots).part if len(slots) > 2 else None
    # An output may see only part of a sample, such as its last step, so one try proves nothing.
    for donor in (slots[0], *slots[2:]) if batch else ():
        other = trial.read([slots[0], donor, *slots[2:]]).part
        if batch and other and _one_differs(batch, other) and _leak(trial, batch, other, is_warm=False):
            return _leak(trial, batch, other, is_warm=True)
    return None


def _one_differs(batch: MicroBatch, other: MicroBatch) -> bool:
    """Tells whether two batches differ in one sample only, which is not so if collate sorts or pads."""
    pairs = [(a, b) for (_, a), (_, b) in zip(leaves(batch.data), leaves(other.data), strict=False)]
    tensors = [(a, b) for a, b in pairs if isinstance(a, Tensor) and isinstance(b, Tensor)]
    is_alike = batch.shapes == other.shapes and batch.checksum != other.checksum
    return is_alike and not any(_spreads(a, b, len(batch.indices)) for a, b in tensors)


def _leak(trial: Trial, batch: MicroBatch, other: MicroBatch, is_warm: bool) -> Fault | None:
    """Compares two passes. With `is_warm` each follows another, in which a layer may initialise itself."""
    outputs: dict[int, Tensor] = {}
    spread: list[TraceRow] = []

    def prepare(model: nn.Module) -> None:
        disable_dropout_and_batch_stats(model)
        if is_warm:
            with try_user_code(), torch.no_grad():
                trial.replay.forward(trial.replay.on_device(snapshot(batch.data)), len(batch.indices), 0)

    def keep(row: TraceRow, tensors: list[Tensor]) -> None:
        if tensors:
            outputs[row.number] = tensors[0].detach().clone()

    def compare(row: TraceRow, tensors: list[Tensor]) -> None:
        if (
            tensors
            and row.number in outputs
            and _spreads(outputs.pop(row.number), tensors[0], len(batch.indices))
        ):
            spread.append(row)

    for part, on_output in ((batch, keep), (other, compare)):
        rows = trial.replay.traced(part, 0, on_output=on_output, prepare=prepare).rows
    if not spread or not _reaches_the_output(rows, spread, len(batch.indices)):
        return None
    model = trial.replay.model
    first, layers = spread[0], dict(model.named_modules())
    # A layer's own row comes after those of its ops, so the first may be an op inside it.
    owner = layer_of(rows, first) or first
    layer: Any = layers.get(owner.name, model if owner.parent is None else None)
    if isinstance(layer, nn.modules.batchnorm._BatchNorm):  # which is what it is for
        return None
    time_first = getattr(layer, "batch_first", None) is False
    return Fault(
        kind="leak",
        headline=f"one sample's output depends on another's, from {name_of(rows, first)} on",
        layer=None if owner.is_op else owner.name,
        notes=(f"it gets {first.inputs[0]} for a batch of {len(batch.indices)}",) if first.inputs else (),
        help=("give it batch_first=True" if time_first else _WRONG_AXIS,),
    )


def _reaches_the_output(rows: Sequence[TraceRow], spread: list[TraceRow], samples: int) -> bool:
    """Tells whether the leak reaches a per-sample output. One like CLIP's compares each sample with each."""
    for root in (row for row in rows if row.parent is None and not row.is_op and row.outputs):
        axes = root.outputs[0].shape.count(samples)
        if axes == 1 and any(row is root for row in spread):
            return True
        if not root.outputs[0].shape and not spread[0].is_op:
            return True
    return False


def _spreads(first: Tensor, second: Tensor, samples: int) -> bool:
    """Tells whether they differ in more than one place along every axis that could be the batch's."""
    if first.shape != second.shape or first.layout != torch.strided or samples not in first.shape:
        return False
    wide = torch.float32 if first.is_mps else torch.float64  # which MPS lacks
    differs = ~torch.isclose(first.to(wide), second.to(wide), rtol=1e-4, atol=1e-5, equal_nan=True)
    axes = [axis for axis, size in enumerate(first.shape) if size == samples]
    return all(differs.movedim(axis, 0).reshape(samples, -1).any(dim=1).sum() > 1 for axis in axes)
