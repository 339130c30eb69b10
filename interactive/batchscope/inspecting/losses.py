"""Computes each sample's own loss with the current weights, and checks the order of those recorded."""

import numpy as np
import torch
from torch import nn

from ..data.reader import MicroBatch, Reader
from ..data.rebuild import RebuiltBatch, rebuild
from ..data.sampler import BatchSpec, Slot
from ..replay.replay import Replay
from ..task.loss import Losses
from ..task.sample_losses import losses_by_sample
from ..utils.errors import try_user_code
from .rows import BatchRows


def computed_again(replay: Replay) -> str:
    return f"Losses are computed again, with {replay.weights_name}."


def sample_losses(
    replay: Replay, reader: Reader, spec: BatchSpec, rebuilt: RebuiltBatch
) -> dict[Slot, float]:
    """Computes the loss of each sample in a batch. A sample whose loss raises is left out.

    Where the loss function gives one value for the batch, each sample makes a batch of its own.
    """
    losses: dict[Slot, float] = {}
    with replay.computing():
        if rebuilt.part and (whole := _losses(replay, rebuilt.part)) and whole.per_sample is not None:
            slots = BatchRows(replay, reader, rebuilt).in_order(rebuilt.slots)
            return dict(zip(slots, whole.per_sample.tolist(), strict=True))
        for slot in rebuilt.slots:
            # Twice over for a model that can't take a batch of one, as after `squeeze()`.
            for copies in (1, 2):
                with replay.reading():
                    part = rebuild(reader, spec, [slot] * copies).part
                if part and (alone := _losses(replay, part)):
                    losses[slot] = alone.total.item()
                    break
    return losses


def loses_the_order(replay: Replay, reader: Reader, spec: BatchSpec, rebuilt: RebuiltBatch) -> bool:
    """Tells whether the losses that are read from the graph are in another order than the batch's rows.

    They are if the model sorts its batch, or if time comes first and is as long as the batch. Rotating the
    samples then gives the same losses, but to other samples. A random loss gives others, and tells nothing.
    """
    if len(rebuilt.slots) < 2 or replay.is_sharded:
        return False
    with replay.reading():
        rotated = rebuild(reader, spec, [*rebuilt.slots[1:], rebuilt.slots[0]])
    found = []
    with replay.computing():
        for batch in (rebuilt, rotated):
            losses = batch.part and _losses(replay, batch.part, gradients=(True,))
            if not losses or (values := losses_by_sample(losses, len(batch.slots))) is None:
                return False
            slots = BatchRows(replay, reader, batch).in_order(batch.slots)
            by_slot = dict(zip(slots, values.tolist(), strict=True))
            found.append(np.array([by_slot.get(slot, np.nan) for slot in rebuilt.slots]))
            del losses  # its graph, before the next is made
    tolerance = 1e-3 * np.ptp(found[0]) + 1e-5 * np.abs(found[0]).max()
    are_the_same = np.abs(np.sort(found[0]) - np.sort(found[1])).max() <= tolerance
    return bool(are_the_same and np.abs(found[0] - found[1]).max() > 10 * tolerance)


def _losses(replay: Replay, part: MicroBatch, gradients: tuple[bool, ...] = (False, True)) -> Losses | None:
    """The micro-batch's losses in the first mode in which they can be computed, or `None`."""
    for prepare in (nn.Module.eval, disable_dropout_and_batch_stats):
        prepare(replay.model.train())
        for with_gradients in gradients:  # a loss with a gradient penalty needs them
            with try_user_code(), torch.set_grad_enabled(with_gradients):
                return replay.losses(part, seed=0)
    return None


def disable_dropout_and_batch_stats(model: nn.Module) -> None:
    """Turns off dropout and batch statistics only, for a model that gives no losses under `eval()`."""
    for layer in model.modules():
        if not layer._modules or type(layer).__module__.startswith("torch.nn."):
            layer.training = False
