"""The classifier's and the tagger's `nn.Module`s."""

import json
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...task.loss import note_predictions
from ...utils.transfers import to_host
from ..stages import TextBatch
from .crf import CRF
from .design import Design
from .readers import PretrainedReader, WordReader, random_encoder

POOLINGS = ("last", "mean", "max", "attention")

_LINEAR_GAIN = 30  # by which it learns as fast as the network, at one learning rate


def build_network(design: Design, encoder: Any = None) -> "Classifier | Tagger":
    """Builds the model that `design` describes, around a pretrained `encoder` if one is given."""
    reader = PretrainedReader(encoder or random_encoder(design)) if design.pretrained else WordReader(design)
    return (Tagger if design.model == "tagger" else Classifier)(design, reader)


def token_mask(batch: TextBatch) -> Tensor:
    """Returns the (B, T) mask of real tokens.

    An empty text counts as one token of padding, so that every text has a last step.
    """
    positions = torch.arange(batch.inputs["ids"].shape[1], device=batch.lengths.device)
    return positions < batch.lengths.clamp(min=1)[:, None]


class Pooling(nn.Module):
    """Pools (B, T, size) token states into one (B, size) vector for each text."""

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
            weights = self.attention(states).masked_fill(padding, -torch.inf).softmax(dim=1)
            return (weights * states).sum(dim=1)
        if self.kind == "max":
            return states.masked_fill(padding, -torch.inf).max(dim=1).values
        if self.kind == "mean":
            return states.masked_fill(padding, 0).sum(dim=1) / mask.sum(dim=1, keepdim=True)
        last = states.gather(1, (mask.sum(dim=1) - 1)[:, None, None].expand(-1, 1, states.shape[2]))[:, 0]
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


class Linear(nn.Module):
    """A linear model on a text's TF-IDF features."""

    def __init__(self, ngrams: int, classes: int) -> None:
        super().__init__()
        self.rows = nn.EmbeddingBag(ngrams, classes, mode="sum")
        nn.init.zeros_(self.rows.weight)

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        ids, values = inputs["ngram_ids"], inputs["ngram_values"]
        if torch.compiler.is_compiling():  # torch 2.6 can't export an EmbeddingBag
            return _LINEAR_GAIN * (F.embedding(ids, self.rows.weight) * values[..., None]).sum(dim=1).float()
        return _LINEAR_GAIN * self.rows(ids, per_sample_weights=values).float()


class Classifier(nn.Module):
    """A text classifier, which takes a `TextBatch` and returns (B, classes) logits, or (B, 1) numbers."""

    class_weights: Tensor

    def __init__(self, design: Design, reader: WordReader | PretrainedReader) -> None:
        super().__init__()
        self.design, self.reader, self.dropout = design, reader, nn.Dropout(design.dropout)
        self.pooling = Pooling(design.pooling, reader.size, design.encoder in ("lstm", "gru"))
        self.dense = (
            nn.Sequential(nn.Linear(reader.size, design.dense), nn.Tanh()) if design.dense else nn.Identity()
        )
        features = len(json.loads(design.features))
        self.side = SideFeatures(features, design.hidden) if features else None
        width = (design.dense or reader.size) + (design.hidden if features else 0)
        self.head = nn.Linear(width, 1 if design.label_type == "number" else len(design.classes))
        self.linear = Linear(len(design.tf_idf), len(design.classes)) if design.tf_idf else None
        self.register_buffer("class_weights", torch.tensor(design.class_weights), persistent=False)

    def forward(self, batch: TextBatch) -> Tensor:
        outputs = self._network(batch)
        return outputs if self.linear is None else outputs + self.linear(batch.inputs)

    def _network(self, batch: TextBatch) -> Tensor:
        mask = token_mask(batch)
        summary = self.dense(self.dropout(self.pooling(self.reader(batch.inputs, mask), mask)))
        if self.side is not None:
            side = self.side(batch.inputs["feature_ids"], batch.inputs["feature_values"])
            summary = torch.cat([summary, side], dim=1)
        outputs, (mean, std) = self.head(summary).float(), self.design.scale
        return outputs * std + mean if self.design.label_type == "number" else outputs

    def scores(self, batch: TextBatch) -> Tensor:
        """Returns each class's probability, or the number."""
        outputs, label_type = self(batch), self.design.label_type
        return (
            outputs
            if label_type == "number"
            else outputs.softmax(dim=1)
            if label_type == "class"
            else outputs.sigmoid()
        )

    def loss(self, batch: TextBatch, logits: Tensor | None = None) -> Tensor:
        if logits is None and self.linear is not None:
            # Each learns by itself, or the linear model would leave the network nothing to learn.
            note_predictions(logits := self._network(batch), batch.target)
            return (self.loss(batch, logits) + self.loss(batch, self.linear(batch.inputs))) / 2
        logits = self(batch) if logits is None else logits
        weights = self.class_weights if self.design.class_weights else None
        if self.design.label_type == "number":
            return ((logits[:, 0] - batch.target) / self.design.scale[1]).square()
        if self.design.label_type == "multi_label":
            return F.binary_cross_entropy_with_logits(
                logits, batch.target, reduction="none", pos_weight=weights
            ).sum(dim=1)
        losses = F.cross_entropy(logits, batch.target, reduction="none", label_smoothing=0.1)
        return losses if weights is None else losses * weights.index_select(0, batch.target.clamp(min=0))


class Tagger(nn.Module):
    """A sequence tagger, which takes a `TextBatch` and returns (B, T, tags) scores."""

    def __init__(self, design: Design, reader: WordReader | PretrainedReader) -> None:
        super().__init__()
        self.design, self.reader, self.dropout = design, reader, nn.Dropout(design.dropout)
        self.head = nn.Linear(reader.size, len(design.classes))
        self.crf = CRF(list(map(str, design.classes))) if design.crf else None

    def forward(self, batch: TextBatch) -> Tensor:
        return self.head(self.dropout(self.reader(batch.inputs, token_mask(batch)))).float()

    def loss(self, batch: TextBatch, scores: Tensor | None = None) -> Tensor:
        scores = self(batch) if scores is None else scores
        if self.crf is None:
            return F.cross_entropy(scores.transpose(1, 2), batch.target, reduction="none").sum(dim=1)
        note_predictions(scores, batch.target)
        return self.crf(scores, batch.target.clamp(min=0), token_mask(batch)) * (batch.lengths > 0)

    def tags(self, batch: TextBatch, scores: Tensor | None = None) -> list[list[str]]:
        """Predicts the tags of the tokens that were not cut."""
        scores = self(batch) if scores is None else scores
        best = scores.argmax(dim=2) if self.crf is None else self.crf.decode(scores, token_mask(batch))
        rows = zip(*(each.tolist() for each in to_host((best, batch.lengths))), strict=True)
        return [[str(self.design.classes[tag]) for tag in row[:length]] for row, length in rows]
