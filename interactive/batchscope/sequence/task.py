"""The `Task` of a built-in classifier or tagger."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import torch
from torch import Tensor, nn

from ..data.label_field import LabelField
from ..task.options import Recipe, Updates
from ..task.schedules import Cosine
from ..task.task import Task
from ..utils.fault import Fault
from ..values.confusion import Confusion
from ..values.depiction import Depiction
from .checks import check_labels, check_tokens
from .data import as_dataset
from .display import depict
from .examples import Example, label_names
from .metrics import classifier_metrics, multi_label_metrics, regression_metrics, tagger_metrics
from .models.networks import Classifier, Tagger
from .predictor import Predictor
from .stages import Encode, TextBatch, Tokenise, pad

_LR, _TRANSFORMER_LR, _PRETRAINED_LR = 5e-3, 2e-3, 5e-5
# For each type of label: its metrics, and the one that picks the best checkpoint.
_MEASURES: dict[str, tuple[Any, tuple[str, str]]] = {
    "class": (classifier_metrics, ("accuracy", "max")),
    "number": (regression_metrics, ("rmse", "min")),
    "multi_label": (multi_label_metrics, ("micro_f1", "max")),
    "tags": (tagger_metrics, ("f1", "max")),
}


class _ListOfClasses(LabelField):
    """An example's several classes. A position is a class, and its label says whether the text has it."""

    def read(self, sample: Example, position: Any) -> int:
        return int(str((self.classes or ())[position]) in label_names(sample))

    def replace(self, sample: Example, position: Any, label: int) -> Example:
        name = (self.classes or ())[position]
        return replace(
            sample, labels=[each for each in sample.labels or () if str(each) != str(name)] + [name] * label
        )


def loss(model: Classifier | Tagger, batch: TextBatch) -> Tensor:
    return model.loss(batch)


class SequenceTask(Task):
    """A classifier or tagger with its data, optimizer, metrics, checks and views."""

    model: Classifier | Tagger

    def __init__(
        self, model: Classifier | Tagger, train: Any, val: Any, tokenise: Tokenise, lengths: list[int]
    ) -> None:
        self.design = design = model.design
        self._measure, best = _MEASURES["tags" if design.model == "tagger" else design.label_type]
        super().__init__(
            model,
            train,
            loss,
            val=val,
            transforms=[tokenise, design.encode(strict=True)],
            val_transforms=[tokenise, design.encode()],
            collate=pad,
            evaluate=self._evaluate,
            best=None if val is None else best,
            show=self._show,
        )
        self._tokenise, self._lengths = tokenise, lengths
        self._confusion: Confusion | None = None
        self._vectors: str | None = None
        self._is_balanced = False  # its class weights follow from its labels
        self._build_as_first: Callable[[], SequenceTask] | None = None

    def recipe(self) -> Recipe:
        return Recipe(optimizer=self._adamw, schedule=_cosine, updates=Updates(clip=5), tuned=True)

    def lengths(self) -> Sequence[int] | None:
        """Returns the texts' lengths as they were when the task was built.

        That way, fixing a line moves no sample to another step.
        """
        return self._lengths if len(self._lengths) == len(self.train) else None

    def preview(self, batches: Iterable[TextBatch]) -> Mapping[str, Any]:
        """Returns the confusion matrix of the evaluation that has just run."""
        return {} if self.val is None or self.design.label_type != "class" else {"confusion": self._confusion}

    def answer(self, text: str) -> Depiction:
        """Shows the current model's prediction for a text."""
        predictor = Predictor(self.model)
        first, bar, second = text.partition("|") if self.design.pairs else (text, "", "")
        if self.design.pairs and not bar:
            raise ValueError("This model takes a pair of texts. Put a | between them.")
        tokenise = self._tokenise if self.design.has_own_tokenizer else predictor.tokenise
        example = tokenise(Example(first, second=second if bar else None))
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

    def _dataset_for(self, data: Any) -> Any:
        return as_dataset(data)

    def _label_field(self) -> LabelField | None:
        if self.design.label_type == "multi_label":
            return _ListOfClasses("labels", self.design.classes)
        return LabelField("tags" if self.design.model == "tagger" else "label", self.design.classes)

    def _build_as(self, saved: Callable[[], Mapping[str, Any]]) -> None:
        """Builds the task as format 1 did, if the run began so. Stages that the user has set stay."""
        if self._build_as_first is None or not (began := saved()) or not began.get("is_first_reading", True):
            return
        first, self._build_as_first = self._build_as_first(), None
        if first._measure is not self._measure:
            self.best = first.best
        for stages in ("transforms", "val_transforms"):
            encode = getattr(first, stages)[-1]
            setattr(
                self, stages, [encode if isinstance(each, Encode) else each for each in getattr(self, stages)]
            )
        for name in ("model", "design", "train", "val", "_lengths", "_measure"):
            setattr(self, name, getattr(first, name))

    def _resume_as(self, saved: Mapping[str, Any]) -> None:
        """Keeps what followed from the labels with which the run began, since some may have been fixed."""
        kept = ["scale", *["class_weights"] * self._is_balanced]
        same = {
            name: saved[name] for name in kept if len(saved.get(name, ())) == len(getattr(self.design, name))
        }
        self.design = self.model.design = replace(self.design, **same)
        if "class_weights" in same and isinstance(self.model, Classifier):
            self.model.class_weights.copy_(torch.tensor(same["class_weights"]))

    def _evaluate(self, model: Any, batches: Any) -> dict[str, float]:
        confusion = Confusion(list(map(str, self.design.classes)))
        metrics = self._measure(model, batches, confusion)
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
            named = dict(self.model.named_parameters())
            # With a large epsilon, a rare n-gram's weight moves little, as it does under an L2 penalty.
            linear = [
                {"params": [named.pop(name)], "eps": 0.02}
                for name in list(named)
                if name.startswith("linear.")
            ]
            own: Any = [{"params": list(named.values())}, *linear]
            return torch.optim.AdamW(own, lr=lr, weight_decay=0.01)
        new = [weight for name, weight in self.model.named_parameters() if not name.startswith("reader.")]
        groups: Any = [{"params": self.model.reader.parameters()}, {"params": new, "lr": 1e-3}]
        return torch.optim.AdamW(groups, lr=_PRETRAINED_LR)


def _cosine(step: int, total: int) -> float:
    return Cosine(warmup=min(math.ceil(total / 20), 500), end=0.01)(step, total)
