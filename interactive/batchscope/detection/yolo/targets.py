"""Gives each box the slots that must predict it.

Every box is set against every anchor and masked, rather than picked out: no shape then depends on
the data, so the host never waits for a GPU.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..checking.fit import ALSO_FROM
from .grid import Grid
from .overlaps import shape_iou

_FIT_LEVELS = 2**16


@dataclass
class Targets:
    """(B, M, A): images, boxes and anchors."""

    slots: Tensor
    weights: Tensor  # 0 where that anchor doesn't learn that box
    offsets: Tensor  # (B, M, A, 2): the centre within its cell
    log_sides: Tensor  # (B, M, A, 2): log(box / anchor)


def build_targets(boxes: Tensor, weights: Tensor, grid: Grid) -> Targets:
    sides = boxes[..., 2:] - boxes[..., :2]  # (B, M, 2)
    real = (weights > 0) & (sides > 0).all(dim=-1)
    sides = torch.where(real[..., None], sides, 1.0)
    slots, offsets = grid.locate((boxes[..., :2] + boxes[..., 2:]) / 2)
    fit = shape_iou(sides, grid.anchors)
    best = fit.argmax(dim=-1, keepdim=True) == torch.arange(fit.shape[-1], device=fit.device)
    wanted = real[..., None] & (best | (fit > ALSO_FROM))
    given = wanted & _wins(slots, torch.where(wanted, fit + best, -1.0), len(grid))
    return Targets(slots, weights[..., None] * given, offsets, (sides[..., None, :] / grid.anchors).log())


def _wins(slots: Tensor, claims: Tensor, count: int) -> Tensor:
    """A slot predicts one box: that with the strongest claim, and of equals the last."""
    images, boxes, _ = slots.shape
    ranks = (claims * _FIT_LEVELS).long() * boxes + torch.arange(boxes, device=slots.device)[:, None]
    ranks, flat = ranks.view(images, -1), slots.view(images, -1)  # (B, M × A)
    strongest = ranks.new_zeros(images, count).scatter_reduce_(1, flat, ranks, "amax")
    return (strongest.gather(1, flat) == ranks).view_as(slots)
