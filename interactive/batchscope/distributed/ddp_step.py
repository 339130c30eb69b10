"""The backward pass of one step across ranks, through `DistributedDataParallel`.

A rank that has no samples, or has failed, still takes part, with no gradient. So no rank waits for ever.
"""

import inspect
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ..data.reader import MicroBatch, ReadError
from ..data.sampler import BatchSpec
from ..optim.loss_accumulator import LossAccumulator
from ..optim.train_step import StepOutput, TrainStep
from ..utils import heartbeat
from ..utils.heartbeat import Phase
from ..utils.pickling import PortableError
from ..utils.torch_private import collectives_so_far
from .process_group import DistributedGroup, RankError, collective

# Each rank keeps its own buffers. Newer versions of torch have renamed the argument.
_IS_RENAMED = "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
_OWN_BUFFERS: dict[str, Any] = {"forward_sync_buffers" if _IS_RENAMED else "broadcast_buffers": False}


@dataclass
class _Report:
    """What a rank tells the others about its share of a step."""

    parts: list[MicroBatch]  # without their data
    accumulator: LossAccumulator
    failure: tuple[Phase, PortableError] | None
    has_collectives: bool = False  # its forward pass has talked to the other ranks


class _LossModule(nn.Module):
    """The module that DDP wraps, so that DDP sees the whole loss while the loss sees the bare model."""

    def __init__(self, train_step: TrainStep) -> None:
        super().__init__()
        self.model, self.outside = train_step.model, nn.ParameterList(train_step.outside)
        self.nothing = nn.Parameter(torch.zeros((), device=train_step.hardware.device))

    def forward(self, work: Callable[[], Tensor] | None) -> Tensor:
        return self.nothing * 0 if work is None else work()


class DDPStep:
    """Takes the place of `TrainStep.backward` when there are several ranks."""

    def __init__(self, group: DistributedGroup, train_step: TrainStep) -> None:
        self._group, self.train_step = group, train_step
        self._wrapped: tuple[list[bool], DistributedDataParallel] | None = None
        # Whether a layer talks to the other ranks. Of any other layer, only the first step tells.
        is_synced = any(isinstance(layer, nn.SyncBatchNorm) for layer in train_step.model.modules())
        self.has_collectives: bool | None = is_synced or None
        train_step.is_async = False  # the ranks exchange their results in each step

    def backward(
        self, spec: BatchSpec, read: Callable[[], list[MicroBatch]], enter: Callable[[Phase], object]
    ) -> tuple[list[MicroBatch], StepOutput]:
        """Leaves the whole batch's gradients in the model. Gives every rank's parts, without their data."""
        train_step, started = self.train_step, time.perf_counter()
        wrapped, report, last = self._ddp(), _Report([], LossAccumulator(len(spec.indices)), None), None
        parts: list[MicroBatch] = []
        with self._reporting(report):
            parts = read()
        if self.has_collectives is not False:
            self._agree_to_start(spec, report, enter)
        with self._reporting(report):
            if report.failure is None:
                last = self._all_but_the_last_backward(wrapped, spec, parts, report, enter)
        heartbeat.active().worked(time.perf_counter() - started)
        enter(Phase.EXCHANGING)
        with collective():
            (wrapped(None) if last is None else last).backward()
        reports = self._exchange(replace(report, accumulator=report.accumulator.to("cpu")))
        if self.has_collectives is None:
            self._wrapped = None  # its hooks would take rank 0's check of the split for a step
        self.has_collectives = self.has_collectives or any(each.has_collectives for each in reports)
        output = train_step.finish_backward(
            LossAccumulator.joined([each.accumulator for each in reports]).to(train_step.hardware.device)
        )
        not_finite = (rank for rank, each in enumerate(reports) if not each.accumulator.is_finite())
        output.non_finite_rank = next(not_finite, None)
        return [part for each in reports for part in each.parts], output

    @contextmanager
    def _reporting(self, report: _Report) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if self.train_step.hardware.has_device_error():
                raise
            portable = PortableError.of(error, with_cause=isinstance(error, ReadError))
            report.failure = heartbeat.active().phase, portable

    def _exchange(self, report: _Report) -> list[_Report]:
        """Returns every rank's report, or raises the first failure among them."""
        reports = self._group.all_gather(report)
        for rank, each in enumerate(reports):
            if each.failure is not None:
                raise RankError(rank, each.failure[0], each.failure[1].error())
        return reports

    def _agree_to_start(self, spec: BatchSpec, report: _Report, enter: Callable[[Phase], object]) -> None:
        """Raises on all ranks unless each has its share, since a layer would wait for one that has none."""
        enter(Phase.EXCHANGING)
        self._exchange(report)
        if self.has_collectives and len({spec.owners.count(rank) for rank in range(self._group.size)}) > 1:
            error = ValueError(
                f"A layer talks to the other ranks, so each of the {self._group.size} needs as many forward "
                f"passes as the others, but this step has {len(spec.owners)} in all. "
                "With run.set(least_batch=1), a rank that is short borrows the samples that follow."
            )
            raise RankError(0, Phase.EXCHANGING, error)

    def _all_but_the_last_backward(
        self,
        wrapped: DistributedDataParallel,
        spec: BatchSpec,
        parts: list[MicroBatch],
        report: _Report,
        enter: Callable[[Phase], object],
    ) -> Tensor | None:
        """Returns the last part's loss, whose backward pass is the one that exchanges gradients."""
        enter(Phase.COMPUTING)
        numbers = [number for number, owner in enumerate(spec.owners) if owner == self._group.rank]
        for number, part in zip(numbers, parts, strict=True):
            report.parts.append(replace(part, data=None))
            work = partial(self._loss, part, spec, number, report)
            with nullcontext() if number == numbers[-1] else wrapped.no_sync():
                total = wrapped(work)
                if number == numbers[-1]:
                    return total
                total.backward()
        return None

    def _loss(self, part: MicroBatch, spec: BatchSpec, number: int, report: _Report) -> Tensor:
        collectives = collectives_so_far()
        total = self.train_step.scaled_loss(part, spec.step, number, report.accumulator)
        report.has_collectives |= collectives_so_far() != collectives
        if not total.requires_grad:
            total.backward()  # which raises now, while the other ranks can still be told
        return total * self._group.size  # DDP averages

    def _ddp(self) -> DistributedDataParallel:
        """Returns the DDP module, wrapped anew when layers unfreeze. That broadcasts rank 0's weights."""
        trainable = [weight.requires_grad for weight in self.train_step.model.parameters()]
        if self._wrapped is None or self._wrapped[0] != trainable:
            self._wrapped = None  # first, since its hooks go with it
            with collective():
                for buffer in self.train_step.model.buffers():
                    if buffer.is_contiguous():
                        dist.broadcast(buffer, 0)
                wrapped = DistributedDataParallel(
                    _LossModule(self.train_step), find_unused_parameters=True, **_OWN_BUFFERS
                )
            self._wrapped = trainable, wrapped
        return self._wrapped[1]
