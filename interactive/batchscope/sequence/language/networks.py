"""The language models that are trained from scratch. Each maps (B, T) ids to (B, T, vocabulary) logits."""

from typing import Any

import torch
from torch import Tensor, nn

_HEADS = 4


class LSTM(nn.Module):
    """An embedding, an LSTM and a linear head."""

    def __init__(self, vocabulary: int, hidden: int, layers: int, dropout: float, _length: int) -> None:
        super().__init__()
        self.embedding, self.dropout = nn.Embedding(vocabulary, max(hidden // 4, 1)), nn.Dropout(dropout)
        between = dropout if layers > 1 else 0
        self.lstm = nn.LSTM(self.embedding.embedding_dim, hidden, layers, batch_first=True, dropout=between)
        self.head = nn.Linear(hidden, vocabulary)

    def forward(self, ids: Tensor) -> Tensor:
        return self.head(self.dropout(self.lstm(self.embedding(ids))[0]))

    def step(self, ids: Tensor, state: Any) -> tuple[Tensor, Any]:
        """Reads more ids after those that `state` stands for. It returns the next token's logits."""
        states, state = self.lstm(self.embedding(ids), state)
        return self.head(states[:, -1]), state


class Transformer(nn.Module):
    """A pre-norm, causal Transformer with learned positions."""

    def __init__(self, vocabulary: int, hidden: int, layers: int, dropout: float, length: int) -> None:
        super().__init__()
        if hidden % _HEADS:
            raise ValueError(
                f"A transformer's `hidden` must be a multiple of its {_HEADS} heads, not {hidden}."
            )
        self.embedding, self.positions = (
            nn.Embedding(vocabulary, hidden),
            nn.Parameter(0.02 * torch.randn(length, hidden)),
        )
        nn.init.normal_(self.embedding.weight, std=0.02)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(
                hidden, _HEADS, 4 * hidden, dropout, "gelu", batch_first=True, norm_first=True
            )
            for _ in range(layers)
        )
        self.norm, self.head = nn.LayerNorm(hidden), nn.Linear(hidden, vocabulary)

    def forward(self, ids: Tensor) -> Tensor:
        length = ids.shape[1]
        states = self.embedding(ids) + self.positions[:length]  # (B, T, hidden)
        is_later = torch.ones(length, length, dtype=torch.bool, device=ids.device).triu(1)
        for layer in self.layers:
            states = layer(states, is_later, is_causal=True)
        return self.head(self.norm(states))

    def step(self, ids: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        """Does as `LSTM.step`. Its state is the last ids, as many as it has positions."""
        ids = (ids if state is None else torch.cat([state, ids], dim=1))[:, -len(self.positions) :]
        return self(ids)[:, -1], ids


NETWORKS = {"lstm": LSTM, "transformer": Transformer}
