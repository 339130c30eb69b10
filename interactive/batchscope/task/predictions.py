"""Reads a classifier's predictions from its loss's autograd graph, for `run.label_issues()`.

Nothing here waits for the device.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from operator import attrgetter
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..store.predictions import MULTI_LABEL, NO_CLASS, PREDICTION, RIVALS, TOKEN, WHOLE
from ..utils.errors import logger
from ..utils.torch_private import has_unpack_hook, saved_getter
from .graph_values import VIEWS, UnreadableError, inputs_of, op_of, saved

_REDUCTIONS = {"Mean", "Sum", "Add", "Mul", "Div", "Neg", "ToCopy", "MaskedFill", *VIEWS}
_CLASS_LOSSES = {"NllLoss", "NllLoss2D", "BinaryCrossEntropy", "BinaryCrossEntropyWithLogits"}
_MOST_NODES, _MOST_ANCESTORS = 12, 5
_MOST_TAGS = 1000  # with more, it is a language model
_MOST_KEPT = 2**14  # log-probabilities that a step leaves on the host, to be ranked with later steps'
_saved_by_nll = saved_getter("self", "target", "weight", "ignore_index")


@dataclass
class Predictions:
    """Each sample's label, with the log-probabilities of all classes, or of it and its rivals."""

    kind: int
    labels: Tensor  # (B), and outside the classes where a sample has none
    logs: Tensor  # (B, classes), or (B, 1 + rivals)
    positions: Tensor | None = None  # (B)
    rivals: Tensor | None = None  # (B, rivals)

    @property
    def layout(self) -> object:
        """What those that can be `joined` have in common."""
        return self.kind, self.logs.shape[1], self.rivals is None

    @classmethod
    def joined(cls, parts: Sequence["Predictions"]) -> "Predictions":
        columns = zip(*map(attrgetter("labels", "logs", "positions", "rivals"), parts), strict=True)
        tensors: list[Any] = [None if each[0] is None else torch.cat(each) for each in columns]
        return cls(parts[0].kind, *tensors)

    @classmethod
    def of(cls, logs: Tensor, labels: Tensor, kind: int = TOKEN) -> "Predictions":
        """Takes (B, classes), or (B, T, classes) of which it keeps each sample's least likely label."""
        if logs.ndim == 2:
            found = cls(WHOLE, labels.clone(), logs)
        else:
            own = logs.gather(2, labels.clamp(0, logs.shape[2] - 1)[..., None])[..., 0]
            worst = own.masked_fill(labels < 0, math.inf).argmin(dim=1, keepdim=True)
            chosen = logs.gather(1, worst[..., None].expand(-1, 1, logs.shape[2]))[:, 0]
            found = cls(kind, labels.gather(1, worst)[:, 0], chosen, worst[:, 0])
        return found if logs.is_cpu and found.logs.numel() <= _MOST_KEPT else found.ranked()

    def ranked(self) -> "Predictions":
        if self.rivals is not None:
            return self
        labels = self.labels.clamp(0, self.logs.shape[1] - 1)[:, None]
        best = self.logs.scatter(1, labels, -math.inf).topk(min(RIVALS, self.logs.shape[1] - 1))
        logs = torch.cat([self.logs.gather(1, labels), best.values], dim=1)
        return Predictions(self.kind, self.labels, logs, self.positions, best.indices)


@dataclass(slots=True)
class PlainCrossEntropy:
    """The inputs of an unweighted cross entropy on the CPU, which later give both losses and predictions.

    It is the commonest loss of the short steps in which each op counts, so nothing is computed in the step.
    """

    labels: list[int]  # which is quicker to make than a tensor's copy
    logs: Tensor  # (B, classes)
    layout: int  # the number of classes

    @staticmethod
    def joined(parts: Sequence["PlainCrossEntropy"]) -> Predictions:
        labels = np.fromiter(chain.from_iterable(each.labels for each in parts), np.int64)
        return Predictions(WHOLE, torch.from_numpy(labels), torch.cat([each.logs for each in parts]))

    def losses(self) -> Tensor:
        labels = torch.tensor(self.labels).clamp(min=-1)
        return F.nll_loss(self.logs, labels, ignore_index=-1, reduction="none")


StepPredictions = list[Predictions | PlainCrossEntropy | None]  # for each micro-batch or backward pass


def read_plain_cross_entropy(loss: Tensor, samples: int) -> PlainCrossEntropy | None:
    if (root := loss.grad_fn) is None or root.name() != "NllLossBackward0" or has_unpack_hook(root):
        return None
    try:
        logs, labels, weight, ignored = _saved_by_nll(root)
    except RuntimeError:  # which is for `backward()` to report
        return None
    shape = logs.shape
    is_plain = weight is None and not 0 <= ignored < 2**63 and len(shape) == 2 and logs.is_cpu
    if not (is_plain and shape[0] == samples and 1 < shape[1] <= _MOST_KEPT // samples):
        return None
    return PlainCrossEntropy(labels.tolist(), logs.data, shape[1])


def read_predictions(loss: Tensor, samples: int) -> Predictions | None:
    """Returns the predictions that a loss has compared with class labels, if it has one such comparison."""
    try:
        if len(nodes := _class_losses(loss.grad_fn)) == 1:
            return _of_nll(nodes[0], samples) if op_of(nodes[0])[0] == "N" else _of_binary(nodes[0], samples)
    except UnreadableError:
        pass
    except Exception:  # the graph is the user's, and what is wrong with it is for `backward()` to report
        logger.debug("The loss's graph could not be read.", exc_info=True)
    return None


def as_records(parts: Sequence[Predictions | PlainCrossEntropy]) -> tuple[np.ndarray, np.ndarray]:
    """Packs predictions that are on the host, and gives each label's loss beside them.

    Those that are alike are ranked together, in a few ops.
    """
    groups: list[list[Any]] = [list(alike) for _, alike in groupby(parts, attrgetter("layout"))]
    wholes = [alike[0].joined(alike).ranked() for alike in groups]
    labels = torch.cat([whole.labels for whole in wholes]).numpy()
    records, first = np.zeros(len(labels), PREDICTION), 0
    records["label"] = np.where(labels < 0, NO_CLASS, labels)
    for whole in wholes:
        own, logs = records[first : first + len(whole.labels)], whole.logs.clamp(min=-1000).half().numpy()
        own["kind"], own["log"], first = whole.kind, logs[:, 0], first + len(own)
        own["position"] = 0 if whole.positions is None else whole.positions.numpy()
        own["rivals"][:, (count := logs.shape[1] - 1) :] = NO_CLASS
        for rank in range(count):  # NumPy is slow to fill many short rows
            own["rivals"][:, rank], own["logs"][:, rank] = whole.rivals[:, rank], logs[:, 1 + rank]
    own_logs = torch.cat([whole.logs[:, 0].float() for whole in wholes]).numpy()
    return records, np.where(labels < 0, 0, -own_logs)


def _class_losses(root: Any) -> list[Any]:
    """Finds the class losses among a loss's terms. It gives none for a loss of very many terms."""
    found, pending = list[Any](), [root] if root else []
    for _ in range(_MOST_NODES):
        if not pending:
            return found
        if (op := op_of(node := pending.pop())) in _CLASS_LOSSES:
            found += [node] * (node not in found)
        elif op in _REDUCTIONS:
            pending += filter(None, inputs_of(node))
    return []


def _of_nll(node: Any, samples: int) -> Predictions | None:
    logs, labels, ignored = saved(node, "self"), saved(node, "target"), saved(node, "ignore_index")
    if logs.ndim < 2 or not 2 <= (classes := logs.shape[1]) < NO_CLASS:
        return None
    labels = labels if ignored < 0 else labels.masked_fill(labels == ignored, -1)
    if logs.ndim == 2 and len(logs) == samples:
        return Predictions.of(logs, labels)
    is_by_sample = (
        len(logs) == samples if logs.ndim > 2 else _is_flattened_by_sample(node, samples, len(logs))
    )
    if not is_by_sample or classes > _MOST_TAGS or labels.numel() >= samples * NO_CLASS:
        return None
    return Predictions.of(logs.movedim(1, -1).reshape(samples, -1, classes), labels.reshape(samples, -1))


def _is_flattened_by_sample(node: Any, samples: int, rows: int) -> bool:
    for _ in range(_MOST_ANCESTORS):
        if (node := inputs_of(node)[0]) is None or not node.next_functions:
            break
        if op_of(node) in VIEWS and len(sizes := list(saved(node, "self_sym_sizes") or ())) > 2:
            return sizes[0] == samples and math.prod(sizes[:-1]) == rows
    return False


def _of_binary(node: Any, samples: int) -> Predictions | None:
    outputs, targets = saved(node, "self"), saved(node, "target")
    if outputs.ndim not in (1, 2) or len(outputs) != samples or outputs.numel() > samples * _MOST_TAGS:
        return None
    logits = outputs if op_of(node).endswith("Logits") else outputs.float().logit(1e-7)
    logs, labels = F.logsigmoid(torch.stack([-logits, logits], dim=-1)), (targets > 0.5).long()
    if labels.numel() == samples:
        return Predictions.of(logs.reshape(samples, 2), labels.reshape(samples))
    return Predictions.of(logs, labels, MULTI_LABEL)
