"""A trained YOLOv3, ready to predict."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from PIL import Image

from ...reading.seeds import globals_kept
from ..batches import Collate
from ..images import as_pixels, read_image
from ..samples import Detections, Pixels, Sample, clipped
from ..transforms import Letterbox
from .decoding import detect, unframed
from .network import Design, YOLOv3

Picture = str | os.PathLike[str] | Pixels | Image.Image

_BATCH_SIZE = 8


class Detector:
    """`model` is the torch module, in eval mode and on the CPU until it is moved."""

    def __init__(self, description: Mapping[str, Any], weights: Mapping[str, Any]) -> None:
        design = Design(*(description[name] for name in ("backbone", "classes", "size", "width")))
        with globals_kept():
            self.model = YOLOv3(design).eval()
        self.model.load_state_dict(weights)
        self.classes, self.size = list(design.classes), design.size

    def __repr__(self) -> str:
        backbone = self.model.design.backbone
        return f"<Detector: YOLOv3 on {backbone} at {self.size} px, {len(self.classes)} classes>"

    def predict(
        self,
        images: Picture | Iterable[Picture],
        *,
        confidence: float = 0.25,
        overlap: float = 0.45,
        most: int = 300,
    ) -> list[Detections]:
        """A record for each image: a path, an H×W×3 uint8 RGB array or a PIL image.

        Args:
            confidence: The least score to report.
            overlap: The IoU above which the weaker of two boxes of one class is dropped.
            most: The most boxes for one image.
        """
        is_one = isinstance(images, str | os.PathLike | Image.Image) or getattr(images, "ndim", 4) < 4
        originals = map(_pixels, [images] if is_one else images)  # type: ignore[arg-type]
        letterbox, collate, found = Letterbox(self.size), Collate(len(self.classes)), []
        while some := list(islice(originals, _BATCH_SIZE)):
            batch = collate(
                [
                    letterbox(Sample(image, np.empty((0, 4), np.float32), np.empty(0, np.int64)))
                    for image in some
                ]
            )
            with torch.no_grad():
                detected = detect(
                    self.model, batch.images.to(self.model.anchors.device), confidence, overlap, most
                )
            for detections, image, frame in zip(detected, some, batch.frames.numpy(), strict=True):
                boxes = clipped(unframed(detections.boxes, frame), image.shape[1], image.shape[0])
                found.append(replace(detections, boxes=boxes))
        return found


def _pixels(picture: Picture) -> Pixels:
    if isinstance(picture, str | os.PathLike):
        return read_image(picture)
    if isinstance(picture, Image.Image):
        return as_pixels(picture)
    if isinstance(picture, np.ndarray) and picture.dtype == np.uint8 and picture.shape[2:] == (3,):
        return picture
    given = f"{picture.shape} {picture.dtype}" if isinstance(picture, np.ndarray) else type(picture).__name__
    raise TypeError(f"An image must be a path, a PIL image or an H×W×3 uint8 array, not {given}.")
