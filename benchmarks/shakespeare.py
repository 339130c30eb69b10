"""The default language model on tiny Shakespeare, beside a plain loop of nanoGPT's CPU recipe.

python benchmarks/shakespeare.py path/to/input.txt
"""

import argparse
import math
import tempfile
import time

import torch
import torch.nn.functional as F
from torch import nn

import batchscope as bs

WINDOW = 64
RUNS = {"short": (350, 8), "long": (2500, 16)}  # steps, and batch size


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.attend = nn.Sequential(nn.LayerNorm(width, bias=False), nn.Linear(width, 3 * width, bias=False))
        self.merge = nn.Linear(width, width, bias=False)
        inner = nn.Linear(width, 4 * width, bias=False), nn.GELU(), nn.Linear(4 * width, width, bias=False)
        self.mlp = nn.Sequential(nn.LayerNorm(width, bias=False), *inner)

    def forward(self, states):
        heads = self.attend(states).unflatten(2, (3, 4, -1)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(*heads, is_causal=True)
        states = states + self.merge(attended.transpose(1, 2).flatten(2))
        return states + self.mlp(states)


class GPT(nn.Module):
    """Four layers of width 128 with four heads, no biases, and the embedding as the head."""

    def __init__(self, vocabulary: int, width: int = 128, layers: int = 4) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(vocabulary, width), nn.Embedding(WINDOW, width)
        self.body = nn.Sequential(*(Block(width) for _ in range(layers)), nn.LayerNorm(width, bias=False))
        for name, weight in self.named_parameters():
            if weight.ndim == 2:
                is_residual = name.endswith(("merge.weight", "mlp.3.weight"))
                nn.init.normal_(weight, std=0.02 / math.sqrt(2 * layers if is_residual else 1))

    def forward(self, windows):
        states = self.body(self.tokens(windows[:, :-1]) + self.positions.weight)
        return F.cross_entropy(F.linear(states, self.tokens.weight).flatten(0, 1), windows[:, 1:].flatten())


def plain_loop(train: str, val: str, steps: int = 2000) -> tuple[float, float]:
    """Returns the validation loss, and the seconds of the training steps alone."""
    torch.manual_seed(0)
    numbers = {letter: number for number, letter in enumerate(sorted(set(train + val)))}
    ids, held_out = (torch.tensor([numbers[letter] for letter in text]) for text in (train, val))
    model, windows = GPT(len(numbers)), ids.unfold(0, WINDOW + 1, 1)
    groups = [
        {"params": [each for each in model.parameters() if each.ndim == axes], "weight_decay": decay}
        for axes, decay in ((2, 0.1), (1, 0))
    ]
    optimizer, schedule = (
        torch.optim.AdamW(groups, betas=(0.9, 0.99)),
        bs.schedules.Cosine(warmup=100, end=0.1),
    )
    started = time.perf_counter()
    for step in range(steps):
        for group in optimizer.param_groups:
            group["lr"] = 1e-3 * schedule(step, steps)
        optimizer.zero_grad()
        model(windows[torch.randint(len(windows), (12,))]).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
    seconds, scored = time.perf_counter() - started, held_out.unfold(0, WINDOW + 1, WINDOW)
    with torch.no_grad():
        return sum(model(some).item() * len(some) for some in scored.split(64)) / len(scored), seconds


def built_in(train, val, steps: int, batch_size: int) -> tuple[float, float]:
    """Returns the validation loss, and the seconds of everything: building, checks, evaluation and saving."""
    started = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        task, evaluation = bs.sequence.language_model(train, val), bs.Evaluation(every=steps)
        run = bs.Run(task, steps=steps, batch_size=batch_size, evaluation=evaluation, folder=folder)
        run.train()
        return run.history["val_loss"].values[-1], time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file")
    train, val = bs.sequence.corpus(parser.parse_args().file).split(0.1)
    loss, plain = plain_loop(train.text, val.text)
    print(f"nanoGPT's recipe: {loss:.3f} in {plain:.1f} s")
    for name, (steps, batch_size) in RUNS.items():
        loss, seconds = built_in(train, val, steps, batch_size)
        print(
            f"{name}, {steps} × {batch_size}: {loss:.3f} in {seconds:.1f} s, {seconds / plain:.3f} of that "
            f"time"
        )


if __name__ == "__main__":
    main()
