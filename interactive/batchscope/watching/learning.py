"""What stands for a watched loop's loss function in a replay."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from torch import nn

from .tape import Recording, Tape

Loss = Callable[[Any, Any], Any]

_TAPES = 2  # a hidden state is often `None` in the first step
_MOST_TRIES = 8
NO_LOSS = (
    "batchscope has not seen how the loop gets from a batch to its loss. "
    "Tell it: bs.watch(model, loader, loss=lambda model, batch: …)"
)


class Understudy:
    """The loss that was given, or else what it learns from the first steps."""

    def __init__(self, model: nn.Module, given: Loss | None) -> None:
        self._model, self._given = model, given
        self._tape: Tape | None = None
        self._tapes = self._tries = 0
        self._recording: Recording | None = None
        self._while_recording = ExitStack()
        self._modes: dict[nn.Module, bool] = {}

    @property
    def is_ready(self) -> bool:
        return self._given is not None or self._tape is not None

    @property
    def loss(self) -> Loss:
        return self._given or self._tape or _unknown

    @property
    def caveat(self) -> str:
        if self._tape is None or not self._tape.carries_state:
            return ""
        return (
            "The model also gets tensors that are not from the batch, such as a hidden state. "
            f"The views can't look back to those: every pass uses step {self._tape.step:,}'s."
        )

    def begin(self, batch: Any, step: int) -> None:
        if self._given is None and self._tapes < _TAPES and self._tries < _MOST_TRIES:
            self._recording, self._tries = Recording(self._model, batch, step), self._tries + 1
            self._while_recording.enter_context(self._recording.running())
        elif not self._modes:
            self._modes = {layer: layer.training for layer in self._model.modules()}

    def hear_of(self, loss: object) -> None:
        if self._recording is not None:
            self._recording.end_at(loss)

    def end(self, has_failed: bool = False) -> None:
        if self._recording is not None:
            recording, self._recording = self._recording, None
            self._while_recording.close()
            if tape := recording.tape(has_failed and self._tape is None):
                self._tape, self._tapes, self._modes = tape, self._tapes + 1, recording.modes

    def enter_training(self) -> None:
        for layer, training in self._modes.items():
            layer.training = training


def _unknown(_model: nn.Module, _batch: Any) -> None:
    raise LookupError(NO_LOSS)
