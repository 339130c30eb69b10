"""Copies tensors between the host and a GPU, so that the host waits as seldom as it can."""

from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from .pytree import tree_map

T = TypeVar("T")


class HostCopy(Generic[T]):
    """A nested value whose tensors are on their way to the CPU.

    CUDA's copies are queued at once, behind the work that makes the values. Those of any other device are
    made by `wait`, so its tensors must not be written to until then.
    """

    def __init__(self, value: T) -> None:
        self._streams: dict[torch.device, Any] = {}
        self._has_other_devices = False
        self._value: T = tree_map(self._start, value)
        self._events = [stream.record_event() for stream in self._streams.values()]

    @property
    def is_under_way(self) -> bool:
        """Whether CUDA has yet to finish the copy."""
        return not all(event.query() for event in self._events)

    @property
    def is_ready(self) -> bool:
        return not self._has_other_devices and not self.is_under_way

    def wait(self) -> T:
        """Returns the value. That is no wait if the host has waited for any later work since."""
        for event in self._events:
            if not event.query():
                event.synchronize()
        if self._has_other_devices:
            self._value = tree_map(lambda leaf: leaf.cpu() if isinstance(leaf, Tensor) else leaf, self._value)
        self._events, self._has_other_devices = [], False
        return self._value

    def _start(self, leaf: Any) -> Any:
        if not isinstance(leaf, Tensor) or leaf.is_cpu:
            return leaf
        if not leaf.is_cuda:
            self._has_other_devices = True
            return leaf.detach()
        if leaf.device not in self._streams:
            self._streams[leaf.device] = torch.cuda.current_stream(leaf.device)
        return leaf.detach().to("cpu", non_blocking=True)


def to_host(value: T) -> T:
    """Returns a nested value with all its tensors on the CPU, after one wait."""
    return HostCopy(value).wait()


def is_dense_on_the_host(leaf: Any) -> bool:
    return isinstance(leaf, Tensor) and leaf.is_cpu and leaf.layout == torch.strided and not leaf.is_nested


def pinned(leaf: Any) -> Any:
    """Returns a batch's leaf in page-locked memory, from which a copy needs no wait, if it can be there."""
    if not isinstance(leaf, Tensor):
        return leaf.pin_memory() if hasattr(leaf, "pin_memory") else leaf
    if not is_dense_on_the_host(leaf):
        return leaf
    return (leaf.contiguous() if 0 in leaf.stride() else leaf).pin_memory()  # an expanded one would raise
