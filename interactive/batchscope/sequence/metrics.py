"""Validation metrics: the loss, with those of a classifier, a regression or a tagger."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..task.evaluation import Batches
from ..utils.transfers import HostCopy, to_host
from ..values.confusion import Confusion, class_scores
from .examples import parse_label
from .models.networks import Classifier, Tagger
from .stages import NO_TARGET
from .tags import entities

_CONTEXT = 12  # tokens on either side


def classifier_metrics(model: Classifier, batches: Batches, confusion: Confusion) -> dict[str, float]:
    """Returns the accuracy and the macro F1, and fills in the confusion matrix.

    Macro F1 is over the classes that occur or are predicted, as scikit-learn's is.
    """
    losses = []
    for batch in batches:
        logits = model(batch)
        predicted, loss, target = to_host((logits.argmax(dim=1), model.loss(batch, logits), batch.target))
        losses.append(loss[target != NO_TARGET])
        for sample, written, best in zip(batches.samples, batch.written, predicted.tolist(), strict=True):
            confusion.add(_class_name(written.label), str(model.design.classes[best]), sample, written)
    if not (scores := confusion.scores.values()):
        return {}
    right = round(sum(each.recall * each.support for each in scores))
    total = sum(each.support for each in scores)
    return {"accuracy": right / total, "macro_f1": sum(each.f1 for each in scores) / len(scores)} | _mean(
        losses
    )


def regression_metrics(model: Classifier, batches: Batches, _confusion: Confusion) -> dict[str, float]:
    """Returns the errors in the labels' own units, and Pearson's and Spearman's correlations."""
    import pandas as pd

    if (found := _outputs(model, batches)) is None:
        return {}
    outputs, targets, losses = found
    table, errors = pd.DataFrame({0: outputs[:, 0].numpy(), 1: targets.numpy()}), outputs[:, 0] - targets
    correlations = {name: float(table.corr(name).fillna(0).iloc[0, 1]) for name in ("pearson", "spearman")}
    return {
        "rmse": errors.square().mean().sqrt().item(),
        "mae": errors.abs().mean().item(),
        **correlations,
    } | _mean([losses])


def multi_label_metrics(model: Classifier, batches: Batches, _confusion: Confusion) -> dict[str, float]:
    """Returns the F1 of all classes together, its mean over those that occur, and exact match."""
    if (found := _outputs(model, batches)) is None:
        return {}
    predicted, wanted = found[0] > 0, found[1] > 0
    right, total = (predicted & wanted).sum(dim=0), predicted.sum(dim=0) + wanted.sum(dim=0)
    return {
        "micro_f1": (2 * right.sum() / total.sum().clamp(min=1)).item(),
        "macro_f1": (2 * right / total)[total > 0].mean().nan_to_num().item(),
        "exact_match": (predicted == wanted).all(dim=1).float().mean().item(),
    } | _mean([found[2]])


def _outputs(model: Classifier, batches: Batches) -> list[Tensor] | None:
    """Returns all outputs, targets and losses, on the host."""
    rows = [to_host((outputs := model(batch), batch.target, model.loss(batch, outputs))) for batch in batches]
    return list(map(torch.cat, zip(*rows, strict=True))) or None


def tagger_metrics(model: Tagger, batches: Batches, confusion: Confusion) -> dict[str, float]:
    """Returns the F1, precision and recall of whole entities, and fills in the tokens' confusion matrix.

    Entities among tokens that were cut count as missed.
    """
    gold, found, right = Counter[str](), Counter[str](), Counter[str]()
    losses = []
    for batch in batches:
        scores = model(batch)
        copy = HostCopy((model.loss(batch, scores), (batch.target != NO_TARGET).sum(dim=1) == batch.lengths))
        predicted, (loss, is_known) = model.tags(batch, scores), copy.wait()
        losses.append(loss[is_known])
        for sample, written, tags in zip(batches.samples, batch.written, predicted, strict=True):
            wanted, given = set(entities(written.tags)), set(entities(tags))
            for counts, some in ((gold, wanted), (found, given), (right, wanted & given)):
                counts.update(entity.kind for entity in some)
            for place, pair in enumerate(zip(written.tags, tags, strict=False)):
                confusion.add(*pair, sample, _TokenInContext(written.tokens, place))
    confusion.scores = {
        kind: class_scores(right[kind], found[kind], gold[kind]) for kind in sorted(gold | found)
    }
    whole = class_scores(right.total(), found.total(), gold.total())
    return (
        {"f1": whole.f1, "precision": whole.precision, "recall": whole.recall} | _mean(losses)
        if losses
        else {}
    )


def _class_name(label: Any) -> str:
    """Names a class also where its split was read as numbers, or as lists of classes."""
    return str(parse_label(next(iter(label), None) if isinstance(label, list) else label))


def _mean(losses: list[Tensor]) -> dict[str, float]:
    """Returns `val_loss`, which leaves out the samples with a label that the model doesn't have."""
    known = torch.cat(losses)
    return {"val_loss": known.mean().item()} if len(known) else {}


@dataclass
class _TokenInContext:
    """A token among its neighbours, which is made into text only if the confusion matrix keeps it."""

    tokens: list[str]
    place: int

    def __str__(self) -> str:
        before, (token, *after) = self.tokens[: self.place], self.tokens[self.place :]
        return " ".join([*before[-_CONTEXT:], f"[{token}]", *after[:_CONTEXT]])
