"""Checks the labels as the loss gets them: their variety, their order, and how many of them count."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import torch
from torch import Tensor

from ....utils.messages import counted
from ..evidence import Evidence
from ..graph import BINARY_LOSSES, CLASS_LOSSES, Comparison, Graph
from ..passes import Batches
from ..registry import CannotCheck, Results, check, fault

_MOST_SAMPLES = 2000  # that are searched for a second label
_LEAST_BATCH = 6


def _main(graph: Graph) -> Comparison:
    if not graph.supervised:
        raise CannotCheck("no call of a loss function with targets from the batch was found")
    return max(graph.supervised, key=lambda each: each.op.name in CLASS_LOSSES)


def _comparisons(evidence: Evidence, batches: Batches | None = None, samples: int = 128) -> list[Comparison]:
    key = _main(evidence.graph).op.key
    return [
        each for graph in evidence.graphs(batches, samples) for each in graph.supervised if each.op.key == key
    ]


def _labels(each: Comparison) -> Tensor:
    """Returns the targets that count, with one-hot rows as class ids."""
    target = each.target.numbers
    if each.op.name == "cross_entropy" and not each.has_class_ids:
        return target.argmax(each.class_axis).flatten().cpu()
    return target[each.counted].cpu()


@check("there is more than one label")
def one_label(evidence: Evidence) -> Results:
    """Finds targets that are all one value, in the whole dataset or in 2,000 of its samples."""
    values = torch.cat([_labels(each) for each in _comparisons(evidence)]).unique()
    if len(values) != 1 or len(evidence.graph.supervised) > 1:
        return
    seen = 0
    for labels, samples in _all_labels(evidence):
        if len(torch.cat([values, labels]).unique()) > 1:
            return
        seen += samples
    if seen >= 8:
        yield fault(
            f"there is only one label: every target that {_main(evidence.graph).name} gets is "
            f"{values.item():.4g}, in all {seen:,} samples that were read",
            "so the loss falls to nothing, and the model learns only to predict that one class or value",
            help="look at how the labels are made: a folder with one subfolder, "
            "a comparison that is never true, "
            "or a mask that was scaled by ToTensor and then cast to long",
        )


def _all_labels(evidence: Evidence) -> Iterator[tuple[Tensor, int]]:
    passes = evidence.passes
    for trial in islice(passes.shuffled("train"), -(-_MOST_SAMPLES // passes.replay.samples_per_pass)):
        if (part := trial.read(trial.slots).part) is not None:
            yield _labels(_main(passes.graph(part))), len(part.indices)


@check("batches mix the classes", needs_run=True)
def one_class_per_batch(evidence: Evidence) -> Results:
    """Finds an order that gives nearly each batch one class, though no class makes up most of the data."""
    main, size = _main(evidence.graph), len(evidence.batch.indices)
    if main.op.name not in CLASS_LOSSES | BINARY_LOSSES or len(_labels(main)) != size:
        return
    if size < _LEAST_BATCH:
        raise CannotCheck("the batches are too small")
    batches = [
        each for each in map(_labels, _comparisons(evidence, samples=8 * size)) if len(each) >= _LEAST_BATCH
    ]
    overall = torch.cat(batches)
    if (share := sum(map(_top_share, batches)) / len(batches)) < 0.7 or len(batches) < 3:
        return
    if _top_share(overall) > 0.7:  # the run may not have got beyond its first class
        overall = torch.cat([_labels(each) for each in _comparisons(evidence, evidence.passes.mixed)])
    shuffled = overall[torch.randint(len(overall), (64, size), generator=torch.Generator().manual_seed(0))]
    if (
        share > (by_chance := sum(map(_top_share, shuffled)) / 64) + 0.6 * (1 - by_chance)
        and by_chance < 0.85
    ):
        yield fault(
            "the samples are sorted by class and not shuffled, so each batch holds only one class",
            f"on average {share:.0%} of a batch has the same label, "
            f"where shuffling would give {by_chance:.0%}",
            "the model keeps forgetting the earlier classes, and BatchNorm can tell the label from the batch",
            help="give the DataLoader shuffle=True, or shuffle in the sampler or the stream",
        )


def _top_share(labels: Tensor) -> float:
    return float(labels.unique(return_counts=True)[1].max() / len(labels))


@check("every sample has labels that count")
def nothing_to_learn(evidence: Evidence) -> Results:
    """Finds rows whose labels are all `ignore_index`, as when truncation cuts off the answer.

    It is a fault if they are 10% of the rows or more, and masking at random does not explain them.
    """
    main = _main(evidence.graph)
    if not main.has_class_ids:
        return
    parts, key = evidence.passes.trained.holding(128, 32), main.op.key
    rows: dict[int, Tensor] = {}
    for part in parts:
        each = next((each for each in evidence.graph_of(part).supervised if each.op.key == key), None)
        if each is not None and each.counted.numel() % len(part.indices) == 0:
            rows.update(zip(part.indices, each.counted.cpu().reshape(len(part.indices), -1), strict=True))
    if not (empty := [index for index, row in rows.items() if not row.any()]):
        return
    with suppress(CannotCheck):
        if evidence.sequences.predicts_tokens:
            return  # the checks of tokens say why
    density = float(torch.cat([*rows.values()]).float().mean())
    by_chance = sum((1 - density) ** len(row) for row in rows.values()) / len(rows)
    share, ignored = len(empty) / len(rows), main.op.kwargs.get("ignore_index", -100)
    headline = (
        f"{len(empty):,} of {counted(len(rows), 'sample')} have nothing to learn from: "
        f"all their labels are {ignored}, which the loss ignores"
    )
    # Masking at random also leaves short rows empty, but puts as many labels early in a row as late.
    early = sum(int(row[: len(row) // 2].sum()) for row in rows.values()) / max(
        sum(map(Tensor.sum, rows.values())), 1
    )
    is_systematic = share > 3 * by_chance or (early < 0.2 and all(len(row) > 3 for row in rows.values()))
    if share == 1 or (share >= 0.1 and len(empty) >= 4 and is_systematic):
        yield fault(
            headline,
            help="if truncation has cut off the answer, allow longer sequences or truncate the prompt; "
            "otherwise see how the labels are masked",
            suspects=tuple(map(evidence.replay.reader().sample_ref, sorted(empty))),
        )
    elif 0 <= ignored < main.prediction.shape[main.class_axis] and all(
        len(row) == 1 for row in rows.values()
    ):
        yield fault(
            f"ignore_index={ignored} makes the loss ignore a real class, "
            "so the model never learns to predict it",
            f"{share:.0%} of the samples have that label",
            main.op.source,
            help="leave ignore_index out: it is for the padding of sequences, and these labels have none",
        )
    else:
        yield headline


@check("padding does not make up most of the loss")
def padding_in_loss(evidence: Evidence) -> Results:
    """Finds sequences of labels of which half or more are padding that the loss counts."""
    main, size = _main(evidence.graph), len(evidence.batch.indices)
    target = main.target.numbers
    has_tokens = any(op.name == "embedding" for op in evidence.graph.first_layers)
    if (
        not (main.has_class_ids and has_tokens)
        or main.op.kwargs.get("reduction") == "none"
        or main.op.kwargs.get("weight") is not None
    ):
        return
    if target.numel() % size or target.numel() < 4 * size or size < 4:
        return
    rows, inside = target.reshape(size, -1), main.counted.reshape(size, -1)
    padding = rows[:, -1].mode().values
    trailing = (rows == padding).flip(1).cumprod(1).flip(1).bool()
    is_only_at_the_end = ((rows == padding) & ~trailing).sum() < 0.5 * (
        ~trailing
    ).sum() or trailing.float().mean() > 0.7
    if (
        (share := float((trailing & inside).sum() / inside.sum())) >= 0.5
        and is_only_at_the_end
        and not trailing.all()
    ):
        yield fault(
            f"{share:.0%} of the labels that {main.name} counts are padding, with the id {int(padding)}",
            main.op.source,
            "so the loss and the accuracy look good, while the model mostly learns to predict padding",
            help=f"pad the labels with -100, or give the loss ignore_index={int(padding)} if no real "
            "label has that id",
        )
