"""Intersection over union (IoU) of boxes. Unlike torchvision's, these functions broadcast over a batch.

A GPU takes about as long for an op on a few boxes as on thousands, so they are written for few ops.
"""

import torch
from torch import Tensor

Boxes = tuple[Tensor, Tensor]  # centres and sides, each (…, 2)


def giou_loss(first: Boxes, second: Boxes, second_areas: Tensor) -> Tensor:
    """Returns 1 less the GIoU of Rezatofighi et al. (2019). It has a gradient even where boxes lie apart."""
    (centres, sides), (other_centres, other_sides) = first, second
    # Along an axis, the overlap and the hull are the mean of the two sides, less and plus one gap.
    mean = sides.lerp(other_sides, 0.5)
    gap = torch.stack([centres - other_centres, mean - other_sides]).abs().max(dim=0).values
    widths, heights = torch.stack([(mean - gap).relu(), mean + gap, sides]).unbind(-1)
    intersection, hull, own = widths * heights
    union = own + second_areas - intersection
    return 2 - (torch.stack([intersection, union]) / torch.stack([union, hull])).sum(dim=0)


def overlap_margins(
    predicted: Boxes, corners: Tensor, areas: Tensor, crowd: Tensor, threshold: float
) -> Tensor:
    """Returns a number for each (B, P) prediction that is positive if an IoU of it is above the threshold.

    The boxes are (B, M). For a crowd, what counts is the share of the prediction that lies in it.
    """
    # The two coordinates go first, so that the large tensors are (2, B, M, P) and contiguous.
    centres, sides = torch.stack([each.movedim(-1, 0)[:, :, None] for each in predicted])
    starts, ends = corners.movedim(-1, 0)[..., None].split(2)
    widths, heights = (
        centres.add(sides, alpha=0.5).minimum(ends) - centres.sub(sides, alpha=0.5).maximum(starts)
    ).relu_()
    intersection = widths * heights
    # The union, less the prediction.
    beyond = (areas[..., None] - intersection).masked_fill_(crowd[..., None], 0)
    return intersection.sub_(beyond, alpha=threshold).amax(dim=1).addcmul(*sides[:, :, 0], value=-threshold)
