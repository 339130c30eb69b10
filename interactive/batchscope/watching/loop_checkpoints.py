"""Decides where a watched loop can be saved, saves it there, and resumes it from the same place.

A loop is saved when it asks for a batch, unless it is accumulating gradients. Run again, its code passes once
more through what comes before that call, such as the top of an epoch. So the state is loaded twice: when the
`with` block is entered, for that code to read, and again when the loop reaches the place itself.
"""

from collections.abc import Callable, Iterator, MutableMapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.optim.optimizer import (
    Optimizer,
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from ..session.checkpointer import Checkpointer
from ..session.observer import Observer
from ..session.session import Session
from ..store.checkpoints import State
from ..store.events import SkipEvent
from ..task.options import Checkpoints
from ..tracing.eager_calls import observe_eager_calls
from ..utils.messages import counted, say, warn
from ..utils.torch_private import is_in_backward, without_modes
from .batch_source import BatchSource
from .data_position import DataPosition
from .deferred_stop import DeferredStop
from .loop_state import LoopState, Notes
from .open_steps import OpenSteps

_STEPS_PER_EPOCH = 1000  # of a source that has no length
_MOST_ACCUMULATED = 4096  # steps


@dataclass
class _Place:
    """A place between two steps, with the state as it was there.

    Args:
        fetched: The batches that the loop has fetched ahead.
        reached_at: Where a resumed loop is there again: at a "fetch", at a "forward" pass, or at once.
    """

    step: int
    epoch: int
    data: State
    fetched: int
    reached_at: str | None
    notes: Notes


class LoopCheckpoints(Observer):
    """Is told of a loop's fetches and backward passes, and keeps the newest place at which it can be saved.

    Args:
        is_the_loops_call: Tells whether the caller is the loop itself, and not one of batchscope's passes.
        record_all: Records the steps that a GPU still has, and raises if one was not finite.
    """

    def __init__(
        self,
        session: Session,
        model: nn.Module,
        source: BatchSource,
        steps: OpenSteps,
        values: MutableMapping[str, Any],
        options: Checkpoints,
        is_the_loops_call: Callable[[], bool],
        record_all: Callable[[], object],
    ) -> None:
        self._session, self._source, self._steps = session, source, steps
        self._is_the_loops_call, self._record_all = is_the_loops_call, record_all
        self._state, self.data = LoopState(model, values), DataPosition(source, model, values)
        self._checkpointer = Checkpointer(
            session, self._state_dict, options, source.length or _STEPS_PER_EPOCH
        )
        self._layers = set(model.modules())
        self._place: _Place | None = None
        self._resumed: State | None = None  # until the loop has reached its place
        self._notes_at_forward: Notes | None = None
        self._listening, self._is_listening = ExitStack(), False
        self._checked_step = -1  # the last at which a checkpoint could have been due
        self._has_optimizer = self._has_gradients = self._has_updated = self._is_wanted = False
        self._stop = DeferredStop()
        session.add_observer(self)

    @property
    def saved_step(self) -> int | None:
        return self._checkpointer.saved_step

    @contextmanager
    def attached(self) -> Iterator[None]:
        with (
            register_optimizer_step_pre_hook(self._before_update),
            register_optimizer_step_post_hook(self._after_update),
            self._listening,
            self._stop.attached(),
        ):
            yield

    # Resuming

    def resume_from(self, saved: State) -> None:
        """Takes the session back to a checkpoint, which `load` then gives to the loop."""
        journal, step, self._resumed = self._session.journal, saved["step"], saved
        expected = saved["loop"]["checksums"]
        if step < journal.steps_done and (details := journal.details(step)) and details.checksums:
            expected = {step: details.checksums[0]} | expected
        has_new_skips = any(event.step >= step for event in journal.of_kind(SkipEvent))
        self.data.expected = {at: each for at, each in expected.items() if at < step or not has_new_skips}
        again = journal.steps_done - step
        self._session.rewind(step)
        self._checkpointer.saved_step = self._checked_step = step
        redone = f" The {counted(again, 'step')} after its last checkpoint will be done again."
        counting = (
            " A loop that counts its steps goes on from run.step." if self._source.function and step else ""
        )
        say(f"Resumed at step {step:,}.{redone if again > 0 else ''}{counting}")

    def load(self) -> None:
        if self._resumed is not None:
            self._state.load_state_dict(self._resumed["model"], self._resumed["loop"])

    def open_epoch(self, count_back: Callable[[int], object]) -> Iterator[Any]:
        if (saved := self._resumed) is None or "data" not in saved["loop"]:
            return self.data.open_epoch()
        is_new_epoch = saved["loop"]["reached_at"] is None
        data = saved["loop"].pop("data")
        if is_new_epoch:  # it starts from the generators as the loop has them now
            data["generators"][0] = self.data.start_now()["generators"][0]
        batches = self.data.reopen_epoch(data, saved["step"], count_back)
        if is_new_epoch:
            self._resumed = None
        elif saved["loop"]["fetched"]:
            self.load()
            self._listen(saved["loop"]["reached_at"] == "forward")
        return batches

    def _arrive(self, with_model: bool) -> None:
        saved, self._resumed = self._resumed, None
        assert saved is not None
        with without_modes():
            self._state.load_state_dict(saved["model"] if with_model else None, saved["loop"], is_last=True)

    def _is_at_the_saved_place(self) -> bool:
        return self._resumed is not None and len(self._steps) >= self._resumed["loop"]["fetched"]

    # What the loop does

    def before_fetch(self, step: int, epoch: int) -> None:
        """Notes the place if the loop can be saved here, and saves it if that is due."""
        if self._is_at_the_saved_place():
            self._arrive(with_model=not self._steps)  # a forward pass may be waiting for its backward pass
        notes, self._notes_at_forward, self._stop.is_in_step = self._notes_at_forward, None, False
        if self._resumed is None:
            self._listen(False)
            if self._is_a_new_place(step, epoch):
                with without_modes():
                    self._move_to(step, epoch, "forward" if notes else "fetch", notes)
                    self._save_if_due(step)
            elif self._place and step == self._place.step + _MOST_ACCUMULATED:
                warn("The loop has no checkpoints, since it never asks for a batch just after an update.")
        self._stop.raise_pending()

    def before_backward(self) -> None:
        self._has_gradients = self._stop.is_in_step = True
        self._resumed = self._notes_at_forward = None
        self._listen(self._steps.ahead != 0)

    def _before_update(self, optimizer: Optimizer, *_: Any) -> None:
        if not torch.compiler.is_compiling() and self._is_the_loops_call():
            self._has_updated = True

    def _after_update(self, optimizer: Optimizer, *_: Any) -> None:
        if not torch.compiler.is_compiling() and self._is_the_loops_call():
            self._is_wanted |= self._state.see(optimizer)
            self._has_optimizer, self._has_gradients, self._notes_at_forward = True, False, None
            self._listen(bool(self._steps.ahead))

    def enter(self, module: nn.Module, args: Any, kwargs: Any) -> bool:
        """Hears of a step's first forward pass, in a loop that may fetch before its backward pass."""
        if module in self._layers and torch.is_grad_enabled() and not is_in_backward():
            if self._is_at_the_saved_place():
                self._arrive(with_model=True)
            if self._resumed is None:
                with without_modes():
                    self._notes_at_forward = None if self._is_accumulating() else self._state.note()
                self._listen(False)
        return False

    def leave(self, result: Any) -> None:
        pass

    def on_relocate(self, lost: Path) -> None:
        self._is_wanted = True

    # Saving

    def save_at_end(self, epoch: int, is_epoch_over: bool, has_failed: bool) -> None:
        """Saves the loop as it has ended or, after an error, as it was before the step that has failed."""
        if self._resumed is not None or (place := self._place) is None:
            return
        if not has_failed:
            step, taken = self._session.step, self._steps[0].taken if self._steps else self._source.taken
            data, at = self.data.state_dict(taken, is_epoch_over), None if is_epoch_over else "fetch"
            self._place = _Place(step, epoch + is_epoch_over, data, 0, at, self._state.note())
        elif self._notes_at_forward and place.reached_at == "forward" and len(self._steps) == place.fetched:
            self._move_to(self._session.step, epoch, "forward", self._notes_at_forward)
        elif self._has_updated or self._notes_at_forward or place.step > self._session.step:
            return
        if self._place and self._state.has_weights_of(self._place.notes) and self._state.is_finite():
            self._checkpointer.save(step=self._place.step)
        self._session.folder.checkpoints.failure(wait=True)

    def _is_a_new_place(self, step: int, epoch: int) -> bool:
        if self._place is None:
            return not self._is_accumulating()
        is_elsewhere = (step, epoch) != (self._place.step, self._place.epoch)
        return (
            is_elsewhere and all(each.epoch == epoch for each in self._steps) and not self._is_accumulating()
        )

    def _is_accumulating(self) -> bool:
        """Tells whether a backward pass has come since the last update, be that an optimizer's or by hand."""
        if self._has_optimizer or not self._has_gradients:
            return self._has_gradients
        return self._place is None or self._state.has_weights_of(self._place.notes)

    def _move_to(self, step: int, epoch: int, reached_at: str, notes: Notes | None) -> None:
        data = self.data.state_dict(self._steps[0].taken if self._steps else self._source.taken)
        self._place = _Place(step, epoch, data, len(self._steps), reached_at, notes or self._state.note())
        self._has_gradients = self._has_updated = False

    def _save_if_due(self, step: int) -> None:
        if self._source.taken == self._source.length:  # the loop would resume into an empty epoch
            return
        since, self._checked_step = self._checked_step, step
        self._checkpointer.raise_if_failed()
        if self._is_wanted or self._checkpointer.is_due(step, since):
            self._record_all()
            if self._state.is_finite():
                self._checkpointer.save(wait=False)
                self._is_wanted = False

    def _state_dict(self) -> State:
        place = self._place
        assert place is not None
        weights, loop = self._state.state_dict(place.notes)
        steps = range(place.step - 1, place.step + place.fetched)
        checksums = {step: each for step in steps if (each := self._checksum_of(step)) is not None}
        loop |= {name: getattr(place, name) for name in ("epoch", "data", "fetched", "reached_at")}
        shared = {"step": place.step, "model": weights, "average": None, "scores": {"best_step": None}}
        return shared | {"task": {}, "loop": loop | {"checksums": checksums}}

    def _checksum_of(self, step: int) -> int | None:
        recorded = next(
            (each for each in self._steps if each.number == step), self._session.journal.details(step)
        )
        found = (recorded and recorded.checksums) or self._source.cache.checksum(step)
        return found[0] if found else None

    def _listen(self, is_wanted: bool) -> None:
        if is_wanted and not self._is_listening:
            self._listening.enter_context(observe_eager_calls(self))
        elif self._is_listening and not is_wanted:
            self._listening.close()
        self._is_listening = is_wanted
