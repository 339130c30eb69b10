"""Checks the inputs as the model's first layers get them."""

from collections.abc import Callable

import torch
from torch import Tensor

from ....values.fields import fields_of
from ...trial import Trial
from ..evidence import Evidence
from ..graph import AFFINE, EMBEDDINGS, NORMS, RECURRENT, REGRESSION_LOSSES, Comparison, Graph, Op
from ..recorder import on_input
from ..registry import CannotCheck, Results, When, check, fault
from ..retraining import Change

_LARGE, _WILD, _TINY = 25, 100, 0.02


def _inputs(evidence: Evidence) -> dict[Op, list[Tensor]]:
    """Returns what each first layer gets from the batch, in each of some batches."""
    graphs = evidence.graphs(samples=32)
    if not (layers := evidence.graph.input_layers):
        raise CannotCheck("no layer was found that gets a tensor of the batch")
    found = {layer: [graph.op(layer.key) for graph in graphs] for layer in layers[:8]}
    values = {
        layer: [op.data.numbers for op in ops if op and op.data.tensor is not None]
        for layer, ops in found.items()
    }
    return {
        layer: each
        for layer, each in values.items()
        if each and all(part.layout == torch.strided and part.numel() for part in each)
    }


@check("the inputs differ from sample to sample", finding=When.EARLY)
def constant_inputs(evidence: Evidence) -> Results:
    """Finds inputs that are one value throughout, or the same for every sample, and the stage behind it."""
    inputs = _inputs(evidence)
    parts = evidence.passes.trained.holding(32, 32)
    if not inputs or len({index for part in parts for index in part.indices}) < 4:
        raise CannotCheck("too few samples could be read")
    layer, (first, *_) = next(iter(inputs.items()))
    if all(part.min() == part.max() == each[0].min() for each in inputs.values() for part in each):
        value = float(first.min())
        what = (
            f"token id {value:.0f}, which may be the unknown token"
            if layer.name in EMBEDDINGS
            else f"{value:.4g}"
        )
        headline = (
            f"the inputs are constant: every value that {layer.title} gets is "
            f"{'zero' if value == 0 and layer.name not in EMBEDDINGS else what}"
        )
    elif len({tuple(part.indices) for part in parts}) > 1 and all(map(_are_alike, inputs.values())):
        if not evidence.knows_samples and len({part.checksum for part in parts}) == 1:
            return  # all the data is one batch
        headline = f"the inputs are identical: {layer.title} gets the same values for every sample"
    else:
        return
    stage = _flattening_stage(evidence.passes.trained.trials(1)[0])
    yield fault(
        headline,
        f"they are so from {stage} on" if stage else "",
        help="look for a cast of fractions to an integer dtype, a lookup that always misses, "
        "or a dataset that "
        "ignores its index or reuses one buffer; run.reader() shows each stage",
        stage=stage,
    )


def _are_alike(batches: list[Tensor]) -> bool:
    alike = [each for each in batches if each.shape == batches[0].shape]
    return (
        len(alike) > 1
        and all(torch.equal(each.cpu(), alike[0].cpu()) for each in alike)
        and all(len(each.unique()) == len(alike[0].unique()) for each in batches)
    )


def _flattening_stage(trial: Trial) -> str | None:
    """Returns the first stage after which a sample's largest field has only one value."""
    for record in trial.stages_of(trial.slots[0]):
        fields = [each for each in fields_of(record.after) if each.shape and each.low is not None]
        if (
            fields
            and (largest := max(fields, key=lambda each: torch.Size(each.shape or ()).numel())).low
            == largest.high
        ):
            return record.name
    return None


@check("the inputs are on a usable scale", finding=When.EARLY)
def input_scale(evidence: Evidence) -> Results:
    """Finds inputs in the hundreds that reach a layer with no normalisation before or right after it.

    Inputs above 25, or with a spread below 0.02, are a remark unless the run has learned little or a copy
    learns far better on standardised ones.
    """
    graph = evidence.graph
    for layer, batches in _inputs(evidence).items():
        readers = graph.readers_of(layer.outputs[0])
        if (
            layer.name not in AFFINE | RECURRENT
            or (readers and all(op.name in NORMS for op in readers))
            or not batches[0].is_floating_point()
        ):
            continue
        axis = layer.unit_axis if batches[0].ndim > 1 else 0
        columns = [each.float().cpu().movedim(axis, 0).reshape(each.shape[axis], -1) for each in batches]
        values = torch.cat([each for each in columns if len(each) == len(columns[0])], 1)
        sizes, spread = values.square().mean(1).sqrt(), values.std(1).nan_to_num()
        size, is_tiny = float(sizes.max()), 0 < spread.max() < _TINY
        if not (size > _LARGE or is_tiny):
            continue
        span = f"they range from {float(values.min()):.3g} to {float(values.max()):.3g}"
        if not is_tiny and sizes.median() < size / 10:
            span += f", and feature {int(sizes.argmax())} is the largest"
        headline = (
            f"the inputs of {layer.title} are not normalised, "
            f"and are on a {'tiny' if is_tiny else 'large'} scale: {span}"
        )
        fix = Change("on standardised inputs", {layer.key: on_input(_standardiser(values, axis))})
        if (
            size > _WILD
            or (not is_tiny and evidence.is_poor)
            or ((evidence.is_poor or not is_tiny) and evidence.helps(fix))
        ):
            pixels = (
                "see that nothing divides by 255 twice, as ToTensor does it already"
                if is_tiny
                else "divide pixels by 255"
            )
            advice = f"standardise each feature to a mean of 0 and a standard deviation of 1; {pixels}"
            yield fault(headline, evidence.effect_of(fix), help=advice, layer=layer.layer)
        else:
            yield headline
        return


def _standardiser(values: Tensor, axis: int) -> Callable[[Tensor], Tensor]:
    """Returns a function that standardises along `axis`. `values` has a row for each feature."""
    mean, std = values.mean(1), values.std(1).nan_to_num()
    std = std.where(std > 0, 1)
    return lambda given: ((given.movedim(axis, -1) - mean.to(given)) / std.to(given)).movedim(-1, axis)


@check("the regression targets are on a usable scale", needs_run=True)
def target_scale(evidence: Evidence) -> Results:
    """Finds regression targets that are so large that the model's output has not got near them."""
    for each in evidence.graph.supervised:
        if each.op.name not in REGRESSION_LOSSES:
            continue
        target, prediction = _unmasked(evidence.graph, each)
        if target.numel() < 2 or target.square().mean().sqrt() <= _LARGE:
            continue
        evidence.require_a_verdict()
        if evidence.is_poor or (prediction - target).square().mean() > target.var():
            yield fault(
                "the targets are not normalised, and are on too large a scale: "
                f"they range from {float(target.min()):.3g} to {float(target.max()):.3g}",
                f"the predictions range from {float(prediction.min()):.3g} to {float(prediction.max()):.3g}",
                each.op.source,
                help="standardise the targets, or take their logarithm, and undo that on the predictions",
            )
            return


def _unmasked(graph: Graph, comparison: Comparison) -> tuple[Tensor, Tensor]:
    """Returns the targets and predictions, without those, like padding, whose errors get a weight of 0."""
    target, prediction = (each.numbers.float() for each in (comparison.target, comparison.prediction))
    errors, kept = comparison.op.outputs[0], torch.ones_like(target, dtype=torch.bool)
    products = [op for op in graph.readers_of(errors) if op.name == "mul"]
    if not products or not target.shape == prediction.shape == errors.shape:
        return target, prediction
    for weights in (each for op in products for each in op.inputs if not each.from_weights):
        if torch.broadcast_shapes(weights.shape, target.shape) == target.shape:
            kept &= weights.numbers != 0
    return target[kept], prediction[kept]


@check("few tokens are unknown")
def one_token_dominates(evidence: Evidence) -> Results:
    """Finds texts in which one token id fills 70% of the places, apart from the padding at their ends.

    It is a remark unless the run has learned little.
    """
    for layer, batches in _inputs(evidence).items():
        if (
            layer.name != "embedding"
            or layer.weights[0].shape[0] < 8
            or any(each.ndim != 2 or each.shape[1] < 4 for each in batches)
        ):
            continue
        rows = [row for each in batches for row in each.cpu()]
        ends = torch.stack([row[place] for row in rows for place in (0, -1)]).mode().values
        ids = torch.cat([_trimmed(row, ends) for row in rows])
        if len(ids) < 64:
            continue
        top = ids.mode().values
        if (share := float((ids == top).float().mean())) >= 0.7 and len(ids.unique()) > 1:
            headline = (
                f"{share:.0%} of the tokens that {layer.title} gets are the same id, {int(top)}, "
                "which may be the unknown token"
            )
            advice = (
                "see that the vocabulary was built from these texts, "
                "with the same tokeniser and the same case"
            )
            yield fault(headline, help=advice, layer=layer.layer) if evidence.is_poor else headline
            return


def _trimmed(row: Tensor, padding: Tensor) -> Tensor:
    inside = (row != padding).nonzero()
    return row[int(inside[0]) : int(inside[-1]) + 1] if len(inside) else row


@check("images have their channels where the model expects them", finding=When.EARLY)
def scrambled_images(evidence: Evidence) -> Results:
    """Finds H×W×C images that were reshaped to C×H×W, and not permuted.

    It shows in that values three places apart are more alike than neighbours are.
    """
    for layer, (images, *_) in _inputs(evidence).items():
        if layer.name != "conv2d" or images.ndim != 4 or images.shape[1] != 3 or min(images.shape[2:]) < 8:
            continue
        images = images[:8].float()
        as_it_is, as_it_was = (
            _roughness(images),
            _roughness(images.reshape(-1, *images.shape[2:], 3).permute(0, 3, 1, 2)),
        )
        if as_it_was < 0.7 * as_it_is:
            yield fault(
                f"the images that {layer.title} gets are scrambled: H×W×C was reshaped to C×H×W, "
                "and not permuted",
                f"neighbouring pixels differ by {as_it_is:.3g} on average, "
                f"and by {as_it_was:.3g} when read as H×W×C",
                help="move the channels with permute(2, 0, 1) or transpose, not with view or reshape",
                layer=layer.layer,
            )
            return


def _roughness(images: Tensor) -> float:
    return float(images.diff(dim=2).abs().mean() + images.diff(dim=3).abs().mean()) / 2
