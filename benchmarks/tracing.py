"""A trace of YOLOv3 on ResNet-18 at 320 px, against a plain forward pass.

python benchmarks/tracing.py
"""

from functools import partial

import numpy as np
import torch
from timing import in_turns, spread

import batchscope as bs


def main() -> None:
    sample = bs.detection.Sample(np.zeros((320, 320, 3), np.uint8), [[9, 9, 99, 99]], [0])
    model = bs.detection.yolov3(
        [sample], backbone="resnet18", size=320, pretrained=False, classes=["a"]
    ).model
    for count in (1, 8):
        images = torch.rand(count, 3, 320, 320)
        seconds = in_turns(15, plain=partial(model, images), traced=partial(bs.shapes, model, images))
        ratios = [traced / plain for plain, traced in zip(*seconds.values(), strict=True)]
        print(f"batch of {count}: {spread(ratios)} times a pass of {spread(seconds['plain'], 3)} s")


if __name__ == "__main__":
    main()
