"""Notes what only a user's own loop can get wrong: its optimizers, its gradients and its evaluations."""

import math
import re
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor, nn
from torch.optim.optimizer import Optimizer, register_optimizer_step_pre_hook

from ..diagnosis.learning.record import LoopRecord, ModelCall, OptimizerRecord
from ..session.observer import Observer
from ..task.layers import cpu_copy, is_sharded
from ..tracing.eager_calls import observe_eager_calls
from ..utils.errors import try_user_code
from ..utils.pytree import leaves
from ..utils.torch_private import is_plain_tensor, is_transforming, without_modes
from .batch_source import BatchSource
from .gradient_probe import GradientProbe

_MOST_WEIGHT_BYTES = 256 * 2**20
_MOST_OPTIMIZERS = 8
_MOST_CALLS, _MOST_CALL_BYTES = 16, 64 * 2**20
_FIRST_STEPS, _FIRST_EPOCHS = 100, 5  # in which an evaluation is looked for, and after which
_VALIDATION_NAME = re.compile(r"(?<![a-z])(val|valid|validation|eval|test|dev)(?![a-z])", re.IGNORECASE)


class LoopObserver(Observer):
    """Keeps the first weights, and fills in a `LoopRecord`. Its hooks come off once they have seen enough.

    Args:
        epoch_length: Gives the loader's length, if it has one.
        is_between_steps: Tells whether the loop has no batch of the loader's in use.
    """

    def __init__(
        self, model: nn.Module, epoch_length: Callable[[], int | None], is_between_steps: Callable[[], bool]
    ) -> None:
        self._model, self._epoch_length, self._is_between_steps = model, epoch_length, is_between_steps
        self.initial_weights: dict[str, Tensor] | None = None
        self.optimizers: deque[OptimizerRecord] = deque(maxlen=_MOST_OPTIMIZERS)
        self._seen: WeakSet[Optimizer] = WeakSet()
        self._probes: dict[Tensor, GradientProbe] = {}
        self._layers, self._thread, self._depth = set(model.modules()), threading.get_ident(), 0
        self._calls: list[ModelCall] = []
        self._modes: set[bool] = set()  # of the calls since the last step
        self._call_bytes, self._is_listening = 0, False
        self._listening, self._next_decision = ExitStack(), 0.0  # the step at which it may begin or end
        self._record = LoopRecord()

    @contextmanager
    def attached(self) -> Iterator[None]:
        self._thread = threading.get_ident()
        try:
            with register_optimizer_step_pre_hook(self._before_any_update), self._listening:
                yield
        finally:
            for probe in self._probes.values():
                probe.remove()

    def record(self, batches: BatchSource, modes: list[tuple[int, list[str]]]) -> LoopRecord:
        record, probes = self._record, self._probes
        record.loader, record.modes = batches.loader, modes
        record.worker_starts = batches.proxy.worker_starts if batches.proxy else ()
        record.has_run_backward = any(probe.arrivals for probe in probes.values())
        record.uncleared = [weight for weight, probe in probes.items() if probe.is_never_cleared()]
        return record

    # Weights and optimizers

    def step_begun(self, step: int) -> None:
        """Is told of each batch that is fetched. A session's hooks come later, with prefetching or a GPU."""
        if step == 0 and not is_sharded(self._model):
            with without_modes():
                self._keep_weights()
                self._probe(list(self._model.parameters()))
        if step >= self._next_decision:
            self._listen(step)

    def _keep_weights(self) -> None:
        state = self._model.state_dict(keep_vars=True)
        # A frozen weight stays as it is, unless it is unfrozen later.
        changing = {
            name: each
            for name, each in state.items()
            if not isinstance(each, nn.Parameter) or each.requires_grad
        }
        for tensors in (state, changing):
            plain = {
                name: each
                for name, each in tensors.items()
                if is_plain_tensor(each) and each.layout == torch.strided and not each.is_meta
            }
            if sum(each.nbytes for each in plain.values()) <= _MOST_WEIGHT_BYTES:
                self.initial_weights = cpu_copy(plain)
                return

    def _before_any_update(self, optimizer: Optimizer, *_: Any) -> None:
        """Is told of every optimizer's step, since a GAN's discriminator may not be in the watched model."""
        if (
            torch.compiler.is_compiling()
            or threading.get_ident() != self._thread
            or hasattr(optimizer, "is_a_trial")
        ):
            return
        self._forget_calls()
        if optimizer not in self._seen:
            self._seen.add(optimizer)
            self._record.optimizers_seen += 1
            self.optimizers.append(OptimizerRecord.of(optimizer))
            if self._record.optimizers_seen <= _MOST_OPTIMIZERS:
                self._probe(self.optimizers[-1].weights)

    def _probe(self, weights: list[Tensor]) -> None:
        """Probes the first and the last of the weights that are small enough to be compared in each step."""
        usable = [each for each in weights if is_plain_tensor(each) and each.requires_grad and each.is_leaf]
        small = [each for each in usable if each.numel() <= 2**16] or usable
        for weight in small[:1] + small[-1:]:
            if weight not in self._probes:
                self._probes[weight] = GradientProbe(weight)

    # Evaluations

    def _listen(self, step: int) -> None:
        """Listens to the model's calls where an evaluation may come: early on, and as an epoch ends."""
        length = self._epoch_length() or 2**62
        epochs, place = divmod(step + 1, length)
        is_looking = not self._record.evaluation and (step < _FIRST_STEPS or epochs <= _FIRST_EPOCHS)
        wanted = is_looking and (step < _FIRST_STEPS or place == 0)
        if wanted and not self._is_listening:
            self._listening.enter_context(observe_eager_calls(self))
        elif not wanted:
            self._listening.close()
        self._is_listening = wanted
        self._next_decision = step + 1 if wanted else step + length - place if is_looking else math.inf
        self._forget_calls()

    def enter(self, module: nn.Module, args: Any, kwargs: Any) -> bool:
        if self._depth or module not in self._layers or threading.get_ident() != self._thread:
            return False
        if (not torch.is_grad_enabled() or self._is_between_steps()) and not is_transforming():
            self._modes.add(module.training)
            if len(self._calls) < _MOST_CALLS and self._call_bytes < _MOST_CALL_BYTES:
                tensors = (each for _, each in leaves((args, kwargs)) if isinstance(each, Tensor))
                self._call_bytes += sum(4 * each.numel() for each in tensors)
                self._calls.append(ModelCall(module, args, kwargs))
        self._depth += 1
        return True

    def leave(self, result: Any) -> None:
        self._depth -= 1

    @property
    def is_the_loops_call(self) -> bool:
        """Whether the caller is the loop itself, and not another thread or one of batchscope's own passes."""
        return not self._depth and threading.get_ident() == self._thread

    @contextmanager
    def looking_away(self) -> Iterator[None]:
        """Surrounds batchscope's own passes, which are no evaluation of the loop's."""
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1

    def step_ended(self, step: int, numbers: Iterable[tuple[str, str]]) -> None:
        if self._calls and any(kind == "logged" and _VALIDATION_NAME.search(name) for kind, name in numbers):
            self.after_evaluation(step, {}, None)
        self._forget_calls()

    def after_evaluation(self, step: int, scores: Mapping[str, float], seconds: float | None) -> None:
        if self._calls and not self._record.evaluation:
            if self._modes == {True}:
                self._record.evaluated_in_train_mode = step
            has_all_calls = len(self._calls) < _MOST_CALLS and self._call_bytes < _MOST_CALL_BYTES
            are_validation = bool(scores) and all(map(_VALIDATION_NAME.search, scores))
            self._record.evaluation_is_only_validation = has_all_calls and are_validation
            with try_user_code(), without_modes():
                self._record.evaluation = [
                    ModelCall(call.layer, *cpu_copy({"": (call.args, call.kwargs)})[""])
                    for call in self._calls
                ]
        self._forget_calls()

    def _forget_calls(self) -> None:
        if self._modes:
            self._calls, self._modes, self._call_bytes = [], set(), 0
