"""The loss function with which a watched loop's steps are replayed."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from torch import nn

from ...replay.replay import SHARDED
from ...task.task import Task
from ...tracing.autograd_log import AutogradLog
from ...tracing.model_state import detach_state
from ...utils.errors import try_user_code
from ...utils.messages import warn
from .graph_recorder import GraphRecorder
from .loss_check import LossCheck
from .loss_graph import LossGraph

Loss = Callable[[Any, Any], Any]

_CAPTURED_STEPS = 2  # a hidden state is often `None` in the first step
_MOST_TRIES = 8
_GIVE_IT = "Tell it: bs.watch(model, loader, loss=lambda model, batch: …)"
NO_LOSS = f"batchscope has not seen how the loop gets from a batch to its loss, in this process. {_GIVE_IT}"


class CapturedLoss:
    """The loss function that the user gave, or else the one that is captured from the first steps."""

    def __init__(self, model: nn.Module, given: Loss | None) -> None:
        self._model, self._given = model, given
        self._graph: LossGraph | None = None
        self.autograd_log = AutogradLog()  # of the steps that are recorded
        self._captured_steps = self._tries = self._rivals = 0
        self._has_frozen_tensors = False
        self._recording: GraphRecorder | None = None
        self._while_recording = ExitStack()
        self._first_followed = self._last_step = 0  # of the recording that is under way
        self._check = LossCheck(model)
        self._factor: float | None = None  # between the captured loss and the logged one
        self._python_factors: list[float] = []
        self._layers, self.is_sharded = list(model.modules()), False
        self._modes: tuple[bool, ...] = ()
        self._forward_modes: dict[tuple[bool, ...], tuple[bool, ...]] = {}  # by the modes later in the step

    @property
    def is_ready(self) -> bool:
        return not self.is_sharded and (self._given is not None or self._graph is not None)

    @property
    def is_recording(self) -> bool:
        return self._recording is not None

    @property
    def loss(self) -> Loss:
        return self._given or self._graph or _unknown

    @property
    def mismatch(self) -> str:
        """A warning if the captured loss has been seen to differ from the logged one, or an empty string."""
        return self._check.mismatch and (
            f"The loss that batchscope has captured from this loop is wrong: {self._check.mismatch}. "
            "A number in it may come through .item() or NumPy. "
            f"The losses that the views compute are wrong too. {_GIVE_IT}"
        )

    @property
    def caveat(self) -> str:
        """A warning for the user if replays can't be exact, or else an empty string."""
        if self.is_sharded:
            return f"The views that run the model can't work, since {SHARDED}."
        if self.mismatch:
            return self.mismatch
        if self._graph is None or not self._has_frozen_tensors:
            return ""
        return (
            "The loop uses tensors that can't be worked out from the batch, such as a hidden state or "
            "noise of a fixed size. The views can't look back to those: "
            f"every pass uses step {self._graph.step:,}'s."
        )

    @property
    def why_not_ready(self) -> str:
        return self.caveat if self.is_sharded else NO_LOSS

    def task(self, dataset: Any, collate: Any, has_rival_optimizers: bool) -> Task:
        """A task with this loss function, for replays."""
        loss = partial(_with_detached_state, self.loss)
        task = (Task if self._given else _UnmovedTask)(self._model, dataset, loss, collate=collate)
        task._has_loss, task._loss_caveat = (
            self.is_ready,
            self.caveat if self.is_ready else self.why_not_ready,
        )
        if has_rival_optimizers and not (self._given or task._loss_caveat):
            task._loss_caveat = "The loop has several optimizers, whose losses can't be checked as one."
        return task

    def begin(self, batches: Sequence[Any], first: int) -> None:
        """Takes the open steps' batches, from step `first` on. The last has just been fetched."""
        if self._recording is not None:
            with try_user_code():
                self._recording.add_batch(batches[-1])
        elif self._given is None and self._tries < _MOST_TRIES and not self._is_complete:
            self._tries += 1
            self.follow(batches, first)

    @property
    def _is_complete(self) -> bool:
        captured = len(self._graph.passes) if self._graph else 0
        return self._captured_steps >= _CAPTURED_STEPS and captured >= self._rivals

    def note_update(self, name: str, rivals: int) -> None:
        """Takes the name of an optimizer's loss, and the number of optimizers that have one each."""
        if rivals > self._rivals:  # one may update only every few steps
            self._rivals, self._tries, self._factor = rivals, 0, None
        if self._recording is not None:
            self._recording.claim(name)

    def follow(self, batches: Sequence[Any], first: int) -> None:
        """Starts to record what the loop does with these batches, unless that is under way."""
        if self._recording is None:
            self._first_followed, self._last_step = first, first + len(batches) - 1
            with try_user_code():  # a batch that can't be taken apart still trains
                self._recording = GraphRecorder(self._model, first, self.autograd_log)
                self._while_recording.enter_context(self._recording.running())
                for batch in batches:
                    self._recording.add_batch(batch)

    def source_step(self) -> int | None:
        """Returns the step from whose batch the loop has computed its loss, if that is known."""
        if self._recording is None:
            return None
        source = self._recording.source_step()
        # With a given loss, the recording began after the first batch could have been used.
        return self._first_followed if source is None and self._given else source

    def wants_check(self, step: int) -> bool:
        is_checkable = self._factor and not self._has_frozen_tensors and self._recording is None
        return bool(is_checkable) and self._check.is_due(step)

    def expected(self, batch: Any) -> list[float]:
        return self._check.expected(self._graph, batch) if self._graph else []

    def step_ended(self, step: int, logged: float | None, expected: list[float]) -> None:
        """Compares a step's logged loss with the captured one, and stops a recording that is complete."""
        was_wrong = self._check.mismatch
        if logged is not None and expected and self._factor and not was_wrong:
            self._check.compare(step, logged, expected, self._factor)
        if (recording := self._recording) and (recording.has_ended or step >= self._last_step):
            self.end()
            if self._given is None and recording.has_ended and not self._rivals:
                # A loop that logs only now and then may log the mean of several steps.
                self._factor = None if logged is None else recording.factor_of(logged)
                self._python_factors.append(recording.python_factor)
                if self._factor is None and self._graph and len(self._python_factors) > 1:
                    self._check.compare_factors(*self._python_factors[-2:])
        if self._check.mismatch and not was_wrong:
            warn(self.mismatch)

    def modes(self) -> tuple[bool, ...]:
        """Returns whether each layer was in train mode in this step's forward pass, which is over.

        A loop may switch modes after that pass, so what was seen while recording goes first.
        """
        now = tuple([layer.training for layer in self._layers])
        if self._recording is not None and self._recording.modes:
            self._forward_modes[now] = tuple(self._recording.modes.get(layer, True) for layer in self._layers)
        self._modes = self._forward_modes.get(now, now)
        return self._modes

    def mark_loss(self, loss: object) -> None:
        """Marks the tensor that the loop has logged as its loss."""
        if self._recording is not None:
            self._recording.end_at(loss)

    def end(self, has_failed: bool = False) -> None:
        """Stops recording, and keeps the step's graph if it has one."""
        if self._recording is not None:
            recording, self._recording = self._recording, None
            self._while_recording.close()
            if self._given is None and (graph := recording.graph(has_failed and self._graph is None)):
                older = self._graph
                if older and len(older.passes) == len(graph.passes):
                    self._has_frozen_tensors = graph.has_other_constants_than(older)
                self._graph = older if older and len(older.passes) > len(graph.passes) else graph
                self._captured_steps += 1

    def enter_training(self) -> None:
        """Puts the model's layers in the modes in which the loop last trained them."""
        for layer, training in zip(self._layers, self._modes, strict=False):
            layer.training = training


class _UnmovedTask(Task):
    """A task that leaves its batch where it is, since a captured loss repeats the loop's own moves."""

    def to_device(self, batch: Any, move: Any) -> Any:
        return batch


def _with_detached_state(loss: Loss, model: nn.Module, batch: Any) -> Any:
    """Calls the loss as a loop does that detaches the model's recurrent state between its steps."""
    detach_state(model)
    return loss(model, batch)


def _unknown(_model: nn.Module, _batch: Any) -> None:
    raise LookupError(NO_LOSS)
