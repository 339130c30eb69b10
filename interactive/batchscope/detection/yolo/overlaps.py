"""How much boxes overlap. Unlike torchvision's, these broadcast over a batch."""

import torch
from torch import Tensor

_TINY = 1e-9


def iou(first: Tensor, second: Tensor) -> Tensor:
    shared, union = _shared_and_union(first, second)
    return shared / union


def overlap_with(predicted: Tensor, boxes: Tensor, crowd: Tensor) -> Tensor:
    """IoU or, for a crowd, the share of the prediction that lies in it."""
    shared, union = _shared_and_union(predicted, boxes)
    own = (predicted[..., 2] - predicted[..., 0]) * (predicted[..., 3] - predicted[..., 1]) + _TINY
    return shared / torch.where(crowd, own, union)


def generalised_iou(first: Tensor, second: Tensor) -> Tensor:
    """Rezatofighi et al. (2019). It has a gradient also where the boxes lie apart."""
    shared, union = _shared_and_union(first, second)
    hull = torch.maximum(first[..., 2:], second[..., 2:]) - torch.minimum(first[..., :2], second[..., :2])
    return shared / union - 1 + union / (hull[..., 0] * hull[..., 1] + _TINY)


def shape_iou(sides: Tensor, anchors: Tensor) -> Tensor:
    """(…, 2) and (A, 2) give (…, A), as if all had one centre."""
    width, height = sides[..., :1], sides[..., 1:]
    shared = torch.minimum(width, anchors[:, 0]) * torch.minimum(height, anchors[:, 1])
    return shared / (width * height + anchors[:, 0] * anchors[:, 1] - shared + _TINY)


def _shared_and_union(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    (left, top, right, bottom), (left2, top2, right2, bottom2) = first.unbind(-1), second.unbind(-1)
    across = (torch.minimum(right, right2) - torch.maximum(left, left2)).clamp(min=0)
    down = (torch.minimum(bottom, bottom2) - torch.maximum(top, top2)).clamp(min=0)
    shared = across * down
    return shared, (right - left) * (bottom - top) + ((right2 - left2) * (bottom2 - top2) + _TINY) - shared
