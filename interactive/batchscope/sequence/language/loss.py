"""A language model's loss, which is the mean cross entropy of the batch's trained tokens."""

from collections.abc import Mapping
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from ..stages import NO_TARGET

Batch = Mapping[str, Tensor]


def next_token_loss(model: Any, batch: Batch) -> Tensor:
    logits = model(batch["input_ids"][:, :-1])  # (B, T - 1, vocabulary)
    return F.cross_entropy(logits.flatten(0, 1).float(), batch["labels"][:, 1:].flatten())


def fine_tuning_loss(model: Any, batch: Batch) -> Tensor:
    """Computes a Hugging Face model's own loss, but runs its output layer only where a token is trained."""
    targets = _targets(batch["labels"])
    places = batch["trained"] if "trained" in batch else trained_places(batch["labels"])

    def chosen(_layer: Any, args: tuple[Tensor]) -> Tensor:
        return args[0].flatten(0, 1).index_select(0, places)[None]  # (1, trained, hidden)

    with model.get_output_embeddings().register_forward_pre_hook(chosen):
        logits = model(
            input_ids=batch["input_ids"], attention_mask=batch["attention_mask"], use_cache=False
        ).logits[0]
    losses = F.cross_entropy(logits.float(), targets.flatten().index_select(0, places), reduction="none")
    # They are put back in their rows, so that each sample's loss can be recorded.
    by_row = losses.new_zeros(targets.numel()).index_copy(0, places, losses).view_as(targets)
    return by_row.sum() / max(len(places), 1)


def trained_places(labels: Tensor) -> Tensor:
    """Returns the flat positions whose next token has a label."""
    return (_targets(labels).flatten() != NO_TARGET).nonzero()[:, 0]


def _targets(labels: Tensor) -> Tensor:
    return F.pad(labels[:, 1:], (0, 1), value=NO_TARGET)
