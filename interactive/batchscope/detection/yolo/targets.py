"""Assigns each ground-truth box to the slots that must predict it.

Every box is compared with every anchor and masked, rather than indexed: no shape then depends on
the data, so the host never waits for a GPU.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ..checks.box_statistics import EXTRA_ANCHOR_IOU
from .grid import Grid

_IOU_LEVELS = 2**16
_LEAST_SIDE, _LEAST_AREA = 1e-15, 1e-9  # padding gets that side, so that it has a logarithm


@dataclass
class Targets:
    """The training targets, of shape (B, M, A): images, boxes and anchors."""

    slots: Tensor
    weights: Tensor  # 0 where that anchor doesn't learn that box
    cells: Tensor  # (B, M, A, 2): the slot's column and row
    offsets: Tensor  # (B, M, A, 2): the centre within its cell
    log_sides: Tensor  # (B, M, A, 2): log(box / anchor)
    centres: Tensor  # (B, M, 1, 2) in pixels
    sides: Tensor  # (B, M, 1, 2)
    areas: Tensor  # (B, M, 1)


def build_targets(boxes: Tensor, weights: Tensor, grid: Grid) -> Targets:
    starts, ends = boxes[:, :, None].split(2, dim=-1)
    centres, sides = starts.lerp(ends, 0.5), (ends - starts).clamp(min=_LEAST_SIDE)
    areas, weights = sides.prod(dim=-1), weights[..., None]
    slots, cells, offsets = grid.locate(centres[:, :, 0])
    shared = sides.minimum(grid.anchors).prod(dim=-1)
    iou = shared / (areas + grid.anchors.prod(dim=-1) - shared)  # as if all had one centre
    claims = iou.scatter(-1, iou.argmax(dim=-1, keepdim=True), 1.0, reduce="add")
    is_real = areas.minimum(weights) > _LEAST_AREA
    wins = _wins(slots, F.threshold(claims * is_real, EXTRA_ANCHOR_IOU, 0), len(grid))
    return Targets(slots, weights * wins, cells, offsets, (sides / grid.anchors).log(), centres, sides, areas)


def _wins(slots: Tensor, claims: Tensor, count: int) -> Tensor:
    """Returns which claims above 0 win their slot: the strongest, and of equals the last box's."""
    images, boxes, _ = slots.shape
    levels = min(_IOU_LEVELS, 2**29 // boxes)  # ranks are int32, since MPS has no maximum of int64
    numbers = torch.arange(boxes, device=slots.device, dtype=torch.int32)[:, None]
    ranks, flat = numbers.add((claims * levels).int(), alpha=boxes).flatten(1), slots.flatten(1)
    strongest = ranks.new_full((images, count), boxes).scatter_reduce_(1, flat, ranks, "amax")
    return (strongest.gather(1, flat) == ranks).view_as(slots)
