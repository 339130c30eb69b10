"""The data, networks and training loops that the healthy and the faulty programs share."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import batchscope as bs
from batchscope.diagnosis.learning.checks import tokens
from batchscope.diagnosis.learning.registry import all_checks

BATCH_SIZE = 16
WORDS = 12


def blobs(count=320, centre=2.5):
    """Returns vectors of 8 features in four classes, each of which raises one feature."""
    labels = torch.randint(4, (count,))
    return TensorDataset(torch.randn(count, 8) + centre * F.one_hot(labels, 8), labels)


def stripes(count=160):
    """Returns 3×8×8 images with horizontal stripes, vertical stripes or neither."""
    labels, wave = torch.randint(3, (count,)), (torch.arange(8) % 2).float().expand(8, 8)
    patterns = torch.stack([wave, wave.T, torch.full((8, 8), 0.5)])
    return TensorDataset(0.6 * patterns[labels, None] + 0.4 * torch.rand(count, 3, 8, 8), labels)


def squares(count=160):
    """Returns 3×16×16 images of one bright square, with its mask and its corners."""
    masks, boxes = torch.zeros(count, 1, 16, 16), []
    for mask in masks:
        (left, top), side = torch.randint(10, (2,)).tolist(), int(torch.randint(4, 7, ()))
        mask[:, top : top + side, left : left + side] = 1
        boxes.append([left, top, left + side, top + side])
    return 0.6 * masks + 0.4 * torch.rand(count, 3, 16, 16), masks, torch.tensor(boxes).float()


def counting(count=320, length=8):
    """Returns token ids, each of which is one or two above the last."""
    return (torch.randint(WORDS, (count, 1)) + torch.randint(1, 3, (count, length)).cumsum(1)) % WORDS


def mlp(inputs=8, outputs=4, width=32):
    return nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, outputs))


def convnet(outputs=3):
    features = nn.Conv2d(3, 8, 3, 1), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return nn.Sequential(*features, nn.Linear(8, outputs))


class Transformer(nn.Module):
    """One layer over up to 8 tokens. The id `WORDS` is free for a mask token."""

    def __init__(self, is_causal):
        super().__init__()
        self.is_causal = is_causal
        self.embed, self.positions = nn.Embedding(WORDS + 1, 16), nn.Parameter(torch.randn(8, 16))
        self.layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.0, batch_first=True)
        self.head = nn.Linear(16, WORDS)

    def forward(self, ids):
        length = ids.shape[1]
        mask = nn.Transformer.generate_square_subsequent_mask(length) if self.is_causal else None
        return self.head(self.layer(self.embed(ids) + self.positions[:length], mask))


def cross_entropy(model, batch):
    return F.cross_entropy(model(batch[0]), batch[1])


def shuffled(data):
    return DataLoader(data, BATCH_SIZE, shuffle=True)


def pretrained(model, data, steps=60):
    """Trains a classifier outside batchscope, and leaves it with no gradients."""
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(steps):
        cross_entropy(model, data[torch.randint(len(data), (64,))]).backward()
        optimizer.step()
        optimizer.zero_grad()
    return model


def trained(task, seed, **options):
    """Trains a task in a `Run`."""
    defaults = {"steps": 100, "batch_size": BATCH_SIZE, "lr": 0.01, "workers": 0, "device": "cpu"}
    run = bs.Run(task, seed=seed, **{**defaults, **options})
    run.train()
    return run


def watched(model, data, loss, optimizer=None, *, epochs=5, shuffle=True, after_step=lambda: None):
    """Trains in the usual loop, under `bs.watch`."""
    optimizer = optimizer or torch.optim.Adam(model.parameters(), 0.01)
    with bs.watch(model, DataLoader(data, BATCH_SIZE, shuffle=shuffle), epochs=epochs) as run:
        for _ in range(epochs):
            for batch in run.batches():
                value = loss(model, batch)
                optimizer.zero_grad()
                value.backward()
                optimizer.step()
                after_step()
                run.log(loss=value)
    return run


def improved(run, to=0.6):
    """Returns the run, once its last losses are seen to be below that share of its first."""
    losses = run.history["loss"].values
    first, last = losses[:5].mean(), losses[-10:].mean()
    assert last < to * first, f"The loss went from {first:.3g} to {last:.3g}."
    return run


@torch.no_grad()
def accuracy(model, data):
    """Scores a classifier in eval mode, and puts each layer back in its own mode."""
    modes = {layer: layer.training for layer in model.modules()}
    inputs, labels = data.tensors
    score = (model.eval()(inputs).argmax(1) == labels).float().mean().item()
    for layer, mode in modes.items():
        layer.training = mode
    return score


def checks_of_any_model():
    """Leaves out the checks of language models, which are tested with those."""
    return [each for each in all_checks() if each.function.__module__ != tokens.__name__]
