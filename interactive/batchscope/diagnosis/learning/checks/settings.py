"""Trains copies of a model that has learned little, each with one suspicious setting put right."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..evidence import Evidence
from ..graph import AFFINE, LAYOUTS, NORMS
from ..recorder import on_input, skip
from ..registry import Rank, Results, check, fault
from ..retraining import NO_CHANGE, Change

_LINEAR = AFFINE | LAYOUTS | NORMS | {"dropout"}


@check("weight decay is not holding the model back", Rank.SETTING, needs_run=True)
def weight_decay_too_high(evidence: Evidence) -> Results:
    """Trains a copy without weight decay."""
    evidence.require_a_verdict()
    groups = [group for optimizer in evidence.optimizers for group in optimizer.groups]
    decay = max((group.get("weight_decay") or 0 for group in groups), default=0)
    fix = Change("without weight decay", settings={"weight_decay": 0.0})
    if decay >= 0.005 and evidence.is_poor and (effect := evidence.improvement(fix)):
        yield fault(
            f"the weight decay of {decay:.3g} is too high: "
            "it pulls the weights to zero faster than they learn",
            effect,
            help="lower it to about 1e-4 for SGD and Adam, or 0.01 for AdamW",
        )


@check("momentum is below 1", needs_run=True)
def momentum_too_high(evidence: Evidence) -> Results:
    """Finds an optimizer with a momentum of 1 or more, under which old gradients never fade."""
    groups = [group for optimizer in evidence.optimizers for group in optimizer.groups]
    if (momentum := max((group.get("momentum") or 0 for group in groups), default=0)) >= 1:
        yield fault(
            f"the optimizer's momentum is {momentum:.3g}, so old gradients never fade",
            evidence.effect_of(Change("with a momentum of 0.9", settings={"momentum": 0.9})),
            help="give it a momentum below 1, such as 0.9",
        )


@check("the initial weights are on a usable scale", Rank.SETTING, needs_run=True)
def bad_initialisation(evidence: Evidence) -> Results:
    """Trains a copy with torch's default initialisation for layers whose first weights look wrong.

    Those are weights that were all alike, or far from the scale that suits their number of inputs.
    """
    evidence.require_a_verdict()
    if not evidence.is_poor:
        return
    layers = {
        name: each for name, each in evidence.model.named_modules() if hasattr(each, "reset_parameters")
    }
    graph = evidence.graph
    inputs = (op.data for op in graph.used if op.is_layer)
    inner = {
        op.layer
        for op in graph.before(inputs, lambda op: op.outputs[0].requires_grad)
        if op.outputs[0].requires_grad
    }
    flaws = {
        name: flaw for name, layer in layers.items() if (flaw := _flaw_of(evidence, layer, name in inner))
    }

    def reset(_: nn.Module) -> None:
        for name in flaws:
            layers[name].reset_parameters()  # type: ignore[operator]

    if flaws and (
        effect := evidence.improvement(Change("with torch's default initialisation", prepare=reset))
    ):
        name, flaw = next(iter(flaws.items()))
        others = f", and likewise in {len(flaws) - 1:,} more" if len(flaws) > 1 else ""
        yield fault(
            f"the initialisation of layer {name} keeps the model from learning{others}: {flaw}",
            effect,
            help="keep torch's default, or use nn.init.kaiming_normal_ or nn.init.xavier_uniform_ with "
            "biases of zero",
            layer=name,
        )


def _flaw_of(evidence: Evidence, layer: nn.Module, is_inner: bool) -> str:
    own = [each for each in layer.parameters(recurse=False) if each.requires_grad]
    first = [evidence.initial_weights[each].float() for each in own if each in evidence.initial_weights]
    matrices = [each for each in first if each.ndim > 1 and each.numel() >= 8]
    if not matrices or isinstance(layer, nn.Embedding | nn.EmbeddingBag):
        return ""
    # Small first weights are usual in a head, and where normalisation makes up for them, as in a Transformer.
    least = 0.01 if not is_inner or any(op.name in NORMS for op in evidence.graph.used) else 0.1
    for weight in matrices:
        size, usual = float(weight.square().mean().sqrt()), weight[0].numel() ** -0.5
        if weight.min() == weight.max():
            return f"its weights all began at {float(weight.min()):.3g}, so its units stay identical"
        if not least < size / usual < 3:
            return (
                f"its weights began too {'large' if size > usual else 'small'}, "
                f"at {size:.3g} where {usual:.2g} is usual"
            )
    biases = [float(each.mean()) for each in first if each.ndim == 1 and each.mean().abs() > 0.9]
    return f"its bias began at {biases[0]:.3g}" if biases else ""


@check("dropout is not holding the model back", Rank.SETTING, needs_run=True)
def dropout_too_high(evidence: Evidence) -> Results:
    """Trains a copy without any dropout that drops 70% or more, or that drops the logits."""
    evidence.require_a_verdict()
    graph = evidence.graph
    ops = [op for op in graph.used if op.drop_rate >= 0.7 or (op.drop_rate and op in graph.tail)]
    fix = Change("without it", {op.key: skip for op in ops})
    if ops and evidence.is_poor and (effect := evidence.improvement(fix)):
        what = "the model's output" if ops[0] in graph.tail else "its input"
        yield fault(
            f"{ops[0].title} drops {ops[0].drop_rate:.0%} of {what}, which is too much to learn from",
            ops[0].source,
            effect,
            help="p is the probability of dropping, not of keeping, "
            "and dropout belongs before the last layer",
            layer=ops[0].layer,
        )


@check("frozen layers are not holding the model back", Rank.SETTING, needs_run=True)
def frozen_weights(evidence: Evidence) -> Results:
    """Trains a copy with the frozen layers unfrozen, if the run has learned next to nothing."""
    evidence.require_a_verdict()
    used = {each.tensor for op in evidence.graph.used if op.had_grad_enabled for each in op.weights}
    frozen = [
        each
        for each in evidence.names
        if not each.requires_grad and each.is_floating_point() and each in used
    ]
    if (
        frozen
        and evidence.is_stuck
        and (effect := evidence.improvement(Change("with them unfrozen", also_train=frozen)))
    ):
        yield fault(
            f"{evidence.describe(frozen)} are frozen, with requires_grad=False, "
            "and the rest can't learn without them",
            effect,
            help="unfreeze them with requires_grad_(True) before the optimizer is built, "
            "or load trained weights",
            layer=evidence.layers_of(frozen)[0],
        )


@check("linear layers have activations between them", Rank.SETTING, needs_run=True)
def missing_activation(evidence: Evidence) -> Results:
    """Trains a copy with ReLUs between the layers of a model that is linear throughout."""
    evidence.require_a_verdict()
    graph = evidence.graph
    layers = [op for op in graph.used if op.is_layer]
    passing = _LINEAR - AFFINE
    if len(layers) < 2 or not all(
        b.name in AFFINE and b.data.origin(passing) is a for a, b in pairwise(layers)
    ):
        return
    fix = Change("with a ReLU before each later layer", {op.key: on_input(F.relu) for op in layers[1:]})
    if evidence.is_poor and (effect := evidence.improvement(fix)):
        yield fault(
            "there is no activation between the model's layers, "
            "so together they are only one linear function",
            effect,
            help="put a non-linearity such as ReLU between them, and pass on its result: x = F.relu(x)",
            layer=layers[1].layer,
        )


@check("gradients do not explode", Rank.WORKAROUND, needs_run=True)
def exploding_gradients(evidence: Evidence) -> Results:
    """Trains a copy with clipping, if the gradient norm has leapt a hundredfold or is in the thousands."""
    evidence.require_a_verdict()
    norms = evidence.record.values("grad_norm")
    is_large = len(norms) and norms.max() > min(100 * norms[0], 1000)
    if (
        is_large
        and evidence.is_poor
        and (effect := evidence.improvement(Change("with the norm clipped to 1", clip=1.0)))
    ):
        by_weight: dict[Tensor, float] = evidence.graph.gradient_norms
        largest = max(evidence.trainable, key=lambda each: by_weight.get(each, 0))
        yield fault(
            f"the gradients explode: their norm began at {norms[0]:.3g}, and has reached {norms.max():.3g}",
            f"the largest is now that of {evidence.names[largest]}",
            effect,
            help="clip them with torch.nn.utils.clip_grad_norm_ or bs.Updates(clip=1), "
            "or lower the learning rate",
            layer=evidence.layers_of([largest])[0],
        )


@check("a plain loop does not learn far better than yours", Rank.SETTING, needs_run=True)
def loop_at_fault(evidence: Evidence) -> Results:
    """Trains a copy with the same model, batches, loss and optimizer, in a plain loop.

    If that learns where the run did not, something else in the loop is the cause.
    """
    evidence.require_a_verdict()
    record = evidence.record
    if not evidence.is_stuck or not evidence.retrainer.starts_afresh:
        return
    unclipped = Change("without clipping", clip=torch.inf)
    outcome = evidence.retrainer.outcome(change := unclipped if record.clip else NO_CHANGE)
    is_fair = outcome.steps <= 2 * len(record.values("lr"))
    if not (is_fair and outcome.trained.loss < 0.6 * evidence.score.loss and outcome.held_out.ratio < 0.8):
        return
    norms, own = (
        record.values("grad_norm"),
        float(torch.tensor([*evidence.graph.gradient_norms.values()]).norm()),
    )
    norm = min(float(torch.tensor(norms).median()), record.clip or torch.inf)
    if norm < own / 20:
        why = f"the gradients are clipped or scaled down to a norm of {norm:.3g}, from about {own:.3g}"
    elif norm > own * 20:
        why = (
            f"the gradients reach the optimizer with a norm of {norm:.3g}, "
            f"where backward gives about {own:.3g}"
        )
    else:
        why = "something in the loop undoes or distorts the updates"
    yield fault(
        f"the model learns in a plain loop, but not in this one: {why}",
        evidence.effect_of(change),
        help="look at what the loop does to the loss, the gradients, the learning rate and the weights: "
        "scaling, clipping, a change of sign, or weights that are reset or loaded again",
    )
