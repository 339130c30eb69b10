"""Makes torch's Python API tell of the simulated device, for the length of a block."""

import sys
from contextlib import contextmanager
from functools import wraps
from unittest import mock

import pytest
import torch
import torch._dynamo
import torchvision  # noqa: F401

import batchscope.training.run
import batchscope.watching.watch  # noqa: F401 (and with it, all that is patched)
from batchscope.utils.torch_private import is_plain_tensor
from simulated_gpu.device import Event, SimulatedGpu, Stream
from simulated_gpu.tensor import Factories, GpuTensor

_SHAPED = ("empty", "zeros", "ones", "full", "rand", "randn", "randint")
_FACTORIES = (*_SHAPED, *(f"{each}_like" for each in _SHAPED), "arange", "linspace", "eye", "randperm")
_METHODS = ("to", "new_empty", "new_zeros", "new_ones", "new_full")


@contextmanager
def simulate(kind):
    """Yields a `SimulatedGpu` of that kind, "cuda" or "mps"."""
    gpu = GpuTensor.gpu = SimulatedGpu(kind)
    with pytest.MonkeyPatch.context() as patch, torch.autograd.set_multithreading_enabled(False), Factories():
        for owner, names in ((torch, _FACTORIES), (torch.Tensor, _METHODS)):
            for name in names:
                patch.setattr(owner, name, _given_meta(getattr(owner, name), kind))
        for name in ("tensor", "as_tensor"):
            patch.setattr(torch, name, _made_on_the_host(getattr(torch, name)))
        for owner, functions in _api(gpu).items():
            for name, function in functions.items():
                patch.setattr(owner, name, function, raising=False)
        for name, module in list(sys.modules.items()):  # they pass over subclasses, such as sharded tensors
            if name.startswith("batchscope.") and vars(module).get("is_plain_tensor") is is_plain_tensor:
                patch.setattr(module, "is_plain_tensor", _is_plain)
        patch.setattr(torch.nn.Module, "_apply", _swapping(torch.nn.Module._apply))
        patch.setattr(torch.utils, "swap_tensors", _swap)
        yield gpu


def _swapping(apply):
    """Has `Module.to` swap a parameter's content, which so keeps its identity as on a real device."""

    def call(*args, **kwargs):
        with mock.patch.object(torch.__future__, "_swap_module_params_on_conversion", True):
            return apply(*args, **kwargs)

    return call


def _swap(first, second):
    """Swaps two tensors' content. torch's own refuses one that is in use, which a real device would move."""
    first.__class__, second.__class__ = second.__class__, first.__class__
    first.__dict__, second.__dict__ = second.__dict__, first.__dict__
    torch._C._swap_tensor_impl(first, second)


def _is_plain(tensor):
    return isinstance(tensor, GpuTensor) or is_plain_tensor(tensor)


def _given_meta(function, kind):
    """Wraps a function, so that it is given "meta:N" in place of the device."""

    def hidden(value):
        is_the_device = isinstance(value, str | torch.device) and str(value).startswith(kind)
        return torch.device("meta", torch.device(value).index or 0) if is_the_device else value

    @wraps(function)
    def call(*args, **kwargs):
        if torch._C._is_torch_function_mode_enabled():  # which is to see the device as it was given
            return torch.overrides.handle_torch_function(call, (), *args, **kwargs)
        with Factories():  # this thread may have no mode, or have put it aside
            return function(*map(hidden, args), **{name: hidden(value) for name, value in kwargs.items()})

    return call


def _made_on_the_host(function):
    @wraps(function)
    def call(*args, device=None, **kwargs):
        made = function(*args, **kwargs)
        return made if device is None else made.to(device)

    return call


def _pinned(tensor, *_):
    """Copies as `pin_memory` does, with the same strides. So it fails for an expanded tensor too."""
    if not tensor.is_cpu:
        raise RuntimeError("cannot pin this tensor: only dense CPU tensors can be pinned")
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype).copy_(tensor)


def _api(gpu):
    """Returns the functions to replace, by their owner. The device draws from the CPU's generator."""

    def nothing(*_, **__):
        return None

    def new_tensor(self, data, dtype=None, device=None):
        return torch.tensor(data, dtype=dtype or self.dtype, device=device or self.device)

    def get_rng_state(*_):
        return torch.zeros(16, dtype=torch.uint8)

    shared = {
        "synchronize": lambda *_: gpu.wait(),
        "get_rng_state": get_rng_state,
        **dict.fromkeys(("set_rng_state", "empty_cache", "manual_seed", "manual_seed_all"), nothing),
    }
    tensor = {"new_tensor": new_tensor, "pin_memory": _pinned}
    if gpu.kind == "mps":
        mps = shared | {"driver_allocated_memory": lambda: 0}
        return {torch.Tensor: tensor, torch.mps: mps, torch.backends.mps: {"is_available": lambda: True}}
    of_cuda = {
        **dict.fromkeys(("is_available", "is_initialized", "is_bf16_supported"), lambda *_, **__: True),
        **dict.fromkeys(("current_device", "memory_reserved", "memory_allocated"), lambda *_: 0),
        "set_sync_debug_mode": lambda mode: setattr(gpu, "sync_debug_mode", mode),
        "device_count": lambda: gpu.count,
        "get_device_name": lambda *_: "Simulated GPU",
        "get_device_capability": lambda *_, **__: (8, 6),
        "get_arch_list": lambda: ["sm_75", "sm_80", "sm_90"],
        "mem_get_info": lambda *_: (2**34, 2**34),
        "is_current_stream_capturing": lambda: False,
        "default_generators": [torch.Generator() for _ in range(gpu.count)],
        "Stream": lambda *_: Stream(gpu),
        "Event": lambda **_: Event(gpu),
        "current_stream": lambda *_: gpu.stream,
        "stream": gpu.on_stream,
    }
    return {
        torch.Tensor: tensor | {"cuda": cuda},
        torch.cuda: shared | of_cuda,
        torch.backends.cudnn: {"is_acceptable": lambda _: False},
        torch.accelerator: {"is_available": lambda: False, "current_accelerator": nothing},
    }


def cuda(tensor, device=None, non_blocking=False):
    if torch._C._is_torch_function_mode_enabled():
        return torch.overrides.handle_torch_function(cuda, (), tensor, device, non_blocking)
    device = torch.device("cuda", device) if isinstance(device, int) else device or "cuda"
    return tensor.to(device, non_blocking=non_blocking)
