"""Decodes the network's output to boxes, with non-maximum suppression."""

import torch
from torch import Tensor
from torchvision.ops import batched_nms

from ...utils.transfers import to_host
from ..predictions import Detections, make_detections
from .network import YOLOv3

_MAX_CANDIDATES = 3000


def detect(model: YOLOv3, images: Tensor, confidence: float, overlap: float, most: int) -> list[Detections]:
    """Returns each image's predictions, in the pixels of `images`.

    One box may come with several classes, as in the paper.
    """
    raw = model(images).float()
    boxes = model.grid(images).boxes(raw)  # (B, P, 4)
    scores = (raw[..., 4:5].sigmoid() * raw[..., 5:].sigmoid()).flatten(1)  # (B, P × classes)
    scores, indices = scores.topk(min(max(_MAX_CANDIDATES, 10 * most), scores.shape[1]))
    classes = model.design.classes
    boxes = boxes.gather(1, (indices // len(classes))[..., None].expand(-1, -1, 4))
    detections = []
    with torch.autocast("cpu", enabled=False):
        for candidates in zip(*to_host((boxes, indices % len(classes), scores)), strict=True):
            corners, labels, box_scores = (column[candidates[2] >= confidence] for column in candidates)
            kept = batched_nms(corners, box_scores, labels, overlap)[:most]
            columns = corners[kept].numpy(), labels[kept].numpy(), box_scores[kept].numpy()
            detections.append(make_detections(*columns, classes))
    return detections
