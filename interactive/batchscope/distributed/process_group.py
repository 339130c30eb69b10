"""The ranks that train together. Each has the whole state, and rank 0 alone evaluates and writes."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from ..utils import heartbeat
from ..utils.heartbeat import Phase
from ..utils.pickling import PortableError
from ..utils.torch_private import without_other_ranks

T = TypeVar("T")

_CONNECTION_LOST = re.compile(r"gloo|nccl|connection (closed|reset)|broken pipe", re.IGNORECASE)


class CollectiveError(Exception):
    """A collective failed, because another rank has gone."""


@dataclass
class RankError(Exception):
    """One rank has failed and all ranks know of it, so they can go on together."""

    rank: int
    phase: Phase
    error: BaseException


class ProcessGroup:
    """A group of one process, for which every collective is trivial."""

    rank, size = 0, 1

    def on_rank0(self, work: Callable[[], T]) -> T:
        """Runs `work` on rank 0, and broadcasts its result or its error."""
        return work()

    def any_rank(self, flag: bool) -> bool:
        """Tells whether any rank's flag was set. With several ranks the answer is one step late."""
        return flag

    def barrier(self) -> None:
        """Waits for the other ranks."""

    def device(self, asked: Any) -> Any:
        """Returns the device that this rank is to use."""
        return asked


class DistributedGroup(ProcessGroup):
    """The ranks that torchrun has started."""

    def __init__(self, device: Any, hang_seconds: float) -> None:
        on_gpus = torch.cuda.is_available() and str(device).partition(":")[0] in ("auto", "cuda")
        self._gpu = int(os.environ.get("LOCAL_RANK", 0)) if on_gpus else None
        if self._gpu is not None:
            if self._gpu >= torch.cuda.device_count():
                raise ValueError(
                    f"There are more processes on this machine than its {torch.cuda.device_count()} GPUs."
                )
            torch.cuda.set_device(self._gpu)
        if not dist.is_initialized():  # later than a rank that hangs gives up by itself
            dist.init_process_group(
                "nccl" if on_gpus else "gloo", timeout=timedelta(seconds=min(3 * hang_seconds + 60, 1e6))
            )
        self._cpu_group: Any = dist.new_group(
            backend="gloo", timeout=timedelta(days=7)
        )  # an evaluation may take long
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        self._flag = self._any_flag = False

    def on_rank0(self, work: Callable[[], T]) -> T:
        if self.rank > 0:
            heartbeat.active().wait()
            result, error = self._broadcast(None)
            if error is not None:
                raise RankError(0, Phase.WAITING, error.error())
            return result
        try:
            with without_other_ranks():
                result = work()
        except Exception as error:
            self._broadcast((None, PortableError.of(error)))
            raise RankError(0, heartbeat.active().phase, error) from None
        return self._broadcast((result, None))[0]

    def any_rank(self, flag: bool) -> bool:
        self._flag, any_flag, self._any_flag = flag, self._any_flag, False
        return any_flag

    def barrier(self) -> None:
        with collective():
            dist.barrier(self._cpu_group)

    def device(self, asked: Any) -> Any:
        return "cpu" if self._gpu is None else f"cuda:{self._gpu}"

    def all_gather(self, own: T) -> list[T]:
        """Returns every rank's object on every rank. The flags for `any_rank` travel with them."""
        gathered: list[Any] = [None] * self.size
        with collective():
            dist.all_gather_object(gathered, (own, self._flag), self._cpu_group)
        self._any_flag = any(flag for _, flag in gathered)
        return [each for each, _ in gathered]

    def _broadcast(self, value: Any) -> Any:
        with collective():
            dist.broadcast_object_list(box := [value], 0, self._cpu_group)
        return box[0]


def current_group(device: Any, hang_seconds: float) -> ProcessGroup:
    """Returns this process's group, which has several ranks under torchrun or the like."""
    return DistributedGroup(device, hang_seconds) if _is_distributed() else ProcessGroup()


def _is_distributed() -> bool:
    if dist.is_available() and dist.is_initialized():
        return dist.get_world_size() > 1
    return "RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1


@contextmanager
def collective() -> Iterator[None]:
    """Turns the errors of a lost connection into a `CollectiveError`."""
    try:
        yield
    except RuntimeError as error:
        if isinstance(error, dist.DistError) or _CONNECTION_LOST.search(str(error)):
            raise CollectiveError(str(error)) from error
        raise
