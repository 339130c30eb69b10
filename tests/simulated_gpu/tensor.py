"""The tensors of the simulated device. Each wraps a CPU tensor with its values.

To torch's C++ they are on "meta:N", since it would ask a real device for its streams.
"""

from dataclasses import dataclass, field
from operator import attrgetter

import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing

from simulated_gpu import rules

_LISTS = list, tuple
_values_of = attrgetter("values_")


@dataclass
class Memory:
    """The stream on which a tensor was allocated, and the others that are known to use it."""

    stream: object
    recorded_on: list = field(default_factory=list)


class GpuTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    gpu = None  # the `SimulatedGpu`

    def __new__(cls, values, index, memory=None):
        layout = {
            "strides": values.stride(),
            "storage_offset": values.storage_offset(),
            "dtype": values.dtype,
        }
        self = cls._make_wrapper_subclass(cls, values.shape, device=torch.device("meta", index), **layout)
        self.values_, self.index_, self.memory = values, index, memory or Memory(cls.gpu.stream)
        return self

    device = property(lambda self: self.gpu.device(self.index_))
    is_cuda = property(lambda self: self.gpu.kind == "cuda")
    is_mps = property(lambda self: self.gpu.kind == "mps")
    is_meta = False

    @property
    def data(self):
        return self.detach()

    @data.setter
    def data(self, other):
        torch._C.TensorBase.data.__set__(self, other)
        self.values_, self.index_, self.memory = other.values_, other.index_, other.memory

    def numpy(self, *, force=False):
        if not force:
            raise TypeError(
                f"can't convert {self.device} device type tensor to numpy. Use Tensor.cpu() first."
            )
        return self.detach().cpu().numpy()

    def tolist(self):
        return self.detach().cpu().tolist()

    def data_ptr(self):
        return self.values_.data_ptr()

    def untyped_storage(self):
        return self.values_.untyped_storage()

    def is_set_to(self, other):
        return self.values_.is_set_to(other.values_)

    def record_stream(self, stream):
        self.memory.recorded_on.append(stream)

    def __getitem__(self, key):
        return super().__getitem__(_with_tensors_for_lists(key))

    def __setitem__(self, key, value):
        super().__setitem__(_with_tensors_for_lists(key), value)

    def __repr__(self):
        return f"{self.detach().cpu()!r} on {self.device}"

    def __format__(self, spec):
        return repr(self) if self.ndim else format(self.item(), spec)

    def __deepcopy__(self, memo):
        copy = memo[id(self)] = self.detach().clone().requires_grad_(self.requires_grad)
        return torch.nn.Parameter(copy, self.requires_grad) if isinstance(self, torch.nn.Parameter) else copy

    def __reduce_ex__(self, protocol):
        return self.detach().cpu().__reduce_ex__(protocol)

    @classmethod
    def __torch_dispatch__(cls, op, _types, args=(), kwargs=None):
        return _run(op, args, kwargs or {})


class Factories(TorchDispatchMode):
    """Catches the ops that make a tensor on the device, but are given none that is there."""

    def __torch_dispatch__(self, op, _types, args=(), kwargs=None):
        if _is_simulated((kwargs := kwargs or {}).get("device")) or _types:
            return _run(op, args, kwargs)
        return op(*args, **kwargs)


def _with_tensors_for_lists(key):
    """torch would make those on "meta", with no values."""
    if isinstance(key, tuple):
        return tuple(map(_with_tensors_for_lists, key))
    return torch.tensor(key) if isinstance(key, list) else key


def _tensors_in(values):
    """Lists the tensors among an op's arguments or results. With torch's pytree, tests take twice as long."""
    if isinstance(values, torch.Tensor):
        return [values]
    return [each for value in values for each in _tensors_in(value)] if isinstance(values, _LISTS) else []


def _mapped(function, kind, values):
    if isinstance(values, _LISTS) and not isinstance(values, torch.Size):
        return type(values)([_mapped(function, kind, each) for each in values])
    return function(values) if isinstance(values, kind) else values


def _is_simulated(device):
    return device is not None and device.type == "meta" and device.index is not None


def _run(op, args, kwargs):
    """Runs an op on the CPU, under the device's rules."""
    gpu, name, asked = GpuTensor.gpu, op.overloadpacket.__name__, kwargs.get("device")
    tensors = _tensors_in((*args, *kwargs.values()))
    there = [each for each in tensors if isinstance(each, GpuTensor)]
    if not (there or _is_simulated(asked)):
        return op(*args, **kwargs)
    device = gpu.device(asked.index) if _is_simulated(asked) else asked or there[0].device
    device = args[0].device if name == "copy_" else device
    if not op.is_view:
        _check(gpu, op, name, args, kwargs, tensors, device)
    inner = _mapped(_values_of, GpuTensor, args)
    named = {key: _mapped(_values_of, GpuTensor, each) for key, each in kwargs.items()}
    if gpu.kind == "cuda" and (valid := rules.with_valid_index(name, inner)):
        gpu.assert_after, inner = min(gpu.assert_after, gpu.recorded), valid
    with torch._C._DisableAutocast():
        result = op(*inner, **(named | {"device": "cpu", "pin_memory": False} if asked else named))
    if gpu.kind == "mps" and device.type != "cpu":
        rules.check_mps(name, args, _tensors_in(result))
    if name == "_to_copy" and device.type == "cpu" and kwargs.get("non_blocking"):
        values, result = result, torch.full_like(result, torch.nan if result.is_floating_point() else 1)
        gpu.copies.append((gpu.recorded, result, values))  # until then, it holds rubbish
    return result if device.type == "cpu" and name != "copy_" else _wrapped(result, op, args, kwargs, device)


def _check(gpu, op, name, args, kwargs, tensors, device):
    gpu.raise_if_unusable()
    rules.check_devices(name, args, tensors)
    rules.check_streams(gpu, tensors)
    for rule in gpu.rules:
        rule(name, args)
    gpu.ops[name] += 1
    gpu.is_busy |= name not in ("_to_copy", "_local_scalar_dense")
    if rules.makes_the_host_wait(op, name, args, kwargs, device):
        gpu.wait()


def _wrapped(result, op, args, kwargs, device):
    """Puts an op's results on the device. One that it has written in place stays the same object."""
    if op.overloadpacket.__name__.startswith("_foreach") and result is not None:
        pairs = zip(result, args[0], strict=True)
        return [
            GpuTensor(each, given.index_) if isinstance(given, GpuTensor) else each for each, given in pairs
        ]
    given = _tensors_in((*args, *kwargs.values())) if op._schema.is_mutable else []
    written = {id(getattr(each, "values_", each)): each for each in given}
    memory = args[0].memory if op.is_view else None

    def wrap(values):
        return written[id(values)] if id(values) in written else GpuTensor(values, device.index, memory)

    wrapped = _mapped(wrap, torch.Tensor, result)
    is_reshaped = torch.Tag.inplace_view in op.tags
    return return_and_correct_aliasing(op, args, kwargs, wrapped) if is_reshaped else wrapped
