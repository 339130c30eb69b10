"""The classifier and the tagger."""

import json
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..stages import Batch
from .crf import CRF
from .design import Design
from .readers import PretrainedReader, WordReader, blank

POOLINGS = ("last", "mean", "max", "attention")


def network_of(design: Design, pretrained: Any = None) -> "Classifier | Tagger":
    reader = (
        PretrainedReader(pretrained or blank(design))
        if design.pretrained
        else WordReader(design, len(design.words))
    )
    return (Tagger if design.model == "tagger" else Classifier)(design, reader)


def mask_of(batch: Batch) -> Tensor:
    """(B, T). An empty text counts as one token of padding, so that every text has a last step."""
    return (
        torch.arange(batch.inputs["ids"].shape[1], device=batch.lengths.device)
        < batch.lengths.clamp(min=1)[:, None]
    )


class Pooling(nn.Module):
    def __init__(self, kind: str, size: int, is_bidirectional: bool) -> None:
        super().__init__()
        self.kind, self.is_bidirectional = kind, is_bidirectional
        self.attention = (
            nn.Sequential(nn.Linear(size, size // 2), nn.Tanh(), nn.Linear(size // 2, 1))
            if kind == "attention"
            else None
        )

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        padding = ~mask[..., None]
        if self.attention is not None:
            return (self.attention(states).masked_fill(padding, -torch.inf).softmax(dim=1) * states).sum(
                dim=1
            )
        if self.kind == "max":
            return states.masked_fill(padding, -torch.inf).max(dim=1).values
        if self.kind == "mean":
            return states.masked_fill(padding, 0).sum(dim=1) / mask.sum(dim=1, keepdim=True)
        last = states[torch.arange(len(states), device=mask.device), mask.sum(dim=1) - 1]
        half = states.shape[2] // 2  # the backward network's last step is the text's first
        return torch.cat([last[:, :half], states[:, 0, half:]], dim=1) if self.is_bidirectional else last


class SideFeatures(nn.Module):
    """A dense softplus layer on a sparse input: it sums the rows of the features that are there."""

    def __init__(self, count: int, size: int) -> None:
        super().__init__()
        self.rows, self.bias = nn.EmbeddingBag(count, size, mode="sum"), nn.Parameter(torch.zeros(size))
        nn.init.normal_(self.rows.weight, std=0.02)

    def forward(self, ids: Tensor, values: Tensor) -> Tensor:
        return F.softplus(self.rows(ids, per_sample_weights=values) + self.bias)


class Classifier(nn.Module):
    """Takes a `Batch`, and gives (B, classes) logits."""

    def __init__(self, design: Design, reader: WordReader | PretrainedReader) -> None:
        super().__init__()
        self.design, self.reader, self.dropout = design, reader, nn.Dropout(design.dropout)
        self.pooling = Pooling(design.pooling, reader.size, design.encoder in ("lstm", "gru"))
        self.dense = (
            nn.Sequential(nn.Linear(reader.size, design.dense), nn.Tanh()) if design.dense else nn.Identity()
        )
        features = len(json.loads(design.features))
        self.side = SideFeatures(features, design.hidden) if features else None
        self.head = nn.Linear(
            (design.dense or reader.size) + design.hidden * bool(features), len(design.classes)
        )

    def forward(self, batch: Batch) -> Tensor:
        mask = mask_of(batch)
        summary = self.dense(self.dropout(self.pooling(self.reader(batch.inputs, mask), mask)))
        if self.side is not None:
            side = self.side(batch.inputs["feature_ids"], batch.inputs["feature_values"])
            summary = torch.cat([summary, side], dim=1)
        return self.head(summary).float()

    def loss(self, batch: Batch) -> Tensor:
        return F.cross_entropy(self(batch), batch.target, reduction="none", label_smoothing=0.1)


class Tagger(nn.Module):
    """Takes a `Batch`, and gives (B, T, tags) scores."""

    def __init__(self, design: Design, reader: WordReader | PretrainedReader) -> None:
        super().__init__()
        self.design, self.reader, self.dropout = design, reader, nn.Dropout(design.dropout)
        self.head = nn.Linear(reader.size, len(design.classes))
        self.crf = CRF(list(map(str, design.classes))) if design.crf else None

    def forward(self, batch: Batch) -> Tensor:
        return self.head(self.dropout(self.reader(batch.inputs, mask_of(batch)))).float()

    def loss(self, batch: Batch) -> Tensor:
        if self.crf is None:
            return F.cross_entropy(self(batch).transpose(1, 2), batch.target, reduction="none").sum(dim=1)
        return self.crf(self(batch), batch.target.clamp(min=0), mask_of(batch)) * (batch.lengths > 0)

    def tags(self, batch: Batch) -> list[list[str]]:
        """Of the tokens that were not cut."""
        scores = self(batch)
        best = scores.argmax(dim=2) if self.crf is None else self.crf.decode(scores, mask_of(batch))
        rows = zip(best.tolist(), batch.lengths.tolist(), strict=True)
        return [[str(self.design.classes[tag]) for tag in row[:length]] for row, length in rows]
