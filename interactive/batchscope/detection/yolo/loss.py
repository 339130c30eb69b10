"""YOLOv3's loss, as one value per image for each term."""

from dataclasses import dataclass
from functools import reduce

import torch
import torch.nn.functional as F
from torch import Tensor

from ..batches import Batch
from .grid import Grid
from .iou import Boxes, giou_loss, overlap_margins
from .network import YOLOv3
from .targets import Targets, build_targets

_FAR = 1e20  # more than any area
_MAX_PAIRS = 2**24  # of a prediction and a box, at a time


@dataclass
class YoloLoss:
    """YOLOv3's loss: the paper's four terms, and one for IoU.

    Args:
        ignore_above: A prediction that overlaps a box by more has no objectness loss.
        iou_weight: The weight of the IoU term.
    """

    ignore_above: float = 0.5
    iou_weight: float = 2.0

    def __call__(self, model: YOLOv3, batch: Batch) -> dict[str, Tensor]:
        raw = model(batch.images)
        with torch.autocast(raw.device.type, enabled=False):
            return self.terms(raw.float(), batch, model.grid(batch.images))

    def terms(self, raw: Tensor, batch: Batch, grid: Grid) -> dict[str, Tensor]:
        """Computes each term, of shape (B,), from the network's raw output."""
        targets = build_targets(batch.boxes, batch.weights, grid)
        indices = targets.slots.flatten(1)[..., None].expand(-1, -1, raw.shape[-1])
        chosen = raw.gather(1, indices).view(*targets.slots.shape, -1)  # (B, M, A, 5 + classes)
        offsets, log_sides, _, logits = chosen.split([2, 2, 1, raw.shape[-1] - 5], dim=-1)
        predicted = grid.decode_in(targets.cells, offsets, log_sides)
        misfit = giou_loss(predicted, (targets.centres, targets.sides), targets.areas)

        # A small box counts up to twice as much as one that fills the image.
        scales = torch.rsub(targets.areas, 2, alpha=1 / (grid.width * grid.height)).clamp(min=1)
        box_weights = (targets.weights * scales)[..., None]
        classes = batch.labels[..., None, None] == torch.arange(logits.shape[-1], device=raw.device)
        wrong_class = _cross_entropy(logits, classes.float().expand_as(logits), targets.weights[..., None])
        wanted = targets.offsets.nan_to_num()  # on CUDA, a NaN in the next call would be a device-side assert
        entropy = F.binary_cross_entropy(wanted, wanted, reduction="none")
        half_squares = F.huber_loss(log_sides, targets.log_sides, reduction="none", delta=_FAR)
        return {
            "xy": _by_image((_cross_entropy(offsets, targets.offsets) - entropy) * box_weights),
            "wh": _by_image(half_squares * box_weights),
            "obj": self._objectness(raw, batch, grid, targets, misfit),
            "cls": _by_image(wrong_class),
            "iou": _by_image(misfit * (targets.weights * self.iou_weight)),
        }

    def _objectness(self, raw: Tensor, batch: Batch, grid: Grid, targets: Targets, misfit: Tensor) -> Tensor:
        """Computes the objectness loss.

        The target of a slot with a box is its IoU with that box, so that better boxes get higher scores.
        """
        with torch.no_grad():
            slots, weights = targets.slots.flatten(1), targets.weights.flatten(1)
            overlaps = weights.addcmul(weights, misfit.flatten(1), value=-1).relu_()
            target = raw.new_zeros(raw.shape[:2]).scatter_add_(1, slots, overlaps)  # (B, P)
            margins = self._margins(grid.decode(raw[..., :2], raw[..., 2:4]), batch, targets.areas[..., 0])
            is_ignored = margins.scatter_add_(1, slots, weights * -_FAR) > 0  # a slot with a box never is
        return _by_image(_divergence(raw[..., 4], target).masked_fill(is_ignored, 0))

    def _margins(self, predicted: Boxes, batch: Batch, areas: Tensor) -> Tensor:
        width = max(_MAX_PAIRS // predicted[0].numel(), 1)
        parts = zip(*(each.split(width, dim=1) for each in (batch.boxes, areas, batch.crowd)), strict=True)
        margins = (
            overlap_margins(predicted, boxes, area, crowd, self.ignore_above) for boxes, area, crowd in parts
        )
        return reduce(torch.maximum, margins)


def _cross_entropy(logits: Tensor, target: Tensor, weight: Tensor | None = None) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits, target, weight, reduction="none")


def _divergence(logits: Tensor, target: Tensor) -> Tensor:
    """Returns binary cross-entropy minus its minimum, so that a perfect prediction plots as 0."""
    rest = 1 - target
    return _cross_entropy(logits, target) + torch.xlogy(target, target) + torch.xlogy(rest, rest)


def _by_image(values: Tensor) -> Tensor:
    return values.sum(dim=tuple(range(1, values.ndim)))
