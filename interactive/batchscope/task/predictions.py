"""Reads a classifier's predictions from its loss's autograd graph, for `run.label_issues()`.

Nothing here waits for the device.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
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
    gives_losses: bool = False  # each sample's loss is minus its label's log-probability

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

    def losses(self) -> Tensor:
        is_counted = self.labels >= 0
        return -self.logs.gather(1, (self.labels * is_counted)[:, None])[:, 0].where(is_counted, 0)

    def ranked(self) -> "Predictions":
        if self.rivals is not None:
            return self
        labels = self.labels.clamp(0, self.logs.shape[1] - 1)[:, None]
        best = self.logs.scatter(1, labels, -math.inf).topk(min(RIVALS, self.logs.shape[1] - 1))
        logs = torch.cat([self.logs.gather(1, labels), best.values], dim=1)
        return Predictions(self.kind, self.labels, logs, self.positions, best.indices)


def read_plain_cross_entropy(loss: Tensor, samples: int) -> Predictions | None:
    """Returns the predictions of an unweighted cross entropy on the CPU, which give the losses later too.

    It is the commonest loss of the short steps in which each op counts, and takes a quarter of the ops.
    """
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
    return Predictions(WHOLE, labels.clone(), logs.data, None, None, True)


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


def as_records(parts: Sequence[Predictions]) -> tuple[np.ndarray, np.ndarray]:
    """Packs predictions that are on the host, and gives each label's loss beside them.

    Those that are alike are ranked together, in a few ops.
    """
    packed, losses = [], []
    for (kind, _, _), alike in groupby(
        parts, lambda each: (each.kind, each.logs.shape[1], each.rivals is None)
    ):
        columns = zip(*((each.labels, each.logs, each.positions, each.rivals) for each in alike), strict=True)
        joined: list[Any] = [None if each[0] is None else torch.cat(each) for each in columns]
        whole = Predictions(kind, *joined).ranked()
        records, logs = np.zeros(len(whole.labels), PREDICTION), whole.logs.float().clamp(min=-1000).numpy()
        records["kind"], records["log"], records["rivals"] = kind, logs[:, 0], NO_CLASS
        records["label"] = whole.labels.masked_fill(whole.labels < 0, NO_CLASS).numpy()
        records["position"] = 0 if whole.positions is None else whole.positions.numpy()
        records["rivals"][:, : logs.shape[1] - 1], records["logs"][:, : logs.shape[1] - 1] = (
            np.asarray(whole.rivals),
            logs[:, 1:],
        )
        packed.append(records)
        losses.append(whole.logs[:, 0].float().neg().masked_fill(whole.labels < 0, 0).numpy())
    return np.concatenate(packed), np.concatenate(losses)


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
