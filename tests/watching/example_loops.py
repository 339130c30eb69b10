"""Loops in the styles of PyTorch's examples and of nanoGPT, written as the manual says for resuming.

Each takes a `Probe` and the options of `watch`, builds all anew, and returns the run and its model.
"""

import math
import random

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader

import batchscope as bs
from watching.test_loop import Pictures

TEXT = torch.randint(11, (700,), generator=torch.Generator().manual_seed(0))


class Killed(BaseException):
    """Ends a loop from the inside."""


class Probe:
    """Notes each step's batch and loss, and calls `stop` at one of the places that the loop passes."""

    def __init__(self, at=None, stop=None):
        self.at, self.stop, self.places, self.batches, self.losses = at, stop, 0, [], []

    def __call__(self):
        self.places += 1
        if self.places == self.at:
            if self.stop is None:
                raise Killed
            self.stop()

    def trained(self, batch, loss):
        self.batches.append(batch)
        self.losses.append(loss.item())
        self()


def seed():
    random.seed(1)
    np.random.seed(1)
    torch.manual_seed(1)


def mnist(probe, loader_options=None, accumulate=1, **options):
    seed()
    model = nn.Sequential(
        nn.Conv2d(1, 2, 2), nn.BatchNorm2d(2), nn.Flatten(), nn.Dropout(0.3), nn.Linear(18, 3)
    )
    loader = DataLoader(Pictures(noisy=True), 4, shuffle=True, **loader_options or {})
    optimizer = torch.optim.Adadelta(model.parameters())
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.7)
    with bs.watch(model, loader, checkpoint={"scheduler": scheduler}, **options) as run:
        for _ in run.epochs(3):
            model.train()
            batches = run.batches()
            for number, (data, target) in enumerate(batches, batches.start + 1):
                probe()
                loss = F.nll_loss(model(data).log_softmax(1), target)
                loss.backward()
                probe()
                if number % accumulate == 0 or number == len(batches):
                    optimizer.step()
                    optimizer.zero_grad()
                run.log(loss=loss)
                probe.trained([data, target], loss)
            model.eval()
            with torch.no_grad():
                losses = [F.cross_entropy(model(x), y) for x, y in DataLoader(Pictures(), 16, shuffle=True)]
            probe()
            run.log(val_loss=torch.stack(losses))
            scheduler.step()
    return run, model


class WordModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.drop = nn.Embedding(11, 6), nn.Dropout(0.2)
        self.rnn, self.decoder = nn.LSTM(6, 6), nn.Linear(6, 11)

    def forward(self, ids, hidden):
        output, hidden = self.rnn(self.drop(self.encoder(ids)), hidden)
        return self.decoder(output).view(-1, 11).log_softmax(1), hidden


def word_language_model(probe, bptt=7, columns=4, **options):
    seed()
    model, source = WordModel(), TEXT[: 40 * columns].view(columns, -1).t().contiguous()

    def batches():
        for first in range(0, len(source) - 1, bptt):
            length = min(bptt, len(source) - 1 - first)
            yield source[first : first + length], source[first + 1 : first + 1 + length].view(-1)

    state = {"lr": 2.0, "best": None, "hidden": None}
    with bs.watch(model, batches, checkpoint=state, **options) as run:
        for _ in run.epochs(3):
            state["hidden"] = torch.zeros(1, columns, 6), torch.zeros(1, columns, 6)
            state["total"] = 0.0
            for data, targets in run.batches():
                model.zero_grad()
                output, state["hidden"] = model(data, tuple(each.detach() for each in state["hidden"]))
                probe()
                (loss := F.nll_loss(output, targets)).backward()
                nn.utils.clip_grad_norm_(model.parameters(), 0.25)
                for weight in model.parameters():
                    weight.data.add_(weight.grad, alpha=-state["lr"])
                state["total"] += loss.item()
                run.log(loss=loss)
                probe.trained([data, targets], loss)
            state["best"] = min(state["best"] or math.inf, np.float64(state["total"]))
            state["lr"] /= 1 + state["best"] / 100
    return run, model


class Generator(nn.Sequential):
    def __init__(self):
        super().__init__(
            nn.ConvTranspose2d(3, 2, 3), nn.BatchNorm2d(2), nn.ReLU(), nn.ConvTranspose2d(2, 1, 2)
        )


class Discriminator(nn.Sequential):
    def __init__(self):
        super().__init__(
            nn.Conv2d(1, 2, 2), nn.BatchNorm2d(2), nn.LeakyReLU(), nn.Conv2d(2, 1, 3), nn.Sigmoid()
        )


def dcgan(probe, dataset=None, every=1, **options):
    seed()
    generator, critic = Generator(), Discriminator()
    for_critic = torch.optim.Adam(critic.parameters(), lr=0.02, betas=(0.5, 0.999))
    for_generator = torch.optim.Adam(generator.parameters(), lr=0.01, betas=(0.5, 0.999))
    model, loader = nn.ModuleList([generator, critic]), DataLoader(dataset or Pictures(), 8, shuffle=True)
    probe.generator_losses = []
    with bs.watch(model, loader, **options) as run:
        for _ in run.epochs(4):
            for data in run.batches():
                critic.zero_grad()
                label = torch.full((size := data[0].size(0),), 1.0)
                on_real = F.binary_cross_entropy_with_logits(critic(data[0]).view(-1), label)
                on_real.backward()
                probe()
                fake = generator(torch.randn(size, 3, 1, 1))
                label.fill_(0)
                on_fake = F.binary_cross_entropy_with_logits(critic(fake.detach()).view(-1), label)
                on_fake.backward()
                for_critic.step()
                probe()
                if (run.step + 1) % every == 0:
                    generator.zero_grad()
                    label.fill_(1)
                    (fooled := F.binary_cross_entropy_with_logits(critic(fake).view(-1), label)).backward()
                    for_generator.step()
                    probe.generator_losses.append(fooled.item())
                run.log(loss=on_real + on_fake)
                probe.trained(data, on_real + on_fake)
    return run, model


def nanogpt(probe, iterations=9, accumulate=2, **options):
    seed()
    model = nn.Sequential(nn.Embedding(11, 8), nn.Dropout(0.2), nn.LayerNorm(8), nn.Linear(8, 11))
    optimizer, scaler = torch.optim.AdamW(model.parameters()), torch.amp.GradScaler("cpu", init_scale=8)

    def get_batch(split):
        data = TEXT[:600] if split == "train" else TEXT[600:]
        starts = torch.randint(len(data) - 5, (5,))
        return tuple(torch.stack([data[i + shift : i + shift + 5] for i in starts]) for shift in (0, 1))

    def loss_of(x, y):
        return F.cross_entropy(model(x).view(-1, 11), y.view(-1))

    state = {"iteration": 0, "scaler": scaler}
    with bs.watch(model, lambda: get_batch("train"), checkpoint=state, **options) as run:
        batches = run.batches()
        x, y = next(batches)
        while state["iteration"] < iterations:
            optimizer.param_groups[0]["lr"] = 0.03 * min(
                (state["iteration"] + 1) / 4, 4 / (state["iteration"] + 1)
            )
            if state["iteration"] % 3 == 0:
                with torch.no_grad():
                    run.log(val_loss=loss_of(*get_batch("val")))
            for _ in range(accumulate):
                probe()
                loss, batch = loss_of(x, y), [x, y]
                x, y = next(batches)
                scaler.scale(loss / accumulate).backward()
                run.log(loss=loss)
                probe.trained(batch, loss)
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
            probe()
            state["iteration"] += 1
    return run, model


LOOPS = {each.__name__: each for each in (mnist, word_language_model, dcgan, nanogpt)}
