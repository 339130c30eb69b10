"""From the network's output to boxes, through non-maximum suppression."""

import torch
from torch import Tensor
from torchvision.ops import batched_nms

from ..predictions import Detections
from .network import YOLOv3

_MOST_CANDIDATES = 3000


def detect(model: YOLOv3, images: Tensor, confidence: float, overlap: float, most: int) -> list[Detections]:
    """Boxes are in the pixels of `images`. One may come with several classes, as in the paper."""
    raw = model(images).float()
    boxes = model.grid(images).boxes(raw)  # (B, P, 4)
    scores = (raw[..., 4:5].sigmoid() * raw[..., 5:].sigmoid()).flatten(1)  # (B, P × classes)
    scores, places = scores.topk(min(max(_MOST_CANDIDATES, 10 * most), scores.shape[1]))
    classes = model.design.classes
    boxes = boxes.gather(1, (places // len(classes))[..., None].expand(-1, -1, 4))
    found = []
    with torch.autocast("cpu", enabled=False):
        for candidates in zip(boxes.cpu(), (places % len(classes)).cpu(), scores.cpu(), strict=True):
            corners, labels, sureness = (column[candidates[2] >= confidence] for column in candidates)
            kept = batched_nms(corners, sureness, labels, overlap)[:most]
            names = tuple(classes[label] for label in labels[kept].tolist())
            found.append(
                Detections(corners[kept].numpy(), labels[kept].numpy(), sureness[kept].numpy(), names)
            )
    return found
