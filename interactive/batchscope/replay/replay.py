"""`Replay`, through which the inspectors and diagnosis read and compute any part of any step again."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Integral
from typing import Any

import torch
from torch import nn

from ..data.reader import MicroBatch, Reader
from ..data.sampler import BatchSpec, StepSampler, sequential_spec
from ..data.sources import innermost
from ..store.journal import StepDetails
from ..task.device import Hardware
from ..task.evaluation import Batches, Evaluator
from ..task.forward import ForwardPass
from ..task.gradients import gradients_of, norm_of
from ..task.layers import Weights, is_sharded, set_modes, swap_weights
from ..task.loss import Losses
from ..task.task import Task, training_reader, validation_reader
from ..tracing.model_state import preserve_model
from ..tracing.passes import TracedPass, traced
from ..tracing.tracer import OnOutput
from ..utils.model_lock import all_model_locks
from ..utils.snapshot import preserve_state, snapshot
from ..utils.torch_private import without_other_ranks
from ..values.boxes import Boxes
from ..values.decoding import Decoder
from ..values.depiction import Depiction
from ..values.field_types import FieldTypes
from ..values.images import norms_in
from ..values.painter import Predict, SamplePainter, call_show
from ..values.token_view import Predicted
from .step_source import StepSource

SHARDED = "the model's weights are sharded, and one rank can't run it alone"


class ShardedModelError(RuntimeError):
    """A view needs what no single rank has."""


@dataclass
class Replay:
    """Runs the user's code for a step, and leaves the model, the dataset and the RNGs as they were.

    Args:
        hold_model: Waits until the model is free, and holds it.
        enter_training: Puts the model's layers in the modes in which they train.
        weights: Gives the weights to use, if they are not the model's own.
        weights_step, weights_warning: The past step that they are of, and why they may not be exact.
        make_reader: Builds the reader of the training samples.
        collates: False for a dataset on its own, whose samples need not stack.
        caveat: Why the losses that it computes may not be the run's.
        avoids_lethal: Whether to leave unread the samples that have killed a process.
    """

    task: Task
    source: StepSource
    hardware: Hardware
    hold_model: Callable[[], AbstractContextManager[Any]] = all_model_locks
    enter_training: Callable[[], object] = lambda: None
    weights: Callable[[], Weights | None] = lambda: None
    make_reader: Callable[[Task, StepSampler], Reader] = training_reader
    collates: bool = True
    caveat: str = ""
    avoids_lethal: bool = True
    weights_step: int | None = None
    weights_warning: str = ""

    @property
    def weights_name(self) -> str:
        step = self.weights_step
        return "the current weights" if step is None else f"the weights of step {step:,}"

    @property
    def model(self) -> nn.Module:
        return self.task.model

    @property
    def sampler(self) -> StepSampler:
        return self.source.sampler

    @cached_property
    def field_types(self) -> FieldTypes:
        return FieldTypes(self.task.field_types)

    @cached_property
    def decoder(self) -> Decoder | None:
        return None if self.task.tokenizer is None else Decoder(self.task.tokenizer)

    @property
    def shows_tokens(self) -> bool:
        return self.task.tokenizer is not None and self.task.show is None

    @cached_property
    def is_sharded(self) -> bool:
        return is_sharded(self.model)

    @property
    def forward(self) -> ForwardPass:
        return ForwardPass(self.task, self.hardware, self.sampler.seed)

    # Steps

    @property
    def newest(self) -> int:
        if not self.source.count:
            raise IndexError("The loop has taken no step yet.")
        return self.source.newest

    @property
    def samples_per_pass(self) -> int:
        return self.source.samples_per_pass(self.source.newest + 1)

    def at(self, step: int) -> "Replay":
        """Returns a replay whose layers are in the train and eval modes in which that step ran."""
        if (switches := self.source.mode_switches(step)) is None:
            return self
        return replace(self, enter_training=partial(set_modes, self.model, switches))

    def one_by_one(self) -> "Replay":
        """Returns a replay outside the run, in which step n is sample n alone."""
        size = len(self.task.train)
        return replace(self, source=StepSource(StepSampler(size, 1, self.sampler.seed, range(size))))

    def steps(self, split: str = "train") -> int:
        return self.source.count if split == "train" else self.steps_per_epoch(split)

    def steps_per_epoch(self, split: str = "train") -> int:
        if split == "train":
            return self.source.steps_per_epoch
        return math.ceil(self.epoch_size(split) / self.sampler.batch_size)

    def epoch_size(self, split: str = "train") -> int:
        return self.sampler.epoch_size if split == "train" else len(self.reader(split).dataset)

    def checked(self, step: int | None) -> int:
        """Returns the step that the user means, which for `None` is the newest."""
        newest = self.newest
        if step is not None and (not isinstance(step, Integral) or not 0 <= step < self.steps()):
            raise IndexError(f"There is no step {step!r}: they go from 0 to {self.steps() - 1:,}.")
        return newest if step is None else int(step)

    def spec(self, step: int, split: str = "train") -> BatchSpec:
        if split != "train":
            return sequential_spec(step, self.epoch_size(split), self.sampler.batch_size)
        with self.reading() if self.sampler.torch_sampler is not None else nullcontext():
            return self.source.spec(step)

    def skipped(self, split: str) -> frozenset[int]:
        return self.source.skipped(math.inf, split)

    def recorded(self, step: int) -> StepDetails | None:
        with self.hold_model():
            return self.source.recorded(step)

    # Reading

    def reader(self, split: str = "train") -> Reader:
        if split == "train":
            reader = self.make_reader(self.task, self.sampler)
        elif split != "val" or self.task.val is None:
            raise ValueError(f'`split` must be "train", or "val" if the task has one, not {split!r}.')
        else:
            reader = validation_reader(self.task, self.sampler.seed, self.task.val)
        reader.lethal = self.source.lethal(split) if self.avoids_lethal else frozenset()
        return reader

    def plain_reader(self, split: str) -> Reader:
        """Returns a reader without augmentation, as far as the task tells what that is."""
        self.source.require_dataset()
        reader = self.reader(split)
        if split == "train" and self.task.val_transforms:
            reader.transforms, reader.batch_transforms = validation_reader(self.task, 0, ()).transforms, ()
        elif self.task.val is not None:
            reader.batch_transforms = ()
        return reader

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Holds the task, and then restores the RNGs and whatever state its dataset and transforms keep."""
        with (
            self.hold_model(),
            self.hardware.preserve_rng(),
            preserve_state([*self._stages, self.task.sampler]),
        ):
            yield

    def depict(
        self,
        versions: Sequence[Any],
        boxes: Boxes | None = None,
        is_normalised: bool = True,
        predict: Predict = Predicted,
    ) -> Depiction:
        """Draws one sample, given as it is at several stages, latest first."""
        norms = self._norms if is_normalised else ()
        painter = SamplePainter(self.task.show, self._classes, norms, self.field_types, self.decoder)
        if self.task.show is None:
            return painter.depict(*versions, boxes=boxes, predict=predict)
        # `show` may ask the model.
        with self.reading(), nullcontext() if self.is_sharded else self.computing(), torch.no_grad():
            return painter.depict(*versions, boxes=boxes)

    def answer(self, text: str) -> Depiction:
        with self.reading(), self.computing(), torch.no_grad():
            self.model.eval()
            return call_show(self.task.answer, text)

    @property
    def _stages(self) -> list[Any]:
        task = self.task
        return [
            task.train,
            task.val,
            task.transforms,
            task.val_transforms,
            task.collate,
            task.batch_transforms,
        ]

    @cached_property
    def _norms(self) -> list[Any]:
        return norms_in(self._stages)

    @cached_property
    def _classes(self) -> list[str]:
        dataset, _ = innermost(self.task.train, 0)
        names = self.task.describe().get("classes") or getattr(dataset, "classes", ())
        return list(map(str, names)) if isinstance(names, list | tuple) else []

    # Computing

    @contextmanager
    def computing(self) -> Iterator[None]:
        """Holds the model in training mode, and then restores all that a pass has changed."""
        if self.is_sharded:
            raise ShardedModelError(f"This needs a pass of the model, but {SHARDED}.")
        with (
            self.hold_model(),
            without_other_ranks(self.model.modules()),
            self.hardware.preserve_rng(),
            torch.inference_mode(False),
            torch.enable_grad(),
        ):
            self.hardware.place(self.model)  # a layer may be new
            weights = self.weights()
            with (
                swap_weights(self.model, weights) if weights else nullcontext(),
                preserve_model(self.model, self.task.loss, self.task.evaluate),
            ):
                self.enter_training()
                yield

    def on_device(self, data: Any) -> Any:
        return self.forward.to_device(data)

    def losses(self, part: MicroBatch, seed: int, wrapper: Callable[..., Any] | None = None) -> Losses:
        """Runs a copy of the micro-batch forward. Call it inside `computing`."""
        forward = replace(self.forward, wrapper=wrapper)
        return forward(self.on_device(snapshot(part.data)), len(part.indices), seed)

    def forward_backward(self, part: MicroBatch, seed: int) -> tuple[dict[str, float], float]:
        """Returns the loss with its terms, and the norm of the gradients."""
        with self.computing():
            losses = self.losses(part, seed)
            if losses.total.requires_grad or self.source.is_run:  # in a run, one that has none is a fault
                losses.total.backward()
            norm = norm_of(gradients_of(self.model.parameters()), losses.total.device)
            values = {"loss": losses.total, **losses.terms}
            return {name: value.item() for name, value in values.items()}, norm.item()

    def traced(
        self,
        part: MicroBatch,
        seed: int,
        values: bool = False,
        on_output: OnOutput | None = None,
        *,
        evaluating: bool = False,
        prepare: Callable[[nn.Module], object] = lambda _: None,
    ) -> TracedPass:
        """Runs a micro-batch through the loss, or the evaluation, and records every layer and op."""

        def forward() -> Any:
            return (
                self.scores(part, data) if evaluating else self.forward(data, len(part.indices), seed).total
            )

        with self.computing():
            prepare(self.model)
            data = self.on_device(snapshot(part.data))
            return traced(self.model, forward, {"batch": data}, values, on_output)

    def batches(
        self, specs: list[BatchSpec], read: Callable[[Iterable[BatchSpec]], Iterator[list[MicroBatch]]]
    ) -> Batches:
        return Batches(self.task.val or (), specs, read, self.on_device)

    def evaluate(self, batches: Batches, on_pass: Callable[[], None]) -> None:
        """Runs the evaluation as training does, and calls `on_pass` before each pass of the model."""
        with self.computing(), ExitStack() as hooks:
            if not isinstance(self.model, torch.jit.ScriptModule):
                hooks.enter_context(self.model.register_forward_pre_hook(lambda *_: on_pass()))
            Evaluator(self.forward).scores_and_preview(batches)

    def evaluate_part(self, part: MicroBatch) -> None:
        with self.computing():
            self.scores(part, self.on_device(snapshot(part.data)))

    def scores(self, part: MicroBatch, data: Any) -> dict[str, Any]:
        """Evaluates one micro-batch, whose `data` is on the device. Call it inside `computing`."""
        spec = BatchSpec(0, 0, [[(index, index) for index in part.indices]])
        batches = Batches(self.task.val, [spec], lambda _: iter([[part]]), lambda _: data)
        return Evaluator(self.forward).scores(batches)
