"""A small example of each kind of built-in task."""

from pathlib import Path

import numpy as np
import pandas as pd
from torch import nn
from torchvision.models.detection import RetinaNet
from torchvision.models.detection.anchor_utils import AnchorGenerator

import batchscope as bs
from batchscope.sequence.language.corpus import Corpus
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


def language_model(**options):
    text = Corpus("\n".join(text for text, _ in rows()), Path("corpus.txt"))
    return bs.sequence.language_model(*text.split(0.2), hidden=16, max_length=8, **options)


def reversals(count=40):
    words = [word for text, _ in rows() for word in text.split()][:count]
    return [(word, word[::-1]) for word in words]


def waves(steps=120):
    hours = pd.date_range("2024-01-01", periods=steps, freq="h")
    angles = np.arange(steps) * 2 * np.pi / 24
    return pd.DataFrame({"load": 100 + 20 * np.sin(angles), "price": np.cos(2 * angles)}, hours)


def forecaster(**options):
    return bs.sequence.forecaster(*bs.sequence.series(waves()).split(0.2), lookback=24, horizon=6, **options)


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
    "lstm language model": language_model,
    "transformer language model": lambda: language_model(model="transformer", layers=1, dropout=0.1),
    "seq2seq": lambda: bs.sequence.seq2seq(reversals(), reversals(8), hidden=16, beams=2),
    "forecaster": lambda: forecaster(model="mlp", hidden=8),
}
ALL_TASKS = TASKS | {"torchvision": retinanet}
