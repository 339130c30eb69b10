"""One step across ranks, through `DistributedDataParallel`.

A rank that has no samples, or has failed, still takes part, with no gradient. So nothing waits in vain.
"""

import inspect
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from .. import pulses
from ..portable import Portable
from ..reading.order import Request
from ..reading.reader import Part, ReadError
from .crew import RankError, Ranks, in_contact
from .learner import Learner, Outcome
from .tally import Tally

# Each rank keeps its own buffers. Newer versions of torch have renamed the argument.
_IS_RENAMED = "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
_OWN_BUFFERS: dict[str, Any] = {"forward_sync_buffers" if _IS_RENAMED else "broadcast_buffers": False}


@dataclass
class _Report:
    parts: list[Part]  # without their data
    tally: Tally
    failure: tuple[str, Portable] | None


class _Pass(nn.Module):
    """DDP is to see the whole loss, while the loss sees the model as it is."""

    def __init__(self, learner: Learner) -> None:
        super().__init__()
        self.model, self.outside = learner.model, nn.ParameterList(learner.outside)
        self.nothing = nn.Parameter(torch.zeros((), device=learner.hardware.device))

    def forward(self, work: Callable[[], Tensor] | None) -> Tensor:
        return self.nothing * 0 if work is None else work()


class Parallel:
    def __init__(self, crew: Ranks, learner: Learner) -> None:
        self._crew, self.learner = crew, learner
        self._wrapped: tuple[list[bool], DistributedDataParallel] | None = None
        self.unsound_rank: int | None = None  # the first whose own loss was not finite

    def backward(
        self, request: Request, read: Callable[[], list[Part]], enter: Callable[[str], object]
    ) -> tuple[list[Part], Outcome]:
        """Leaves the whole batch's gradients in the model. Gives every rank's parts, without their data."""
        learner, started = self.learner, time.perf_counter()
        learner.begin(request.step)
        wrapped, report, last = self._current(), _Report([], Tally(), None), None
        try:
            last = self._all_but_the_last_backward(wrapped, request, read(), report, enter)
        except Exception as error:
            if learner.hardware.is_ruined():
                raise
            report.failure = (
                pulses.active().phase,
                Portable.of(error, with_cause=isinstance(error, ReadError)),
            )
        pulses.active().worked(time.perf_counter() - started)
        enter("exchanging")
        with in_contact():
            (wrapped(None) if last is None else last).backward()
        reports = self._crew.exchange(replace(report, tally=report.tally.to("cpu")))
        for rank, each in enumerate(reports):
            if each.failure is not None:
                raise RankError(rank, each.failure[0], each.failure[1].error())
        self.unsound_rank = next(
            (rank for rank, each in enumerate(reports) if not each.tally.is_finite()), None
        )
        whole = Tally.joined([each.tally for each in reports]).to(learner.hardware.device)
        return [part for each in reports for part in each.parts], learner.judged(whole)

    def _all_but_the_last_backward(
        self,
        wrapped: DistributedDataParallel,
        request: Request,
        parts: list[Part],
        report: _Report,
        enter: Callable[[str], object],
    ) -> Tensor | None:
        """Returns the last part's loss, whose backward pass is the one that exchanges gradients."""
        enter("computing")
        numbers = [number for number, owner in enumerate(request.owners) if owner == self._crew.rank]
        for number, part in zip(numbers, parts, strict=True):
            report.parts.append(replace(part, data=None))
            work = partial(self._loss, part, request, number, report.tally)
            with nullcontext() if number == numbers[-1] else wrapped.no_sync():
                total = wrapped(work)
                if number == numbers[-1]:
                    return total
                total.backward()
        return None

    def _loss(self, part: Part, request: Request, number: int, tally: Tally) -> Tensor:
        total = self.learner.scaled_loss(
            part, request.step, number, len(part.indices) / len(request.indices), tally
        )
        if not total.requires_grad:
            total.backward()  # which raises now, while the other ranks can still be told
        return total * self._crew.size  # DDP averages

    def _current(self) -> DistributedDataParallel:
        """Wrapped anew when layers thaw. Wrapping also gives every rank the leader's weights."""
        trainable = [weight.requires_grad for weight in self.learner.model.parameters()]
        if self._wrapped is None or self._wrapped[0] != trainable:
            self._wrapped = None  # first, since its hooks go with it
            with in_contact():
                for buffer in self.learner.model.buffers():
                    if buffer.is_contiguous():
                        dist.broadcast(buffer, 0)
                wrapped = DistributedDataParallel(
                    _Pass(self.learner), find_unused_parameters=True, **_OWN_BUFFERS
                )
            self._wrapped = trainable, wrapped
        return self._wrapped[1]
