"""The encoder and decoder that `seq2seq` trains from scratch."""

from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor, nn

from ..models.encoders import Recurrent
from ..symbols import PAD

_HEADS = 4

State = list[Tensor]  # each decoder layer's hidden and cell state, (1, B, hidden)


class Memory(NamedTuple):
    """What the decoder attends to. Each has the batch as its first axis."""

    keys: Tensor  # (B, layers, heads, S, hidden / heads)
    values: Tensor
    mask: Tensor  # (B, 1, 1, S)


class EncoderDecoder(nn.Module):
    """A bidirectional LSTM, and a decoder whose LSTM layers are each followed by attention.

    No layer is fed its own attention, so each runs over the whole target in one fused call.
    """

    def __init__(self, sources: int, targets: int, hidden: int, layers: int, dropout: float) -> None:
        super().__init__()
        if hidden % (2 * _HEADS):
            raise ValueError(f"`hidden` must be a multiple of {2 * _HEADS}, not {hidden}.")
        widths = [hidden // 2] + [hidden] * (layers - 1)
        self.source_embedding = nn.Embedding(sources, widths[0], PAD)
        self.target_embedding = nn.Embedding(targets, widths[0], PAD)
        self.encoder = nn.ModuleList(Recurrent(nn.LSTM, width, hidden // 2, 1) for width in widths)
        self.norm, self.memory = nn.LayerNorm(hidden), nn.Linear(hidden, 2 * layers * hidden)
        self.decoder = nn.ModuleList(DecoderLayer(width, hidden, dropout) for width in widths)
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(hidden, targets)

    def forward(self, source: Tensor, decoder_input: Tensor) -> Tensor:
        """Returns (B, T, targets) logits."""
        return self.decode(self.encode(source), decoder_input)[0]

    def encode(self, source: Tensor) -> Memory:
        mask, states = source != PAD, self.source_embedding(source)
        for number, layer in enumerate(self.encoder):
            output = layer(self.dropout(states), mask)
            states = states + output if number else output  # (B, S, hidden)
        projected = self.memory(self.dropout(self.norm(states)))
        keys, values = projected.unflatten(2, (2, len(self.decoder), _HEADS, -1)).permute(2, 0, 3, 4, 1, 5)
        return Memory(keys, values, mask[:, None, None])

    def decode(self, memory: Memory, tokens: Tensor, state: State | None = None) -> tuple[Tensor, State]:
        """Goes on from `state` through (B, T) tokens, and returns the logits and the new state."""
        states, after = self.target_embedding(tokens), []
        for number, layer in enumerate(self.decoder):
            before = tuple(state[2 * number : 2 * number + 2]) if state else None
            keys, values = memory.keys[:, number], memory.values[:, number]
            states, own = layer(states, keys, values, memory.mask, before)
            after += own
        return self.head(self.dropout(states)).float(), after


class DecoderLayer(nn.Module):
    """An LSTM, and attention over the source."""

    def __init__(self, inputs: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.lstm, self.dropout = nn.LSTM(inputs, hidden, batch_first=True), nn.Dropout(dropout)
        self.query, self.norm = nn.Linear(hidden, hidden), nn.LayerNorm(hidden)

    def forward(
        self, inputs: Tensor, keys: Tensor, values: Tensor, mask: Tensor, state: tuple[Tensor, ...] | None
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        states, after = self.lstm(self.dropout(inputs), state)  # (B, T, hidden)
        if inputs.shape == states.shape:
            states = states + inputs
        queries = self.query(states).unflatten(2, (_HEADS, -1)).transpose(1, 2)  # (B, heads, T, size)
        attended = F.scaled_dot_product_attention(queries.to(keys.dtype), keys, values, mask)
        return self.norm(states + attended.transpose(1, 2).flatten(2)), after
