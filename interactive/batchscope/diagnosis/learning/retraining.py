"""Trains the model for a while with something changed, and then puts its weights back.

The copy that is kept is on the CPU, so no second model has to fit on the device.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ...data.reader import MicroBatch
from ...task.layers import assign
from ...utils.torch_private import disable_torch_function, is_plain_tensor
from .graph import Graph
from .passes import Passes, Score
from .record import Group, OptimizerRecord, TrainingRecord
from .recorder import Edits, gradients_of
from .registry import CannotCheck, users_code

_STEPS = (10, 40, 200)  # the fewest that tell anything, the fewest if there is time, and the most
_SHARE_OF_THE_TIME = 1 / 12
_BATCHES, _SCORED_BATCHES = 32, 4
_COPIES_FOR_AN_OPTIMIZER = 4  # gradients, two moments, and room to compute


@dataclass(frozen=True, eq=False)
class Change:
    """What a trial does otherwise than the run.

    Args:
        description: Completes the sentence "a copy that was trained for 100 steps …".
        settings: Replace those of each of the optimizer's groups.
        also_train: Weights that the run's optimizer lacks, or that are frozen.
        prepare: Changes the weights or the modes, before the first step.
        continues: It starts from the weights as they are now, and not from the run's first.
        one_batch: It takes the same batch in each step.
    """

    description: str
    edits: Edits = field(default_factory=dict)
    lr: float | None = None
    settings: Group = field(default_factory=dict)
    optimizer: type[Optimizer] | None = None
    clip: float | None = None
    also_train: Sequence[Tensor] = ()
    prepare: Callable[[nn.Module], object] = lambda _: None
    continues: bool = False
    one_batch: bool = False


NO_CHANGE = Change("in a plain loop")


@dataclass(frozen=True)
class Outcome:
    """How a copy scores on batches that it has trained on, and on others."""

    steps: int
    trained: Score
    held_out: Score


class Retrainer:
    """Runs trials of one length on the same batches, with the run's optimizer at its peak learning rate."""

    def __init__(self, passes: Passes, record: TrainingRecord, graph: Graph) -> None:
        self._passes, self._record, self._graph = passes, record, graph
        self._outcomes: dict[Change, Outcome] = {}

    def outcome(self, change: Change) -> Outcome:
        if change not in self._outcomes:
            self._outcomes[change] = self._train(change)
        return self._outcomes[change]

    @property
    def starts_afresh(self) -> bool:
        return self._initial_weights is not None

    @property
    def holds_out(self) -> bool:
        """Whether an outcome's `held_out` is of batches that the copy has never seen."""
        return self.starts_afresh and self._batches[1][0] is not self._batches[0][0]

    @cached_property
    def steps(self) -> int:
        """As many steps as the run has taken, if there is time for that."""
        passes, part = self._passes, self._batches[0][0]
        with passes.computing():
            started = time.perf_counter()
            for _ in range(2):
                passes.loss(part).item()
            seconds = 2 * (time.perf_counter() - started)  # a step is about four forward passes
        least, wanted, most = _STEPS
        affordable = passes.deadline.seconds * _SHARE_OF_THE_TIME / seconds
        return int(min(max(self._record.steps, wanted), most, max(affordable, least)))

    @cached_property
    def _initial_weights(self) -> Mapping[str, Tensor] | None:
        return self._record.initial_weights()

    @cached_property
    def _batches(self) -> tuple[list[MicroBatch], list[MicroBatch]]:
        """Those to train on, and those to hold out."""
        passes = self._passes
        started, _ = time.perf_counter(), passes.trained.first(1)
        parts = passes.trained.first(4)
        while (
            len(parts) < _BATCHES
            and time.perf_counter() - started < 2 * passes.deadline.seconds * _SHARE_OF_THE_TIME
        ):
            if len(more := passes.trained.first(len(parts) + 4)) == len(parts):
                break
            parts = more
        held = min(-(-len(parts) // 5), _SCORED_BATCHES) if len(parts) > 3 else 0
        return parts[held:], parts[:held] or parts

    def _train(self, change: Change) -> Outcome:
        passes, record, steps = self._passes, self._record, self.steps
        parts, held_out = ([self._batches[0][0]],) * 2 if change.one_batch else self._batches
        recipe, groups = self._optimizer(change)
        weights = [weight for group in groups for weight in group["params"]]
        model = passes.replay.model
        with restoring_weights([*model.parameters(), *weights]), passes.computing():
            with disable_torch_function():  # or `computing` would keep a copy of its own, on the device
                if not change.continues:
                    state = model.state_dict(keep_vars=True)
                    for name, values in (self._initial_weights or {}).items():
                        if isinstance(tensor := state.get(name), Tensor) and tensor.shape == values.shape:
                            assign(tensor.data, values)
                passes.replay.hardware.seed(0)
                change.prepare(model)
                updater = Updater(recipe, groups, change.clip or record.clip)
                for weight in weights:
                    weight.requires_grad_(True)
            for step in range(steps):
                loss = passes.loss(parts[step % len(parts)], change.edits, seed=step)
                if not loss.isfinite():
                    break
                updater.backward(loss)
                updater.update()
            scored = (parts[:_SCORED_BATCHES], held_out)
            return Outcome(
                steps, *(passes.score(each, self._graph.output_layers, change.edits) for each in scored)
            )

    def _optimizer(self, change: Change) -> tuple[OptimizerRecord, list[Group]]:
        """Returns the optimizer to build, and its groups with the weights that are to train."""
        used = self._graph.leaves
        own = [each for each in self._record.optimizers if any(weight in used for weight in each.weights)]
        if not own or not (lr := change.lr or self._record.peak_lr):
            raise CannotCheck("no optimizer has updated the model")
        recipe = own[-1]
        if change.optimizer:
            recipe = OptimizerRecord(change.optimizer, {}, [{"params": recipe.weights}])
        groups = [{**group, **change.settings} for group in recipe.groups_at(lr)]
        for group in groups:
            group["params"] = [weight for weight in group["params"] if weight.requires_grad]
        held = {weight for group in groups for weight in group["params"]}
        groups[0]["params"] += [weight for weight in change.also_train if weight not in held]
        return recipe, groups


class Updater:
    """An optimizer of its own for the weights, which works on the CPU if the device has no room."""

    def __init__(self, recipe: OptimizerRecord, groups: list[Group], clip: float | None) -> None:
        self._weights, self._clip = [weight for group in groups for weight in group["params"]], clip
        self._is_in_place = has_room(self._weights, _COPIES_FOR_AN_OPTIMIZER)
        # Other tensors on the same memory, so that no hook of the run's takes these updates for its own.
        self._aliases = {each: each.data if self._is_in_place else _on_cpu(each) for each in self._weights}
        with users_code("training a copy"):
            self._optimizer = recipe.build(
                [{**group, "params": [self._aliases[each] for each in group["params"]]} for group in groups]
            )
        vars(self._optimizer)["is_a_trial"] = True
        self._lrs = [group["lr"] for group in groups]

    def backward(self, loss: Tensor) -> None:
        """Adds the loss's gradients to those of the next update."""
        with users_code("training a copy"), disable_torch_function():
            for alias, gradient in zip(
                self._aliases.values(), gradients_of(loss, self._weights), strict=True
            ):
                if gradient is not None:
                    gradient = gradient.to(alias.device)
                    alias.grad = gradient if alias.grad is None else alias.grad + gradient

    def update(self, scale: float = 1.0) -> None:
        """Steps the optimizer, with each group's learning rate times `scale`."""
        with users_code("training a copy"), disable_torch_function():
            for group, lr in zip(self._optimizer.param_groups, self._lrs, strict=True):
                group["lr"] = lr * scale
            if self._clip:
                nn.utils.clip_grad_norm_(list(self._aliases.values()), self._clip)
            self._optimizer.step()
            self._optimizer.zero_grad()
            for weight, alias in () if self._is_in_place else self._aliases.items():
                weight.data.copy_(alias)


def has_room(weights: Sequence[Tensor], copies: int) -> bool:
    """Tells whether that many copies of the weights fit on their GPU, in half of what is free there."""
    if not weights or (device := weights[0].device).type != "cuda":
        return True
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return 2 * copies * sum(each.nbytes for each in weights) <= torch.cuda.mem_get_info(device)[0] + cached


@contextmanager
def gradients_off_the_device(model: nn.Module | None) -> Iterator[None]:
    """Moves the run's own gradients to the CPU for a while, if a second set would not fit beside them."""
    weights = [weight for weight in (model.parameters() if model else ()) if weight.grad is not None]
    moved = (
        {}
        if has_room(weights, 1) or not all(map(is_plain_tensor, weights))
        else {weight: _on_cpu(weight.grad) for weight in weights}
    )
    try:
        for weight in moved:
            weight.grad = None
        yield
    finally:
        for weight, gradient in moved.items():
            weight.grad = gradient.to(weight.device)


@contextmanager
def restoring_weights(weights: Sequence[Tensor]) -> Iterator[None]:
    kept = [(weight, _on_cpu(weight), weight.requires_grad) for weight in dict.fromkeys(weights)]
    try:
        yield
    finally:
        while kept:
            with suppress(KeyboardInterrupt), disable_torch_function():  # a second one must not stop this
                weight, values, requires_grad = kept[-1]
                weight.requires_grad_(requires_grad).data.copy_(values)
                kept.pop()


def _on_cpu(tensor: Tensor | None) -> Tensor:
    assert tensor is not None
    return tensor.detach().to("cpu", copy=True)
