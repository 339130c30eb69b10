"""`Evidence`: the facts that the checks share. Each is worked out when it is first asked for."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from enum import Enum, auto
from functools import wraps
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.utils.data import default_collate

from ...data.reader import MicroBatch
from ...replay.replay import SHARDED, Replay
from ...store.folder import RunFolderError
from ...task.layers import is_sharded
from ...utils.fault import Fault
from ...utils.messages import listed
from ..trial import Deadline, DeadlineExceeded
from .graph import SAMPLING, Graph
from .passes import Batches, Passes, Score
from .record import LoopRecord, OptimizerRecord, TrainingRecord, are_rivals
from .registry import CannotCheck, NotApplicable
from .retraining import NO_CHANGE, Change, Outcome, Retrainer
from .sequences import Sequences

T = TypeVar("T")

LEAST_STEPS = 20  # before which no run is judged by its loss
# The loss, as a share of a constant prediction's, above which a model has learned little, or next to nothing.
POOR, STUCK = 0.4, 0.85
_SAMPLES, _MOST_BATCHES = 128, 16
_SAVED = "a run's folder does not keep its optimizers or its loop"


class Effort(Enum):
    """How much the checks may do."""

    NO_PASSES = auto()  # they read only what was recorded
    QUICK = auto()  # training is waiting, so few batches are read and no copy is trained
    THOROUGH = auto()


def fact(compute: Callable[[Any], T]) -> T:
    """Makes a cached property that also remembers that it can't be worked out."""

    @wraps(compute)
    def cached(self: Any) -> T:
        if (name := compute.__name__) not in self._facts:
            try:
                self._facts[name] = compute(self)
            except CannotCheck as reason:
                self._facts[name] = reason
        if isinstance(self._facts[name], CannotCheck):
            raise self._facts[name]
        return self._facts[name]

    return property(cached)  # type: ignore[return-value]


class Evidence:
    """A run's record, and what passes through its model show. A fact that can't be had raises `CannotCheck`.

    Args:
        record: `None` for a task that has no run.
    """

    def __init__(
        self,
        make_replay: Callable[[], Replay],
        record: TrainingRecord | None,
        deadline: Deadline,
        effort: Effort,
    ) -> None:
        self._make_replay, self._record, self._deadline, self._effort = make_replay, record, deadline, effort
        self.is_quick = effort is not Effort.THOROUGH
        self._facts: dict[str, Any] = {}
        self._graphs: dict[int, Graph] = {}
        self.faults: list[Fault] = []  # those that the checks so far have found

    # The run

    @property
    def has_run(self) -> bool:
        return self._record is not None and self._record.steps > 0

    @property
    def record(self) -> TrainingRecord:
        if self._record is None or not self._record.steps:
            raise CannotCheck("the run has taken no step")
        return self._record

    @property
    def loop(self) -> LoopRecord | None:
        """What was seen of the user's own loop, or `None` if there is no such loop."""
        if self._record is not None and self._record.is_saved:
            raise CannotCheck(_SAVED)
        return self._record.loop if self._record else None

    @property
    def optimizers(self) -> Sequence[OptimizerRecord]:
        if self.record.is_saved:
            raise CannotCheck(_SAVED)
        return self.record.optimizers

    @fact
    def optimized(self) -> set[Tensor]:
        """The weights of all optimizers that have stepped."""
        return {weight for optimizer in self.optimizers for weight in optimizer.weights}

    @fact
    def has_rival_optimizers(self) -> bool:
        """Whether several optimizers train different weights, as in a GAN. A replay has only one loss."""
        return self.has_run and are_rivals(self.record.optimizers)

    # The model

    @fact
    def replay(self) -> Replay:
        try:
            return self._make_replay()
        except (IndexError, ValueError, RunFolderError) as error:
            raise CannotCheck(f"no step can be rebuilt ({error})") from error

    @fact
    def passes(self) -> Passes:
        if self._effort is Effort.NO_PASSES:
            raise CannotCheck("the run is one of several processes")
        if self.replay.is_sharded:
            raise CannotCheck(SHARDED)
        if self.replay.caveat:
            raise CannotCheck("the loss that was captured from the loop is not the one that it logs")
        return Passes(self.replay, self._deadline, 2 if self.is_quick else 64)

    @fact
    def knows_samples(self) -> bool:
        """Whether a batch's samples are known. The rows of a ready-made batch may be time steps, or nodes."""
        try:
            self.replay.source.require_dataset()
        except ValueError:
            loader: Any = self.loop and self.loop.loader
            return getattr(loader, "collate_fn", None) is default_collate
        return True

    @fact
    def model(self) -> nn.Module:
        model = (
            self.replay.model if self._record is None or self._record.model is None else self._record.model
        )
        if is_sharded(model):
            raise CannotCheck(SHARDED)
        return model

    @fact
    def names(self) -> dict[Tensor, str]:
        return {weight: name for name, weight in self.model.named_parameters()}

    @property
    def trainable(self) -> list[Tensor]:
        return [weight for weight in self.names if weight.requires_grad]

    def layers_of(self, weights: Iterable[Tensor]) -> list[str]:
        """Names the layers that hold those weights, or a weight itself if only part of a layer is meant."""
        given, names = set(weights), self.names
        whole = {name.rpartition(".")[0] for name in names.values()}
        whole -= {names[weight].rpartition(".")[0] for weight in self.trainable if weight not in given}
        paths = [(name, name.rpartition(".")[0]) for weight, name in names.items() if weight in given]
        return list(dict.fromkeys(layer if layer and layer in whole else name for name, layer in paths))

    def describe(self, weights: Iterable[Tensor]) -> str:
        layers = self.layers_of(weights)
        if not set(layers).isdisjoint(self.names.values()):
            return f"the weights {listed(layers, 6)}"
        return f"the weights of {'layer' if len(layers) == 1 else 'layers'} {listed(layers, 6)}"

    def has_found(self, kind: str) -> bool:
        return any(each.kind == kind for each in self.faults)

    @fact
    def initial_weights(self) -> dict[Tensor, Tensor]:
        """Each weight's values at step 0. It is empty if they were not kept."""
        initial = (self.record.initial_weights() if self.has_run else None) or {}
        pairs = ((weight, initial.get(name)) for weight, name in self.names.items())
        return {weight: first for weight, first in pairs if first is not None and first.shape == weight.shape}

    def has_moved(self, weight: Tensor) -> bool | None:
        """Tells whether training has changed a weight, or returns `None` if that is not known."""
        first = self.initial_weights.get(weight)
        return None if first is None else not torch.equal(first.to(weight.dtype), weight.detach().cpu())

    # Passes

    @fact
    def batch(self) -> MicroBatch:
        return max(self.passes.trained.first(2), key=lambda part: len(part.indices))

    @fact
    def graph(self) -> Graph:
        """The graph of `batch`, with its gradients."""
        return self.passes.graph(self.batch, backward=True)

    def graphs(self, batches: Batches | None = None, samples: int = _SAMPLES) -> list[Graph]:
        """Returns the graphs of some training batches, for their inputs and targets."""
        return list(map(self.graph_of, (batches or self.passes.trained).holding(samples, 2 * _MOST_BATCHES)))

    def graph_of(self, part: MicroBatch) -> Graph:
        if part is self.batch:
            return self.graph
        if id(part) not in self._graphs:  # `Batches` keeps the part alive
            graph = self._graphs[id(part)] = self.passes.graph(part)
            for value in (each for op in graph.ops for each in op.inputs if not each.is_weight):
                is_large = value.from_weights and value is not graph.loss
                value.tensor = None if value.tensor is None or is_large else value.tensor.cpu()
        return self._graphs[id(part)]

    @fact
    def sequences(self) -> Sequences:
        """The token sequences of some training batches. Reading them needs no pass, and so no other rank."""
        try:
            replay = self.replay
        except CannotCheck as reason:
            raise NotApplicable from reason
        if replay.decoder is None:
            if hasattr(replay.model, "generate"):
                raise CannotCheck("batchscope has not been given the `tokenizer`")
            raise NotApplicable
        batches = Passes(replay, self._deadline, _MOST_BATCHES * (1 if self.is_quick else 4)).trained
        parts = batches.holding(_SAMPLES * (1 if self.is_quick else 4), 4 * _MOST_BATCHES)
        return Sequences(
            replay, replay.decoder, parts, self._effort is not Effort.NO_PASSES and not replay.is_sharded
        )

    # Whether it learns

    @fact
    def score(self) -> Score:
        """The loss on some of the training batches, with the weights as they are."""
        if self._record is not None and self._record.caveat:
            raise CannotCheck(self._record.caveat)
        parts, layers = self.passes.trained.holding(_SAMPLES, _MOST_BATCHES), self.graph.output_layers
        with self.passes.computing():
            return self.passes.score(parts, layers)

    def require_a_verdict(self) -> None:
        """Raises unless the run's loss says by now whether it learns."""
        if self.is_quick or self.record.steps < LEAST_STEPS:
            raise CannotCheck(f"the run has taken fewer than {LEAST_STEPS} steps")
        if self.has_rival_optimizers:
            raise CannotCheck("the loop has several optimizers, whose losses need not fall")
        if self.record.is_warming_up and not self.record.has_diverged:
            raise CannotCheck("the learning rate is still warming up")
        if self.record.values("loss").min(initial=0) < 0:
            raise CannotCheck("the loss can be negative, so its size says nothing")
        if any(op.name in SAMPLING and op.data.from_batch and op.data.from_weights for op in self.graph.used):
            raise CannotCheck("the loss is of actions that the model has sampled, and need not fall")

    @fact
    def is_poor(self) -> bool:
        """Whether the model is known to have learned little."""
        return self._is_above(POOR)

    @fact
    def is_stuck(self) -> bool:
        """Whether the model is known to have learned next to nothing, and its loss is no longer falling."""
        return self._is_above(STUCK) and not self.record.is_falling

    def _is_above(self, ratio: float) -> bool:
        with suppress(CannotCheck):
            self.require_a_verdict()
            return self.score.ratio > ratio or (self.record.has_diverged and self.score.ratio > POOR / 2)
        return False

    # Trying a fix

    @fact
    def retrainer(self) -> Retrainer:
        if self.is_quick or self.has_rival_optimizers:
            raise CannotCheck("the loop has several optimizers, and a copy can train with only one")
        if not self.optimizers or self.record.caveat:
            raise CannotCheck(self.record.caveat or "no optimizer has updated the model")
        return Retrainer(self.passes, self.record, self.graph)

    def improvement(self, change: Change) -> str:
        """Trains a copy with the change, and returns a note on the effect if that is large, or else ""."""
        changed, plain = map(self.retrainer.outcome, (change, NO_CHANGE))
        before = self.score.loss if change.continues else min(self.score.loss, plain.trained.loss)
        gain = before - changed.trained.loss
        is_large = (
            gain > 0.2 * max(before, min(self.score.constant, 2.5 * before)) and changed.trained.ratio < STUCK
        )
        # A copy that only learns its few batches by heart shows nothing.
        is_general = changed.held_out.ratio < 0.97 and (
            change.continues or changed.held_out.loss < 0.9 * plain.held_out.loss
        )
        return self._note(change, changed) if is_large and is_general else ""

    def helps(self, change: Change) -> str:
        """Is `improvement` for a check that has a verdict without it: a trial that can't be made gives ""."""
        with suppress(CannotCheck, DeadlineExceeded):
            return self.improvement(change)
        return ""

    def effect_of(self, change: Change) -> str:
        """Trains a copy with a fix, and returns a note on the effect, or "" if that can't be tried."""
        with suppress(CannotCheck, DeadlineExceeded):
            return self._note(change, self.retrainer.outcome(change))
        return ""

    def _note(self, change: Change, outcome: Outcome) -> str:
        is_afresh = self.retrainer.starts_afresh and not change.continues
        other, loss = "the run", self.score.loss
        if is_afresh and outcome.steps < self.record.steps and outcome.trained.loss > loss:
            # The run has had more steps, so it would be an unfair measure.
            other, loss = "an unchanged copy", self.retrainer.outcome(NO_CHANGE).trained.loss
        return (
            f"a copy that was trained for {outcome.steps} {'' if is_afresh else 'more '}steps "
            f"{change.description} has a loss of {outcome.trained.loss:.3g}, where {other} has {loss:.3g} "
            f"and a constant prediction {outcome.trained.constant:.3g}"
        )
