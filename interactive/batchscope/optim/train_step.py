"""One optimization step: `begin`, `backward` and `update`, with the state that they change."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from ..data.reader import MicroBatch
from ..task import gradients
from ..task.cpu_backup import CpuBackup
from ..task.device import Hardware
from ..task.evaluation import Evaluator
from ..task.forward import ForwardPass, model_seed
from ..task.layers import Freezer, Modes, Weights, load_weights, modules_of_loss, preserve_modes, swap_weights
from ..task.options import Recipe
from ..task.predictions import StepPredictions
from ..task.task import Task
from ..utils.reachable import layers_in
from ..utils.transfers import to_host
from .ema import EMA
from .forward_state import ForwardState
from .loss_accumulator import GRAD_NORM, LOSS, LossAccumulator
from .loss_scale import LossScale, needs_loss_scaling
from .optimizer import NamedOptimizer
from .torch_scheduler import Groups


@dataclass
class StepOutput:
    """What a step's backward pass gave. Its tensors may still be on the device."""

    numbers: dict[tuple[str, str], Any]  # by kind and name
    sample_losses: Tensor | None
    is_finite: Any  # a tensor, unless the host has waited for it
    gradient_count: int
    losses_are_from_graph: bool
    predictions: StepPredictions
    non_finite_rank: int | None = None  # the first whose own loss was not finite


class TrainStep:
    """A task's model with its optimizer, loss scale and EMA, and the step that updates them."""

    def __init__(
        self, task: Task, recipe: Recipe, hardware: Hardware, seed: int, steps_per_epoch: int
    ) -> None:
        self.task, self.model, self.recipe, self.hardware = task, task.model, recipe, hardware
        if any(map(nn.parameter.is_lazy, self.model.parameters())):
            raise ValueError(
                "The model has lazy layers. Pass one batch through it first, to give them sizes."
            )
        hardware.place(self.model)
        # Held, so that a replaced layer can be told from the one that it replaces.
        self._layers, self._tensors = list(self.model.modules()), self.model.state_dict(keep_vars=True)
        self.forward = ForwardPass(task, hardware, seed, _compiled_call() if recipe.compile else None)
        self.optimizer = NamedOptimizer(recipe.optimizer, self.model, fuse=hardware.tuned)
        self.outside = [weight for name, weight in self.optimizer.parameters.items() if name[0] == "#"]
        self._place_the_loss()
        self.ema = EMA(self.model, recipe.updates.ema) if recipe.updates.ema else None
        self.enter_training = Modes(self.model).enter_training
        self._freezer = Freezer(self.model, recipe.updates.unfreeze or {}, steps_per_epoch)
        self._state = ForwardState(self.model, task.loss)
        self._clip = recipe.updates.clip
        # A fused optimizer obeys a flag on the device, so the host need not wait for each step's result.
        self.is_async = hardware.device.type == "cuda" and not hardware.placed and self.optimizer.is_fused
        self._parameters = [*self.model.parameters(), *self.outside]
        self._has_evaluated = False
        self._halted: Tensor | None = None
        self._gradients_seen = 0
        self.may_split_wrongly = False  # the newest step's micro-batches had no single normaliser
        # A kernel whose processes train in fp16 holds their scale too, though it needs none itself.
        self._loss_scale: LossScale | None = None
        self._scale = 1.0  # of the step that is under way
        self.overflow_suspect: int | None = (
            None  # a step to do again unscaled, to see if its scale is at fault
        )

    def _place_the_loss(self) -> None:
        """Moves the loss's own modules and the weights outside the model, with their optimizer's state."""
        before = [weight.device for weight in self.outside]
        self.hardware.move_modules(modules_of_loss(self.task.loss, self.outside))
        if before != [weight.device for weight in self.outside]:
            self.optimizer.load_state_dict(self.optimizer.state_dict())
        self._scales_loss = needs_loss_scaling(self.hardware, layers_in([self.model, self.task.loss]))
        self.backup = CpuBackup(self.model, self.task.loss) if self.hardware.device.type == "cuda" else None

    def begin(self, step: int) -> None:
        """Unfreezes the layers that are due, copies what a forward pass changes, and clears the gradients."""
        self._freezer.apply(step)
        self._state.take()
        self.zero_grad()
        self._loss_scale = (self._loss_scale or LossScale(step)) if self._scales_loss else None
        self._scale = self._loss_scale.at(step) if self._loss_scale and step != self.overflow_suspect else 1.0

    def backward(self, batch: list[MicroBatch], step: int) -> StepOutput:
        """Leaves the batch's gradients in the model, and changes nothing that `undo_forward` can't undo."""
        accumulator = LossAccumulator(sum(len(part.indices) for part in batch))
        for number, part in enumerate(batch):
            self.scaled_loss(part, step, number, accumulator).backward()
        return self.finish_backward(accumulator)

    def scaled_loss(self, part: MicroBatch, step: int, number: int, accumulator: LossAccumulator) -> Tensor:
        """Runs a micro-batch forward, and weights its loss by its share of the batch."""
        seed = model_seed(self.forward.seed, step, number)
        losses = self.forward(self.forward.to_device(part.data), len(part.indices), seed)
        total = accumulator.add(losses, len(part.indices))
        return total if self._scale == 1 else total * self._scale

    def finish_backward(self, accumulator: LossAccumulator) -> StepOutput:
        """Unscales, measures and clips the gradients, and works out whether the step is finite."""
        grads = gradients.gradients_of(self.optimizer.parameters.values())
        if self._scale != 1:
            gradients.multiply(grads, 1 / self._scale)
        accumulator.finish(grads)
        self._state.find_written_parameters()
        self.may_split_wrongly = not accumulator.is_certain
        numbers, sample_losses = accumulator.numbers, accumulator.per_sample()
        about = len(grads), accumulator.are_from_graph, accumulator.predictions
        if self.hardware.device.type == "cpu" and not self._clip:
            values = {key: value.item() for key, value in numbers.items()}  # each tensor op is 1% of a step
            values[GRAD_NORM] = gradients.norm_on_the_host(grads)
            is_finite = math.isfinite(values[LOSS] + values[GRAD_NORM])
            return StepOutput(values, sample_losses, is_finite, *about)
        loss = numbers[LOSS]
        norm = numbers[GRAD_NORM] = gradients.norm_of(grads, self.hardware.device)
        if self._clip:
            gradients.clip(grads, norm, self._clip)
        finite = ((loss if loss.is_cpu else loss.to(norm.device)) + norm).isfinite()
        output = StepOutput(numbers, sample_losses, finite, *about)
        return output if self.is_async or norm.is_cpu else to_host(output)

    def update(self, output: StepOutput, step: int, lr: float, groups: Groups | None) -> None:
        """Applies the gradients, unless this step or an earlier one was not finite."""
        if self.is_async:
            halted = ~output.is_finite if self._halted is None else self._halted | ~output.is_finite
            self._halted = halted
            # A parameter's first update makes its state, which the flag would not hold back.
            if output.gradient_count <= self._gradients_seen and self._state.are_same_tensors():
                self._state.restore_if(halted)
                self.optimizer.step(lr, groups, halted)
                if self.ema:
                    self.ema.update(step, unless=halted)
                return
        if self._halted if self.is_async else not output.is_finite:
            self.undo_forward()
            return
        self.optimizer.step(lr, groups)
        self._gradients_seen = output.gradient_count
        if self.ema:
            self.ema.update(step, unless=self._halted)  # so that it rounds as in the steps that don't wait

    def may_have_overflowed(self, output: StepOutput, step: int) -> bool:
        """Tells whether the loss scale may be why a step, whose numbers are on the host, is not finite."""
        is_scaled = self._loss_scale and step != self.overflow_suspect and self._loss_scale.at(step) > 1
        return bool(is_scaled) and math.isfinite(output.numbers[LOSS])

    def skip_overflow(self, output: StepOutput, step: int) -> bool:
        """Does as `GradScaler` does if the step has overflowed, and tells whether it has.

        That is so if it is finite without the scale. A sample whose own gradient is NaN is a fault.
        """
        if step != self.overflow_suspect or self._loss_scale is None or not output.is_finite:
            return False
        self._loss_scale.back_off(step)
        output.numbers[GRAD_NORM], self.overflow_suspect = math.inf, None
        if self.ema:
            self.ema.update(step)
        return True

    def undo_forward(self) -> None:
        self._state.restore()

    def clear_halt(self) -> None:
        """Lets updates through again, after the host has seen the step that was not finite."""
        self._halted = None

    def zero_grad(self) -> None:
        for parameter in self._parameters:
            parameter.grad = None

    def has_finite_weights(self) -> bool:
        return all(weight.isfinite().all() for weight in self._parameters if weight.is_floating_point())

    def version(self) -> int:
        """Returns a number that changes whenever a weight is written to."""
        return sum(parameter._version for parameter in self._parameters)

    @contextmanager
    def evaluating(self, weights: Weights | None = None) -> Iterator[Evaluator]:
        """Gives an evaluator for those weights, or else the EMA's, and then restores the model and RNGs."""
        weights = weights or (self.ema.weights if self.ema else None)
        self._state.take(watch_parameters=not self._has_evaluated)
        self._has_evaluated = True
        swap = swap_weights(self.model, weights) if weights else nullcontext()
        try:
            with self.hardware.preserve_rng(), preserve_modes(self.model), swap:
                yield Evaluator(replace(self.forward, wrapper=None))
        finally:
            self.undo_forward()

    def state_dict(self, step: int) -> dict[str, Any]:
        return {
            "model": self.model.state_dict(),
            "average": self.ema.weights if self.ema else None,
            "optimizer": self.optimizer.state_dict(),
            "scaler": self._loss_scale.state_dict(step) if self._loss_scale else None,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        load_weights(self.model, state["model"])
        self._load_around_model(state)
        if self.ema and state["average"]:
            self.ema.keep_only(state["average"])
        self._loss_scale = LossScale.loaded(state["scaler"], state["step"]) if state["scaler"] else None

    def release(self) -> None:
        """Drops all that only training needs: the gradients, the optimizer's state and the EMA."""
        self.zero_grad()
        self.optimizer.forget_state()
        self.ema, self._halted, self._tensors = None, None, {}
        self._state = ForwardState(nn.Identity(), None)

    def leave_the_device(self) -> None:
        """Moves the model and the loss to the CPU, unless the model is split, and frees the cache."""
        if not self.hardware.has_device_error():
            cpu = replace(self.hardware, device=torch.device("cpu"))
            cpu.move_modules([self.model, *modules_of_loss(self.task.loss, self.outside)])
            self.hardware.empty_cache()

    def for_task(
        self, task: Task, recipe: Recipe, hardware: Hardware | None, steps_per_epoch: int
    ) -> "TrainStep":
        """Returns this object for an edited task, or a new one if a layer or the hardware was replaced."""
        now = {*task.model.parameters(), *task.model.modules(), *self.outside}
        if hardware is None and task is self.task and now == {*self._parameters, *self._layers}:
            self.hardware.place(task.model)
            self._place_the_loss()
            self._state.find_layers(task.model, task.loss)
            return self
        newer = TrainStep(task, recipe, hardware or self.hardware, self.forward.seed, steps_per_epoch)
        newer._inherit(self, by_name=task.model is not self.model)
        return newer

    def _inherit(self, older: "TrainStep", by_name: bool) -> None:
        """Takes over the state of the weights that remain: the same tensors, or those of the same name."""
        ours, theirs = self._tensors, older.model.state_dict(keep_vars=True) if by_name else older._tensors
        remaining = {
            name
            for name in ours.keys() & theirs.keys()
            if ours[name] is theirs[name]
            or (by_name and isinstance(ours[name], Tensor) and ours[name].shape == theirs[name].shape)
        }
        self.model.load_state_dict({name: theirs[name] for name in remaining}, strict=False)
        state = older.state_dict(0)
        moments = state["optimizer"]["state"]
        state["optimizer"]["state"] = {n: s for n, s in moments.items() if n in remaining or n[0] == "#"}
        state["average"] = {n: value for n, value in (state["average"] or {}).items() if n in remaining}
        self._load_around_model(state)
        self._halted, self._loss_scale = older._halted, older._loss_scale

    def _load_around_model(self, state: Mapping[str, Any]) -> None:
        self.optimizer.load_state_dict(state["optimizer"])
        self._gradients_seen = 0
        if self.ema:
            self.ema.load(state["average"] or {})


def _compiled_call() -> Callable[..., Any]:
    """Compiles the call of the loss, not the model, and keeps eager dropout so that replays match."""
    return torch.compile(lambda loss, model, batch: loss(model, batch), options={"fallback_random": True})
