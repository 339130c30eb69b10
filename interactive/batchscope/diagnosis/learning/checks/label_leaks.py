"""Checks that no prediction can see its own label."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import torch
from torch import Tensor

from ....inspecting.losses import disable_dropout_and_batch_stats
from ....utils.fault import Fault
from ..evidence import Evidence
from ..graph import EMBEDDINGS, Comparison, Graph, Op
from ..recorder import on_input
from ..registry import CannotCheck, Results, When, check, fault

_LEAST_COMPARED = 12
_LEAST_SAMPLES = 32


@dataclass(frozen=True)
class _Alignment:
    """Says that the targets are a first layer's input, `shift` places further along `axis`."""

    comparison: Comparison
    layer: Op
    axis: int
    shape: tuple[int, ...]  # of the targets, laid out like the input
    shift: int


@check("a prediction can't see the token that it is to predict", finding=When.EARLY)
def sees_future(evidence: Evidence) -> Results:
    """Finds predictions that can see their label, where the targets are the input sequence itself.

    The targets may be one step ahead with no causal mask, not shifted at all, shifted twice, or never masked
    in a masked language model. Later inputs are changed, to see which predictions move. An
    autoencoder with a bottleneck is fine.
    """
    if (shift := _shift_in_a_causal_model(evidence)) is not None:
        yield from {0: [_not_shifted("")], 2: [_shifted_twice("")]}.get(shift, [])
        return
    graph = evidence.graph
    if not graph.supervised:
        raise CannotCheck("no call of a loss function with targets from the batch was found")
    found = [each for pair in product(graph.supervised, graph.input_layers) for each in _alignments(*pair)]
    by_shift = {shift: [each for each in found if each.shift == shift] for shift in (0, 1, 2)}
    if ahead := by_shift[1]:
        # An encoder may see the whole of a sequence that the decoder is to copy.
        if all(_dependence(evidence, each)[1] for each in ahead):
            yield _no_causal_mask(ahead[0])
    elif by_shift[2] and by_shift[2][0].comparison.has_class_ids:
        yield _shifted_twice(by_shift[2][0].comparison.op.source)
    else:
        yield from list(filter(None, (_unshifted(evidence, each) for each in by_shift[0])))[:1]


def _shift_in_a_causal_model(evidence: Evidence) -> int | None:
    """Returns how far ahead a Hugging Face language model's targets are. That works with a fused loss too."""
    try:
        names = (type(layer).__name__ for layer in evidence.replay.model.modules())
        is_causal = any(name.endswith(("ForCausalLM", "LMHeadModel")) for name in names)
        probe = evidence.sequences.first_pass.probe if is_causal else None
    except CannotCheck:
        return None
    if probe is None or probe.ids is None or probe.targets is None:
        return None
    ids, targets = probe.ids.cpu(), probe.targets.cpu()[:, :-2]
    if (counted := targets >= 0).sum() < 4:
        return None
    shares = [
        (targets == ids[:, shift:][:, : targets.shape[1]])[counted].float().mean() for shift in range(3)
    ]
    return next((shift for shift in (1, 0, 2) if shares[shift] > 0.9), None)


def _shifted_twice(source: str) -> Fault:
    return fault(
        "the labels are shifted twice, so each position learns to predict the token after the next",
        source,
        help="shift them once: a Hugging Face model does that itself, so give it labels equal to input_ids",
    )


def _not_shifted(source: str) -> Fault:
    return fault(
        "each prediction sees its own label: the targets are the inputs at the same position, with no shift",
        source,
        "the model is causal, so it learns only to copy its input",
        help="shift the targets by one: feed x[:, :-1] and predict x[:, 1:]",
    )


def _alignments(comparison: Comparison, layer: Op) -> Iterator[_Alignment]:
    given, target = layer.data.numbers, comparison.target.numbers
    if given.is_floating_point() != target.is_floating_point() or given.ndim < 2 or given.ndim > 3:
        return
    for axis, shorter, shift in product(range(given.ndim), (0, 1), (0, 1, 2)):
        shape = tuple(size - shorter * (place == axis) for place, size in enumerate(given.shape))
        length = min(shape[axis], given.shape[axis] - shift)
        if torch.Size(shape).numel() != target.numel() or length < 3:
            continue
        wanted, counted = (
            each.reshape(shape).narrow(axis, 0, length) for each in (target, comparison.counted)
        )
        there = given.narrow(axis, shift, length).to(wanted.device)
        # Padding is equal to itself at any shift, and may be where an input ends with no end token.
        counted = counted & (wanted != wanted[counted].mode().values) if counted.any() else counted
        is_varied = counted.sum() >= _LEAST_COMPARED and len(wanted[counted].unique()) >= 2
        if is_varied and (wanted == there)[counted].float().mean() >= (0.85 if shift == 1 else 0.97):
            yield _Alignment(comparison, layer, axis, shape, shift)


def _dependence(evidence: Evidence, found: _Alignment) -> tuple[bool, bool]:
    """Tells whether a prediction depends on the input at the place before it, and at the place after it."""
    axis, given = found.axis, found.layer.data.numbers
    counted = found.comparison.counted.reshape(found.shape).movedim(axis, 0).flatten(1)
    inner = counted[1 : given.shape[axis] - 1].sum(1)
    place = 1 + int(inner.nonzero()[len(inner.nonzero()) // 2]) if inner.any() else 1

    def predictions(changed: int | None) -> Tensor:
        def change(values: Tensor) -> Tensor:
            values = values.clone()
            if changed is not None:
                old = values.select(axis, changed)
                old.copy_(
                    old + values.std()
                    if values.is_floating_point()
                    else torch.where(old == values.max(), values.min(), values.max())
                )
            return values

        edits = {found.layer.key: on_input(change)}
        graph = evidence.passes.graph(evidence.batch, edits=edits, prepare=disable_dropout_and_batch_stats)
        again = next((each for each in graph.comparisons if each.op.key == found.comparison.op.key), None)
        if again is None:
            raise CannotCheck("the model takes another way with its dropout off")
        values = again.prediction.numbers.float()
        values = values.movedim(again.class_axis, -1) if again.has_class_ids else values
        return values.reshape(*found.shape, -1).movedim(axis, 0)[place].flatten(0, -2)[counted[place]]

    plain = predictions(None)
    tolerance = 1e-5 + 10 * torch.finfo(found.comparison.prediction.numbers.dtype).eps
    earlier, later = (
        (predictions(each) - plain).norm() > tolerance * plain.norm() for each in (place - 1, place + 1)
    )
    return bool(earlier), bool(later)


def _no_causal_mask(found: _Alignment) -> Fault:
    return fault(
        "each prediction can see its own label: the target is the next input, and the model is not causal",
        f"a change to a future position of the input of {found.layer.title} changed the prediction before it",
        "so the loss falls fast, in validation too, but the model can't generate or forecast",
        help="give attention a causal mask that hides later positions, pad convolutions on the left only, "
        "and use no bidirectional layer",
        layer=found.layer.layer,
    )


def _unshifted(evidence: Evidence, found: _Alignment) -> Fault | None:
    earlier, later = _dependence(evidence, found)
    source = found.comparison.op.source
    if earlier and not later and (found.comparison.has_class_ids or _can_copy(evidence.graph, found)):
        return _not_shifted(source)
    inside = found.comparison.counted.reshape(found.shape).movedim(found.axis, -1)
    has_gaps = (inside[..., 1:] & ~inside[..., :-1]).sum(-1).float().mean() > 1
    if earlier and found.comparison.has_class_ids and has_gaps:
        return fault(
            "each prediction sees its own label: "
            "the tokens that are to be predicted are not masked in the input",
            source,
            help="replace them with the mask token in a copy of the input, and keep the originals as labels",
        )
    return None  # an autoencoder


def _can_copy(graph: Graph, found: _Alignment) -> bool:
    """Tells whether each hidden layer has more values than the input, as no autoencoder's narrowest has."""
    hidden = [op.outputs[0] for op in graph.used if op.is_layer and op not in graph.last_layers]
    return min((math.prod(each.shape) for each in hidden), default=0) > math.prod(found.layer.data.shape)


@check("the target is not among the input features")
def target_in_inputs(evidence: Evidence) -> Results:
    """Finds a feature that equals the target in every sample, as it is or rescaled.

    A column of ids that does so is a remark, since a category may rightly decide the label.
    """
    graphs = [graph for graph in evidence.graphs() if len(graph.supervised) == 1]
    if not graphs:
        raise CannotCheck("no single call of a loss function with targets from the batch was found")
    for layer in (op for op in graphs[0].first_layers if op.data.from_batch):
        pairs = [pair for graph in graphs if (pair := _features_and_target(graph, layer))]
        if sum(len(target) for _, target in pairs) < _LEAST_SAMPLES:
            continue
        features, target = map(torch.cat, zip(*pairs, strict=True))
        if features.shape[1] < 3 or target.unique(return_counts=True)[1].max() > len(target) - 8:
            continue
        centred, wanted = features - features.mean(0), target - target.mean()
        correlation = (wanted @ centred / (centred.norm(dim=0) * wanted.norm())).nan_to_num().abs()
        if correlation.max() > 0.99995:
            place = [int(each) for each in torch.unravel_index(correlation.argmax(), layer.data.shape[1:])]
            copy = (
                f"feature {place if len(place) > 1 else place[0]} of what {layer.title} gets is a copy "
                "of the label"
            )
            yield (
                copy
                if layer.name in EMBEDDINGS
                else fault(
                    f"the target leaks into the input: {copy}",
                    f"their correlation is {float(correlation.max()):.4f} over {len(target):,} samples, "
                    "so the model need only copy it",
                    help="drop the target's column from the features, "
                    "or end each window before the value to predict",
                    layer=layer.layer,
                )
            )
            return


def _features_and_target(graph: Graph, layer: Op) -> tuple[Tensor, Tensor] | None:
    """Returns a row of features and one target for each sample, if the batch has that form."""
    op, target = graph.op(layer.key), graph.supervised[0].target.numbers
    if op is None or op.data.tensor is None or op.data.shape != layer.data.shape:
        return None
    if len(op.data.shape) not in (2, 3) or op.data.shape[0] != target.numel():
        return None
    return op.data.numbers.flatten(1).float().cpu(), target.flatten().float().cpu()
