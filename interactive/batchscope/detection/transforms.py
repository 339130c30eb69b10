"""The stages that a detection sample goes through. None of them changes its input."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from ..reading.stages import Context
from .batches import MultiScale
from .resizing import resized
from .samples import Pixels, Sample, clipped, crowd_of, moved, sides, weights_of

__all__ = ["Colour", "Crop", "Expand", "Flip", "Letterbox", "MixUp", "Mosaic", "MultiScale"]

_GREY = 114
_LEAST_VISIBLE = 0.4  # of a box's area; with less, it is ignored
_LEAST_SIDE = 1.0  # pixels


@dataclass(kw_only=True)
class _Sometimes:
    """Applied with probability `p`, and no longer from epoch `until` on."""

    p: float = 0.5
    until: int | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.p <= 1:
            raise ValueError(f"{type(self).__name__}'s `p` must be between 0 and 1, not {self.p!r}.")

    def __call__(self, sample: Sample, context: Context) -> Sample:
        if (self.until is None or context.epoch < self.until) and context.rng.random() < self.p:
            return self._apply(sample, context)
        return sample

    def _apply(self, sample: Sample, context: Context) -> Sample:
        raise NotImplementedError


@dataclass(kw_only=True)
class Flip(_Sometimes):
    """Mirrors left and right, or with `vertical` top and bottom."""

    vertical: bool = False

    def _apply(self, sample: Sample, context: Context) -> Sample:
        height, width = sample.image.shape[:2]
        if self.vertical:
            boxes = moved(sample.boxes, top=height, down=-1)[:, [0, 3, 2, 1]]
        else:
            boxes = moved(sample.boxes, left=width, across=-1)[:, [2, 1, 0, 3]]
        return replace(sample, image=cv2.flip(sample.image, 0 if self.vertical else 1), boxes=boxes)


@dataclass(kw_only=True)
class Colour(_Sometimes):
    """Turns the hue by up to that share of the circle, and scales the others by 1 ± that much."""

    p: float = 1.0
    hue: float = 0.015
    saturation: float = 0.4
    value: float = 0.3

    def _apply(self, sample: Sample, context: Context) -> Sample:
        hue, saturation, value = context.rng.uniform(-1, 1, 3) * (self.hue, self.saturation, self.value)
        levels = np.arange(256)
        channels = ((levels + round(hue * 180)) % 180, levels * (1 + saturation), levels * (1 + value))
        table = np.dstack(channels).round().clip(0, 255).astype(np.uint8)  # (1, 256, 3)
        shifted = cv2.LUT(cv2.cvtColor(sample.image, cv2.COLOR_RGB2HSV), table)
        return replace(sample, image=cv2.cvtColor(shifted, cv2.COLOR_HSV2RGB))


@dataclass(kw_only=True)
class Expand(_Sometimes):
    """Lays the image on a grey canvas up to `most` times as wide and high, so that objects shrink."""

    most: float = 1.5

    def _apply(self, sample: Sample, context: Context) -> Sample:
        height, width = sample.image.shape[:2]
        growth = context.rng.uniform(0, self.most - 1)
        across, down = round(width * growth), round(height * growth)
        left, top = map(int, context.rng.integers([across + 1, down + 1]))
        return _padded(sample, left, top, width + across, height + down)


@dataclass(kw_only=True)
class Crop(_Sometimes):
    """Cuts out a window whose sides are at least `least` of the image's, so that objects grow."""

    least: float = 0.65

    def _apply(self, sample: Sample, context: Context) -> Sample:
        height, width = sample.image.shape[:2]
        share = context.rng.uniform(self.least, 1)
        return _any_window(sample, max(round(width * share), 1), max(round(height * share), 1), context.rng)


@dataclass(kw_only=True)
class Mosaic(_Sometimes):
    """Fills the image's four quarters, which meet at a random point, from itself and three others."""

    def _apply(self, sample: Sample, context: Context) -> Sample:
        height, width = sample.image.shape[:2]
        if min(height, width) < 4:
            return sample
        x, y = (round(side * context.rng.uniform(0.3, 0.7)) for side in (width, height))
        quarters = [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]
        sources = [sample, *(_fitted(context.draw(), width, height) for _ in range(3))]
        image, pieces = np.empty_like(sample.image), []
        for source, quarter in zip(sources, context.rng.permutation(quarters), strict=True):
            left, top, right, bottom = quarter
            piece = _any_window(source, right - left, bottom - top, context.rng)
            image[top:bottom, left:right] = piece.image
            pieces.append(replace(piece, boxes=moved(piece.boxes, left, top)))
        return _joined(image, pieces, [1.0] * 4)


@dataclass(kw_only=True)
class MixUp(_Sometimes):
    """Blends in another sample. Each box counts as much as its image shows: Beta(alpha, alpha)."""

    alpha: float = 1.5

    def _apply(self, sample: Sample, context: Context) -> Sample:
        height, width = sample.image.shape[:2]
        other, share = _fitted(context.draw(), width, height), context.rng.beta(self.alpha, self.alpha)
        image = cv2.addWeighted(sample.image, share, other.image, 1 - share, 0)
        return _joined(image, [sample, other], [share, 1 - share])


@dataclass
class Letterbox:
    """Scales the image to fit a square of `size` pixels, and pads it with grey."""

    size: int

    def __call__(self, sample: Sample) -> Sample:
        return _fitted(sample, self.size, self.size)


def _fitted(sample: Sample, width: int, height: int) -> Sample:
    """Scaled to fit, and centred."""
    old_height, old_width = sample.image.shape[:2]
    scale = min(width / old_width, height / old_height)
    new_width, new_height = max(round(old_width * scale), 1), max(round(old_height * scale), 1)
    across, down = new_width / old_width, new_height / old_height
    left, top = (width - new_width) // 2, (height - new_height) // 2
    old_left, old_top, old_across, old_down = sample.frame
    scaled = replace(
        sample,
        image=resized(sample.image, new_width, new_height),
        boxes=moved(sample.boxes, across=across, down=down),
        frame=(old_left * across + left, old_top * down + top, old_across * across, old_down * down),
    )
    return _padded(scaled, left, top, width, height)


def _padded(sample: Sample, left: int, top: int, width: int, height: int) -> Sample:
    bottom, right = height - top - sample.image.shape[0], width - left - sample.image.shape[1]
    image = cv2.copyMakeBorder(sample.image, top, bottom, left, right, cv2.BORDER_CONSTANT, value=[_GREY] * 3)
    return replace(sample, image=image, boxes=moved(sample.boxes, left, top))


def _any_window(sample: Sample, width: int, height: int, rng: np.random.Generator) -> Sample:
    left, top = rng.integers([sample.image.shape[1] - width + 1, sample.image.shape[0] - height + 1])
    boxes = clipped(moved(sample.boxes, -left, -top), width, height)
    enough = sides(boxes).prod(axis=1) >= _LEAST_VISIBLE * sides(sample.boxes).prod(axis=1)
    image = sample.image[top : top + height, left : left + width]
    window = Sample(
        image, boxes, sample.labels, _unless_ones(weights_of(sample) * enough), crowd=sample.crowd
    )
    return window.keep((sides(boxes) >= _LEAST_SIDE).all(axis=1))


def _joined(image: Pixels, samples: Sequence[Sample], shares: Sequence[float]) -> Sample:
    weights = [weights_of(sample) * np.float32(share) for sample, share in zip(samples, shares, strict=True)]
    crowd = np.concatenate([crowd_of(sample) for sample in samples])
    return Sample(
        image,
        np.concatenate([sample.boxes for sample in samples]),
        np.concatenate([sample.labels for sample in samples]),
        _unless_ones(np.concatenate(weights)),
        crowd=crowd if crowd.any() else None,
    )


def _unless_ones(weights: np.ndarray) -> np.ndarray | None:
    return None if (weights == 1).all() else weights
