"""A small example of each kind of built-in task."""

from torch import nn
from torchvision.models.detection import RetinaNet
from torchvision.models.detection.anchor_utils import AnchorGenerator

import batchscope as bs
from scenes import small_task
from texts import SMALL, names, rows, topics


def with_features():
    texts, labels = zip(*rows(), strict=True)
    return bs.sequence.dataset(texts, labels, [[len(text), 99] for text in texts])


def classifier(data, **options):
    return bs.sequence.classifier(data, data, **options, **SMALL)


def retinanet():
    backbone, scenes = nn.Conv2d(3, 4, 16, 16), small_task()
    backbone.out_channels = 4
    anchors = AnchorGenerator(((24,),), ((1.0,),))
    model = RetinaNet(backbone, len(scenes.classes) + 1, 64, 96, anchor_generator=anchors)
    return bs.detection.task(model, scenes.train, scenes.val, classes=scenes.classes)


# Their own ops make the host wait nowhere.
TASKS = {
    "yolo": small_task,
    "multi-scale yolo on timm": lambda: small_task(backbone="resnet10t", pretrained=False, size=[64, 96]),
    "lstm": lambda: classifier(with_features(), encoder="lstm", pooling="last"),
    "gru": lambda: classifier(topics(), encoder="gru", pooling="attention"),
    "cnn": lambda: classifier(topics()),
    "transformer": lambda: classifier(topics(), encoder="transformer", pooling="mean"),
    "crf": lambda: bs.sequence.tagger(names(), names(12), **SMALL),
    "tagger": lambda: bs.sequence.tagger(names(), names(12), crf=False, **SMALL),
}
ALL_TASKS = TASKS | {"torchvision": retinanet}
