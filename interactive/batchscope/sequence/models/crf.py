"""A linear-chain conditional random field (Lafferty, McCallum and Pereira, 2001)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ..tags import is_bio, may_follow

_FORBIDDEN = -1e4  # not -inf, whose gradients are NaN


class CRF(nn.Module):
    """With BIO tags, an `I-` can only continue its own kind. `scores` are (B, T, tags), and `mask` (B, T)."""

    start_bar: Tensor
    bar: Tensor

    def __init__(self, tags: Sequence[str]) -> None:
        super().__init__()
        self.start, self.end = nn.Parameter(torch.zeros(len(tags))), nn.Parameter(torch.zeros(len(tags)))
        self.transitions = nn.Parameter(torch.zeros(len(tags), len(tags)))  # from, to
        barred = torch.tensor([[not may_follow(previous, tag) for tag in tags] for previous in (None, *tags)])
        bars = barred * (_FORBIDDEN if is_bio(tags) else 0.0)
        self.register_buffer("start_bar", bars[0].clone())
        self.register_buffer("bar", bars[1:].clone())

    def forward(self, scores: Tensor, tags: Tensor, mask: Tensor) -> Tensor:
        """(B): each sequence's negative log-likelihood."""
        start, moves = self.start + self.start_bar, self.transitions + self.bar
        last = tags.gather(1, mask.sum(dim=1, keepdim=True) - 1)[:, 0]
        gold = (
            start[tags[:, 0]] + self.end[last] + (scores.gather(2, tags[..., None])[..., 0] * mask).sum(dim=1)
        )
        gold = gold + (moves[tags[:, :-1], tags[:, 1:]] * mask[:, 1:]).sum(dim=1)
        first, *later = scores.unbind(1)
        every = start + first  # (B, tags): all paths that end in each tag
        for step, is_real in zip(later, mask.unbind(1)[1:], strict=True):
            every = torch.where(is_real[:, None], (every[..., None] + moves).logsumexp(dim=1) + step, every)
        return (every + self.end).logsumexp(dim=1) - gold

    def decode(self, scores: Tensor, mask: Tensor) -> Tensor:
        """(B, T): the likeliest tags, by Viterbi's algorithm."""
        best, moves, trail = self.start + self.start_bar + scores[:, 0], self.transitions + self.bar, []
        staying = torch.arange(scores.shape[2], device=scores.device)
        for step in range(1, scores.shape[1]):
            top, previous = (best[..., None] + moves).max(dim=1)
            best = torch.where(mask[:, step, None], top + scores[:, step], best)
            trail.append(torch.where(mask[:, step, None], previous, staying))
        path = [(best + self.end).argmax(dim=1, keepdim=True)]
        for previous in reversed(trail):
            path.append(previous.gather(1, path[-1]))
        return torch.cat(path[::-1], dim=1)
