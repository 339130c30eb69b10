"""The observer that records the layers' statistics at intervals."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from numbers import Integral
from typing import Any, Literal

from torch import Tensor, nn
from torch.optim import Optimizer

from ...tracing.eager_calls import observe_eager_calls
from ...utils.errors import is_device_error, is_out_of_memory, logger
from ...utils.heartbeat import Phase
from ...utils.torch_private import is_transforming, without_modes
from ...utils.transfers import HostCopy
from ..observer import Observer, StepRecord
from ..session import Session
from .layer_step import LayerStep

Interval = int | Literal["auto"] | None

_SHARE_OF_THE_TIME = 0.005  # with "auto"
_LEAST_GAP = 10  # steps, with "auto"
_LONGEST_WAIT = 64  # steps, for an update: gradients may be accumulated, and optimizers may take turns


def check_interval(every: Any) -> None:
    is_count = isinstance(every, Integral) and every is not True and int(every) >= 0
    if not (is_count or every is None or (isinstance(every, str) and every == "auto")):
        raise ValueError(f'`layers_every` must be "auto", a number of steps, or 0 for never, not {every!r}.')


class LayerMonitor(Observer):
    """Measures the layers at some steps, and touches no tensor at the others. It raises nothing.

    With "auto", it times its own work, and then waits until training has taken so long that this is a small
    share of it.
    """

    def __init__(self, session: Session, model: Callable[[], nn.Module], every: Interval) -> None:
        self._session, self._model = session, model
        self._every = int(every) if isinstance(every, Integral) else None
        self._steps: deque[LayerStep] = deque()  # more than one while the host runs ahead of a GPU
        self._sent: deque[tuple[LayerStep, HostCopy[Tensor]]] = deque()
        self._last_begun, self._has_saved = -math.inf, False
        self._unpaid = 0.0  # the seconds of its own work that training has not yet made up for
        self._optimizers: dict[Optimizer, int] = {}  # the step of each one's newest update
        self._observed: LayerStep | None = None  # the step whose forward pass is under way
        self._observing, self._thread = ExitStack(), 0
        self._has_failed = self._has_rivals = False

    def before_step(self, step: int) -> None:
        if self._observed is not None:
            self._stop_observing()
        if step <= self._last_begun:  # the run has gone back, or tries a step again
            self._steps = deque(each for each in self._steps if each.step < step)
            self._last_begun, self._unpaid = -math.inf, 0.0
        if self._is_due(step):
            self._work(self._begin, step)

    def before_update(self, step: int, optimizer: Optimizer) -> None:
        self._optimizers[optimizer] = step
        if self._steps and optimizer not in self._steps[-1].optimizers:
            self._work(self._steps[-1].before_update, optimizer, self._optimizers)

    def after_update(self, step: int, optimizer: Optimizer) -> None:
        if self._steps:
            self._work(self._steps[-1].updates.after)

    def after_step(self, step: int, record: StepRecord) -> None:
        self._has_rivals = record.has_rivals
        if self._unpaid > 0:
            self._unpaid = max(self._unpaid - record.step_seconds * _SHARE_OF_THE_TIME, 0.0)
        if self._observed is not None and self._observed.step <= step:
            self._stop_observing()
        while self._steps and self._steps[0].step <= step and not self._awaits_an_update(step):
            self._work(self._send_oldest)
        while self._sent and not self._sent[0][1].is_under_way:
            self._save_oldest()

    def on_stop(self) -> None:
        self._stop_observing()
        while self._steps and self._steps[0].step < self._session.step:
            self._work(self._send_oldest)
        while self._sent:
            self._save_oldest()
        self._steps.clear()
        self._optimizers.clear()

    # The calls of modules, while a step is observed

    def enter(self, module: nn.Module, args: Any, kwargs: Any) -> bool:
        """Is told that a module is called, and returns whether `leave` is to be told of its end."""
        observed = self._observed
        if observed is None or module not in observed.names or threading.get_ident() != self._thread:
            return False
        if self._session.phase not in (Phase.COMPUTING, Phase.UPDATING) or is_transforming():
            return False
        observed.outputs.enter(module)
        return True

    def leave(self, result: Any) -> None:
        if self._observed is not None and (call := self._observed.outputs.leave()) is not None:
            self._work(self._observed.outputs.measure, call, result)

    def _is_due(self, step: int) -> bool:
        if self._has_failed:
            return False
        if self._every is not None:
            return step % self._every == 0
        return self._unpaid <= 0 and step >= self._last_begun + _LEAST_GAP and not self._steps

    def _awaits_an_update(self, step: int) -> bool:
        oldest = self._steps[0]
        if len(self._steps) > 1 or step >= oldest.step + _LONGEST_WAIT:
            return False
        return not oldest.optimizers or not oldest.optimizers.issuperset(self._optimizers)

    def _begin(self, step: int) -> None:
        self._last_begun, self._thread = step, threading.get_ident()
        self._optimizers = {each: at for each, at in self._optimizers.items() if at >= step - _LONGEST_WAIT}
        self._observed = LayerStep(step, self._model(), self._has_rivals)
        self._steps.append(self._observed)
        self._observing.enter_context(observe_eager_calls(self))

    def _stop_observing(self) -> None:
        self._observed = None
        self._observing.close()

    def _send_oldest(self) -> None:
        measured = self._steps.popleft()
        self._sent.append((measured, measured.send()))

    def _save_oldest(self) -> None:
        def save(measured: LayerStep, values: HostCopy[Tensor]) -> None:
            if self._session.folder.is_ours():
                self._session.folder.layers.save(measured.record(values.wait().numpy()))

        self._work(save, *self._sent.popleft())
        if not self._has_saved:  # the first time is mostly that of loading code, and says little of the next
            self._has_saved, self._unpaid = True, 0.0

    def _work(self, work: Callable[..., None], *arguments: Any) -> None:
        """Does some of the measuring, hidden from torch's modes, and counts its time."""
        started = time.perf_counter()
        try:
            with without_modes():
                work(*arguments)
        except Exception as error:
            self._stop_observing()
            self._steps.clear()
            self._sent.clear()
            # A full disk or a failing device is for the training itself to report.
            if not (isinstance(error, OSError) or is_out_of_memory(error) or is_device_error(error)):
                self._has_failed = True
                logger.exception(
                    "batchscope has a bug: it failed while measuring the layers, and has stopped."
                )
        self._unpaid += time.perf_counter() - started
