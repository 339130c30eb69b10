"""Reads a video's frames, and writes a copy with the predicted boxes, through OpenCV."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from ..store.files import output_path
from ..utils.errors import DatasetError
from ..utils.messages import warn
from .predictions import Detections, ImageRef
from .samples import Pixels

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv")

_CODECS = {".mp4": "mp4v", ".m4v": "mp4v", ".mov": "mp4v", ".mkv": "mp4v", ".avi": "MJPG", ".webm": "VP80"}

Found = Iterator[tuple[Detections, Pixels]]


class Video:
    """A video file, with the `count` of its frames as its header has it."""

    def __init__(self, file: str) -> None:
        self.file = file
        Path(file).stat()  # raises if there is none
        with self._opened() as capture:
            self.count = max(int(capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0)
            self.rate = capture.get(cv2.CAP_PROP_FPS) or 25.0

    def frames(self) -> Iterator[Pixels]:
        done = 0
        with self._opened() as capture:
            while (frame := capture.read()[1]) is not None:
                done += 1
                yield cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)
        if not done:
            raise DatasetError(f"{self.file} has no frame that OpenCV can decode.")
        if done < 0.95 * self.count - 2:  # a header's count may be an estimate
            warn(f"{self.file} ends after {done:,} of its {self.count:,} frames. It may be cut or damaged.")

    def frame(self, number: int) -> Image.Image:
        with self._opened() as capture:
            capture.set(cv2.CAP_PROP_POS_FRAMES, number)
            return Image.fromarray(cv2.cvtColor(capture.read()[1], cv2.COLOR_BGR2RGB))

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        capture = cv2.VideoCapture(self.file)
        try:
            if not capture.isOpened():
                raise DatasetError(f"{self.file} can't be read as a video.")
            yield capture
        finally:
            capture.release()


def annotated(found: Found, video: Video, file: Path) -> Found:
    """Passes on each frame's predictions, and writes the frame with its boxes into a new video."""
    if file.suffix.lower() not in _CODECS:
        raise ValueError(f"`save_video` must end in one of {', '.join(_CODECS)}, not {file.suffix!r}.")
    if file.exists() and file.samefile(video.file):
        raise ValueError(f"`save_video` would write over {video.file} itself.")
    return _written(found, video.rate, output_path(file))


def _written(found: Found, rate: float, file: Path) -> Found:
    with ExitStack() as closing:
        writer = None
        for detections, pixels in found:
            picture = replace(detections, _image=ImageRef(Image.fromarray(pixels))).picture(
                max(pixels.shape[:2])
            )
            if writer is None:
                writer = cv2.VideoWriter(
                    str(file), cv2.VideoWriter.fourcc(*_CODECS[file.suffix.lower()]), rate, picture.size
                )
                closing.callback(writer.release)
                if not writer.isOpened():
                    raise OSError(f"OpenCV can't write {file}. Try .avi, or another folder.")
            writer.write(cv2.cvtColor(np.asarray(picture), cv2.COLOR_RGB2BGR))
            yield detections, pixels
