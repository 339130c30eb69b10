"""Checks that a Darknet file of random weights gives the same outputs here as in OpenCV 4's reader.

OpenCV 5 has no such reader, so it needs an environment of its own:

    python -m venv opencv4 && opencv4/bin/pip install 'opencv-python-headless<5'
    python benchmarks/darknet.py opencv4/bin/python
"""

import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

import batchscope as bs

SIZE, CLASSES = 160, 80
IN_OPENCV = """
import sys, cv2, numpy as np
net = cv2.dnn.readNetFromDarknet(sys.argv[1] + ".cfg", sys.argv[1] + ".weights")
net.setInput(np.load(sys.argv[1] + ".npy"))
np.save(sys.argv[1] + ".npy", np.concatenate(net.forward(net.getUnconnectedOutLayersNames())[::-1]))
"""


class Darknet:
    """Writes a network's `.cfg` and its weights, layer by layer, without reference to batchscope's model."""

    def __init__(self):
        self.sections, self.channels, self.values = [], [], []
        self.rng = np.random.default_rng(0)

    def add(self, kind, channels=None, **settings):
        self.sections.append("\n".join([f"[{kind}]", *(f"{key}={value}" for key, value in settings.items())]))
        self.channels.append(channels or self.channels[-1])
        return len(self.sections) - 1

    def conv(self, filters, size, stride=1, is_last=False):
        inputs, rng = self.channels[-1] if self.channels else 3, self.rng
        self.values.append(rng.normal(0, 0.3, filters))
        if not is_last:  # scales, means and variances
            self.values += [
                rng.uniform(0.6, 1.2, filters),
                rng.normal(0, 0.3, filters),
                rng.uniform(0.6, 1.4, filters),
            ]
        self.values.append(
            rng.normal(0, (inputs * size**2) ** -0.5 / (5 if is_last else 1), filters * inputs * size**2)
        )
        kind = {"activation": "linear"} if is_last else {"activation": "leaky", "batch_normalize": 1}
        return self.add("convolutional", filters, filters=filters, size=size, stride=stride, pad=1, **kind)

    def head(self, filters, mask, anchors):
        self.conv(filters, 3)
        self.conv(3 * (5 + CLASSES), 1, is_last=True)
        self.add(
            "yolo", mask=mask, anchors=anchors, classes=CLASSES, num=anchors.count(",") // 2 + 1, thresh=0
        )

    def join(self, coarse, filters, fine):
        self.add("route", self.channels[coarse], layers=coarse)
        self.conv(filters, 1)
        self.add("upsample", stride=2)
        self.add("route", filters + self.channels[fine], layers=f"-1,{fine}")

    def save(self, stem):
        start = f"[net]\nwidth={SIZE}\nheight={SIZE}\nchannels=3"
        Path(f"{stem}.cfg").write_text("\n\n".join([start, *self.sections, ""]))
        header = np.array([0, 2, 0, 0, 0], "<i4").tobytes()
        Path(f"{stem}.weights").write_bytes(header + np.concatenate(self.values).astype("<f4").tobytes())


def tiny(net):
    anchors, maps = "10,14,23,27,37,58,81,82,135,169,344,319", []
    for level in range(6):
        maps.append(net.conv(16 << level, 3))
        net.add("maxpool", size=2, stride=2 if level < 5 else 1)
    net.conv(1024, 3)
    coarse = net.conv(256, 1)
    net.head(512, "3,4,5", anchors)
    net.join(coarse, 128, maps[4])
    net.head(256, "0,1,2", anchors)


def darknet53(net):
    anchors, maps = "10,13,16,30,33,23,30,61,62,45,59,119,116,90,156,198,373,326", []
    net.conv(32, 3)
    for level, blocks in enumerate((1, 2, 8, 8, 4)):
        net.conv(64 << level, 3, stride=2)
        for _ in range(blocks):
            net.conv(32 << level, 1)
            net.conv(64 << level, 3)
            last = net.add("shortcut", activation="linear", **{"from": -3})
        maps.append(last)
    for level, mask in ((4, "6,7,8"), (3, "3,4,5"), (2, "0,1,2")):
        for layer in range(5):
            last = net.conv(32 << level + layer % 2, 1 + 2 * (layer % 2))
        net.head(64 << level, mask, anchors)
        if level > 2:
            net.join(last, 16 << level, maps[level - 1])


def main() -> None:
    data = [bs.detection.Sample(np.zeros((32, 32, 3), np.uint8), [(1, 1, 9, 9)], [0])]
    for describe in (tiny, darknet53):
        images = torch.rand(1, 3, SIZE, SIZE, generator=torch.Generator().manual_seed(0))
        with tempfile.TemporaryDirectory() as folder, torch.no_grad():
            describe(net := Darknet())
            net.save(stem := f"{folder}/net")
            np.save(f"{stem}.npy", images.numpy())
            subprocess.run([sys.argv[1], "-I", "-c", IN_OPENCV, stem], check=True)
            theirs = np.load(f"{stem}.npy")  # centre and sides as shares, objectness, scores
            options = {"backbone": describe.__name__, "classes": list(map(str, range(CLASSES)))}
            model = bs.detection.yolov3(data, pretrained=f"{stem}.weights", **options).model.eval()
            model.set_design(replace(model.design, darknet_eps=1e-6))  # OpenCV's, where Darknet has 1e-5
            (raw,) = model(images)
            starts, ends = (model.grid(images).boxes(raw) / SIZE).split(2, dim=1)
            objectness = raw[:, 4:5].sigmoid()
            ours = torch.cat(
                [(starts + ends) / 2, ends - starts, objectness, objectness * raw[:, 5:].sigmoid()], dim=1
            )
        difference = np.abs(ours.numpy() - theirs).max()
        print(f"{describe.__name__}: {theirs.size:,} outputs, which differ by {difference:.1e} at most")
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4)


if __name__ == "__main__":
    main()
