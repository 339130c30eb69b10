"""The LSTM, GRU, CNN and Transformer encoders.

Each takes (B, T, inputs) states and a (B, T) mask of the real tokens, and returns (B, T, `size`).
"""

import math

import torch
from torch import Tensor, nn

_HEADS = 4


class Recurrent(nn.Module):
    """A bidirectional LSTM or GRU, as two networks of which one reads each text reversed within its length.

    That gives what packing does, but it uses the CPU's fused kernel, and no lengths need to be on the host.
    """

    def __init__(self, cell: type[nn.LSTM] | type[nn.GRU], inputs: int, hidden: int, layers: int) -> None:
        super().__init__()
        self.size = 2 * hidden
        widths = [inputs] + [self.size] * (layers - 1)
        self.forwards, self.backwards = (
            nn.ModuleList(cell(width, hidden, batch_first=True) for width in widths) for _ in range(2)
        )

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        places = torch.arange(mask.numel(), device=mask.device).view_as(mask)
        ends = 2 * places[:, :1] + mask.sum(dim=1, keepdim=True) - 1
        mirror = torch.where(mask, ends - places, places).flatten()  # (B × T)

        def reverse(steps: Tensor) -> Tensor:
            return steps.flatten(0, 1).index_select(0, mirror).view_as(steps)

        for forwards, backwards in zip(self.forwards, self.backwards, strict=True):
            states = torch.cat([forwards(states)[0], reverse(backwards(reverse(states))[0])], dim=2)
        return states


class Convolutional(nn.Module):
    """Layers of 1D convolutions, each with kernels of 3 and 5 tokens side by side."""

    def __init__(self, inputs: int, hidden: int, layers: int) -> None:
        super().__init__()
        self.size = 2 * hidden
        self.layers = nn.ModuleList(
            nn.ModuleList(nn.Conv1d(width, hidden, kernel, padding="same") for kernel in (3, 5))
            for width in [inputs] + [self.size] * (layers - 1)
        )

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        states = states.transpose(1, 2)  # (B, inputs, T)
        for kernels in self.layers:
            states = states * mask[:, None]
            states = torch.cat([kernel(states) for kernel in kernels.children()], dim=1).relu()
        return states.transpose(1, 2)


class Transformer(nn.Module):
    """A pre-norm Transformer encoder with sinusoidal positions."""

    def __init__(self, inputs: int, hidden: int, layers: int) -> None:
        super().__init__()
        if hidden % _HEADS:
            raise ValueError(
                f"A transformer's `hidden` must be a multiple of its {_HEADS} heads, not {hidden}."
            )
        self.size = hidden
        self.entry = nn.Sequential(nn.Linear(inputs, hidden), nn.LayerNorm(hidden))
        self.norm = nn.LayerNorm(hidden)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(hidden, _HEADS, 4 * hidden, batch_first=True, norm_first=True)
            for _ in range(layers)
        )

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        dimensions = torch.arange(0, self.size, 2, device=mask.device)
        frequencies = torch.exp(dimensions * (-math.log(10_000) / self.size))
        angles = torch.arange(mask.shape[1], device=mask.device)[:, None] * frequencies  # (T, size / 2)
        states = self.entry(states) + torch.cat([angles.sin(), angles.cos()], dim=1)
        for layer in self.layers:
            states = layer(states, src_key_padding_mask=~mask)
        return self.norm(states)
