"""The `Task` of a built-in classifier or tagger."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor, nn

from ..task.options import Recipe, Updates
from ..task.schedules import Cosine
from ..task.task import Task
from ..utils.fault import Fault
from ..values.confusion import Confusion
from ..values.depiction import Depiction
from .checks import check_labels, check_tokens
from .display import depict
from .examples import Example
from .metrics import classifier_metrics, tagger_metrics
from .models.networks import Classifier, Tagger
from .predictor import Predictor
from .stages import TextBatch, Tokenise, pad

_LR, _TRANSFORMER_LR, _PRETRAINED_LR = 5e-3, 2e-3, 5e-5


def loss(model: Classifier | Tagger, batch: TextBatch) -> Tensor:
    return model.loss(batch)


class SequenceTask(Task):
    """A classifier or tagger with its data, optimizer, metrics, checks and views."""

    model: Classifier | Tagger

    def __init__(
        self, model: Classifier | Tagger, train: Any, val: Any, tokenise: Tokenise, lengths: list[int]
    ) -> None:
        self.design = design = model.design
        super().__init__(
            model,
            train,
            loss,
            val=val,
            transforms=[tokenise, design.encode(strict=True)],
            val_transforms=[tokenise, design.encode()],
            collate=pad,
            evaluate=self._evaluate,
            best=None if val is None else ("f1" if design.model == "tagger" else "accuracy", "max"),
            show=self._show,
        )
        self._tokenise, self._lengths = tokenise, lengths
        self._confusion: Confusion | None = None
        self._vectors: str | None = None

    def recipe(self) -> Recipe:
        return Recipe(optimizer=self._adamw, schedule=_cosine, updates=Updates(clip=5), tuned=True)

    def lengths(self) -> Sequence[int] | None:
        """Returns the texts' lengths as they were when the task was built.

        That way, fixing a line moves no sample to another step.
        """
        return self._lengths if len(self._lengths) == len(self.train) else None

    def preview(self, batches: Iterable[TextBatch]) -> Mapping[str, Any]:
        """Returns the confusion matrix of the evaluation that has just run."""
        return {} if self.val is None else {"confusion": self._confusion}

    def answer(self, text: str) -> Depiction:
        """Shows the current model's prediction for a text."""
        predictor = Predictor(self.model)
        example = (self._tokenise if self.design.has_own_tokenizer else predictor.tokenise)(Example(text))
        (answer,) = predictor.answers([example])
        return depict(self.val_transforms[-1](example), self.design.words.unknown, answer)

    def checks(self) -> Iterator[Fault | str]:
        splits = {"train": self.train} | ({} if self.val is None else {"val": self.val})
        encode = self.design.encode()
        yield from check_labels(splits)
        yield from check_tokens(splits, lambda item: encode(self._tokenise(item)), self.design.words.unknown)

    def describe(self) -> Mapping[str, Any]:
        return asdict(self.design)

    def _choices(self) -> dict[str, Any]:
        return super()._choices() | {"vectors": self._vectors}

    def _evaluate(self, model: Any, batches: Any) -> dict[str, float]:
        confusion = Confusion(list(map(str, self.design.classes)))
        measure = tagger_metrics if isinstance(model, Tagger) else classifier_metrics
        metrics = measure(model, batches, confusion)
        self._confusion = confusion
        return metrics

    def _show(self, sample: Any) -> Depiction:
        answer = None
        if isinstance(sample, TextBatch):
            written: Any = sample.written
            example = Example(written.tokens, features=written.features)
            (answer,) = Predictor(self.model.eval()).answers([example])
        return depict(sample, self.design.words.unknown, answer)

    def _adamw(self, _parameters: Iterable[nn.Parameter]) -> torch.optim.Optimizer:
        """Builds the optimizer. The first group's learning rate is the one that a run shows and sets."""
        if not self.design.pretrained:
            lr = _TRANSFORMER_LR if self.design.encoder == "transformer" else _LR
            return torch.optim.AdamW(self.model.parameters(), lr=lr, weight_decay=0.01)
        new = [weight for name, weight in self.model.named_parameters() if not name.startswith("reader.")]
        groups: Any = [{"params": self.model.reader.parameters()}, {"params": new, "lr": 1e-3}]
        return torch.optim.AdamW(groups, lr=_PRETRAINED_LR)


def _cosine(step: int, total: int) -> float:
    return Cosine(warmup=min(math.ceil(total / 20), 500), end=0.01)(step, total)
