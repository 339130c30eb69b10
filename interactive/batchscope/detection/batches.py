"""Collates detection samples into a batch, and resizes batches for multi-scale training."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..data.stages import Context
from .resizing import resized
from .samples import Sample, crowd_of, weights_of


@dataclass(eq=False)
class Batch:
    """A batch of images with their boxes.

    The boxes are padded to one count for all images. Padding has label -1 and weight 0.
    """

    images: Tensor  # (B, 3, H, W) uint8: a quarter of the bytes to send to the device
    boxes: Tensor  # (B, M, 4) corners, in pixels
    labels: Tensor  # (B, M)
    weights: Tensor  # (B, M)
    crowd: Tensor  # (B, M)
    frames: Tensor  # (B, 4) as `Sample.frame`
    box_format: ClassVar[str] = "xyxy"


class TensorSample(NamedTuple):
    """One image of a batch as tensors, with the fields of a `Sample`. `image` is (3, H, W) uint8."""

    image: Tensor
    boxes: Tensor
    labels: Tensor
    weights: Tensor
    crowd: Tensor
    frame: Tensor

    def pil_image(self) -> Image.Image:
        return Image.fromarray(self.image.permute(1, 2, 0).numpy(force=True))


def unbatch(batch: Batch | list[TensorSample]) -> list[TensorSample]:
    """Splits a batch into its images, without the padding. A list is split already."""
    if isinstance(batch, list):
        return batch
    columns = batch.boxes, batch.labels, batch.weights, batch.crowd
    return [
        TensorSample(image, *(column[row][batch.labels[row] >= 0] for column in columns), batch.frames[row])  # type: ignore[call-arg]
        for row, image in enumerate(batch.images)
    ]


def without_pixels(batch: Batch | list[TensorSample]) -> Batch | list[TensorSample]:
    """Returns the batch with no channels in its images, which still tell their sizes."""
    if isinstance(batch, list):
        return [sample._replace(image=sample.image[:0]) for sample in batch]
    return replace(batch, images=batch.images[:, :0])


@dataclass
class Collate:
    """Validates samples whose images have one size, and stacks them into a `Batch`."""

    classes: int

    def __call__(self, samples: Sequence[Sample]) -> Batch:
        for sample in samples:
            _check_sample(sample, self.classes)
            if (size := sample.image.shape) != (first := samples[0].image.shape):
                raise ValueError(
                    f"One image is {size}, another {first}. Add Letterbox to give them one size."
                )
        shape = len(samples), max(1, *(len(sample.boxes) for sample in samples))
        boxes, labels = np.zeros((*shape, 4), np.float32), np.full(shape, -1, np.int64)
        weights, crowd = np.zeros(shape, np.float32), np.zeros(shape, bool)
        for row, sample in enumerate(samples):
            used = row, slice(len(sample.boxes))
            boxes[used], labels[used], weights[used] = sample.boxes, sample.labels, weights_of(sample)
            crowd[used] = crowd_of(sample)
        frames = np.array([sample.frame for sample in samples], np.float32)
        # Unlike np.stack, this is contiguous, which is faster to checksum and to normalise.
        images = np.array([sample.image.transpose(2, 0, 1) for sample in samples])
        return Batch(*map(torch.from_numpy, (images, boxes, labels, weights, crowd, frames)))


def _check_sample(sample: Sample, classes: int) -> None:
    """Raises for an invalid sample, which on the device would silently give a wrong loss."""
    image, counts = sample.image, (len(sample.boxes), len(sample.labels), len(weights_of(sample)))
    if image.dtype != np.uint8 or image.shape[2:] != (3,):
        raise ValueError(f"An image must be H×W×3 uint8, but one is {image.shape} {image.dtype}.")
    if len(set(counts)) > 1:
        found = "{} boxes, {} labels and {} weights".format(*counts)
        raise ValueError(f"A sample has {found}. sample.keep(mask) drops from all three alike.")
    if not np.isfinite(sample.boxes).all():
        raise ValueError(f"A box is not finite: {sample.boxes[~np.isfinite(sample.boxes).all(1)][0]}.")
    if len(wrong := sample.labels[(sample.labels < 0) | (sample.labels >= classes)]):
        raise ValueError(f"A box has label {wrong[0]}, but the labels go from 0 to {classes - 1}.")


@dataclass
class MultiScale:
    """Scales each batch of square images to one of `sizes`."""

    sizes: Sequence[int]

    def __call__(self, batch: Batch, context: Context) -> Batch:
        size = self.sizes[int(context.rng.integers(len(self.sizes)))]
        scale = size / batch.images.shape[-1]
        if scale == 1:
            return batch
        images = np.empty((*batch.images.shape[:2], size, size), np.uint8)
        for plane in np.ndindex(images.shape[:2]):
            images[plane] = resized(batch.images[plane].numpy(), size, size)
        boxes, frames = batch.boxes * scale, batch.frames * scale
        return replace(batch, images=torch.from_numpy(images), boxes=boxes, frames=frames)
