"""Beam search for `EncoderDecoder`. With one beam, it is greedy search."""

import torch
from torch import Tensor

from ..symbols import END
from .network import EncoderDecoder, Memory


def beam_search(model: EncoderDecoder, source: Tensor, beams: int, limits: Tensor, steps: int) -> Tensor:
    """Returns the likeliest output that is found for each source, as (B, T) ids that have an end token.

    Args:
        limits: The most tokens in each output. `steps` is the most of those, known on the host.
    """
    count, device = len(source), source.device
    memory = Memory(
        *(each[:, None].expand(-1, beams, *each.shape[1:]).flatten(0, 1) for each in model.encode(source))
    )
    tokens, state = source.new_full((count * beams, 1), END), None
    scores = torch.zeros(count, beams, device=device)
    scores[:, 1:] = -torch.inf  # all beams begin alike
    first_rows = beams * torch.arange(count, device=device)[:, None]
    ids = torch.arange(model.head.out_features, device=device)
    only_the_end = torch.where(ids == END, 0, -torch.inf)
    has_ended = torch.zeros(count, beams, 1, dtype=torch.bool, device=device)
    for step in range(steps + 1):
        logits, state = model.decode(memory, tokens[:, -1:], state)
        logs = logits.masked_fill(ids < END, -torch.inf).log_softmax(dim=2).view(count, beams, -1)
        logs = torch.where((limits <= step)[:, None, None], logs + only_the_end, logs)
        scores, chosen = (
            (scores[..., None] + torch.where(has_ended, only_the_end, logs)).flatten(1).topk(beams)
        )
        rows, chosen = (first_rows + chosen // len(ids)).flatten(), chosen % len(ids)
        tokens = torch.cat([tokens.index_select(0, rows), chosen.view(-1, 1)], dim=1)
        state, has_ended = [each.index_select(1, rows) for each in state], (chosen == END)[..., None]
        # Scores only fall, so a best beam that has ended stays the best. Asking would make a GPU wait.
        if has_ended.is_cpu and has_ended[:, 0].all():
            break
    return tokens[::beams, 1:]
