"""A folder of small photos, and tasks on it as users write them."""

import random
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn
from torchvision import transforms as T
from torchvision.datasets import ImageFolder

import batchscope as bs
from toys import seeded


def write_photos(root="photos", count=12, side=24):
    rng = np.random.default_rng(0)
    for number in range(count):
        file = Path(root, "ab"[number % 2], f"{number:02d}.jpg")
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(side, side, 3), dtype=np.uint8)).save(file)
    return Path(root).absolute()


def cross_entropy(model, batch):
    return F.cross_entropy(model(batch[0]), batch[1])


def small_cnn():
    layers = lambda: [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.AdaptiveAvgPool2d(1), nn.Flatten()]  # noqa: E731
    return seeded(lambda: nn.Sequential(*layers(), nn.Dropout(0.2), nn.Linear(4, 2)))


def photo_task(root, *stages, loss=cross_entropy, **options):
    return bs.Task(small_cnn(), ImageFolder(root, T.Compose([*stages, T.ToTensor()])), loss, **options)


def every_generator(sample):
    return sample[0] + random.random() + np.random.rand() + torch.rand(()), sample[1]
