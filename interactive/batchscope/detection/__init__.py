"""Object detection: annotated images, and YOLOv3."""

from typing import TYPE_CHECKING

from .. import lazy

if TYPE_CHECKING:
    from ..errors import DatasetError as DatasetError
    from . import transforms as transforms
    from .dataset import load as load
    from .samples import Sample as Sample
    from .yolo.task import yolov3 as yolov3

_HOMES = {
    "DatasetError": "..errors",
    "Sample": ".samples",
    "load": ".dataset",
    "transforms": ".transforms",
    "yolov3": ".yolo.task",
}

__all__ = list(_HOMES)
__getattr__, __dir__ = lazy.exports(__name__, _HOMES)
