"""A trained YOLOv3, ready to predict."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from ...data.rng import preserve_rng
from ...task.spans import positive
from ...utils.display import views
from ...utils.onnx_files import onnx_path
from ..base_task import undo_letterbox
from ..batches import Collate
from ..pictures import Picture, Pictures
from ..predictions import Detections, Predictions
from ..samples import Pixels, Sample, clipped
from ..transforms import Letterbox
from ..video import annotated
from .decoding import detect
from .network import STRIDE, Design, YOLOv3

_BATCH_SIZE = 8


class Detector:
    """A trained YOLOv3, as `bs.load_model` returns it.

    `model` is the torch module, in eval mode and on the CPU until it is moved.
    """

    def __init__(self, description: Mapping[str, Any], weights: Mapping[str, Any]) -> None:
        design = Design(**{name: value for name, value in description.items() if name != "model"})
        with preserve_rng():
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
        size: int | None = None,
        save_video: str | os.PathLike[str] | None = None,
        stream: bool = False,
    ) -> Any:
        """Detects objects in files, folders, globs, videos, datasets, H×W×3 uint8 RGB arrays or PIL images.

        It returns a list with each image's or frame's predictions. Frames are read a few at a time.

        Args:
            confidence: The lowest score to report.
            overlap: The IoU above which the weaker of two boxes of one class is dropped.
            most: The maximum number of boxes for one image.
            size: The side that images are scaled to, a multiple of 32. Left out, it is the one of training.
            save_video: A file for a copy of one video, with the boxes drawn in.
            stream: Whether to return an iterator, which keeps nothing, in place of the list.
        """
        if size is not None and (
            positive(size, "size") % STRIDE
            or (getattr(self.model.backbone, "has_fixed_size", False) and size != self.size)
        ):
            raise ValueError(
                f"`size` must be a multiple of {STRIDE} that the backbone takes, such as {self.size}, not "
                f"{size}."
            )
        pictures = Pictures(images)
        found = self._detected(pictures, size or self.size, confidence, overlap, most)
        if save_video is not None:
            found = annotated(found, pictures.only_video(), Path(save_video).expanduser())
        detections = (each for each, _ in found)
        return detections if stream else Predictions(detections, self.classes, pictures.dataset)

    def _detected(self, pictures: Pictures, size: int, *limits: Any) -> Iterator[tuple[Detections, Pixels]]:
        letterbox, collate, opened = Letterbox(size), Collate(len(self.classes)), iter(pictures)
        with views().progress("Predicting", pictures.count, "images") as advance:
            while chunk := list(islice(opened, _BATCH_SIZE)):
                batch = collate([letterbox(Sample(each.pixels, [], [])) for each in chunk])  # type: ignore[arg-type]
                pixels = batch.images.to(self.model.anchors.device, memory_format=torch.channels_last)
                with torch.no_grad():
                    detected = detect(self.model, pixels, *limits)
                for found, (image, source, reference, number), frame in zip(
                    detected, chunk, batch.frames.numpy(), strict=True
                ):
                    sides = image.shape[1], image.shape[0]
                    boxes = clipped(undo_letterbox(found.boxes, frame), *sides)
                    yield (
                        replace(
                            found, boxes=boxes, source=source, _image=reference, size=sides, frame=number
                        ),
                        image,
                    )
                advance(len(chunk))

    def export(self, file: str | os.PathLike[str]) -> None:
        """Writes the network as ONNX, for any batch size and any sides that are multiples of 32."""
        from .export import export

        export(self.model, onnx_path(file))
