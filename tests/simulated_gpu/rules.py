"""What CUDA and MPS refuse, and which of their ops make the host wait."""

import torch

aten = torch.ops.aten

_COPIES = {"_to_copy", "copy_", "_foreach_copy_", "is_set_to", "_has_compatible_shallow_copy_type"}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
_NO_CPU_SCALARS = {"stack", "cat"}
# As of macOS 14. Without PYTORCH_ENABLE_MPS_FALLBACK, each of these raises.
_MISSING_ON_MPS = {"_ctc_loss", "linalg_eig", "_linalg_eigh", "linalg_qr", "linalg_lstsq", "kthvalue", "mode"}
# The places of the table, of its axis and of the index.
_INDEX_ARGUMENTS = {"embedding": (0, 0, 1), "nll_loss_forward": (0, -1, 1), "nll_loss_backward": (1, -1, 2)}


def check_devices(name, args, tensors):
    """Raises if an op mixes devices. A CPU scalar may join in, and so may a CPU index."""
    if name in _INDEXING:
        if args[0].is_cpu:
            raise RuntimeError("indices should be either on cpu or on the same device as the indexed tensor")
        tensors = [each for each in tensors if not each.is_cpu]
    elif name.startswith("_foreach"):  # which takes each place in its lists by itself
        lists = [each for each in args if isinstance(each, list)]
        scalars = [each for each in args if isinstance(each, torch.Tensor)]
        for row in zip(*lists, strict=True) if name not in _COPIES else ():
            check_devices("", (), [each for each in (*row, *scalars) if isinstance(each, torch.Tensor)])
        return
    devices = {each.device for each in tensors if each.ndim or not each.is_cpu or name in _NO_CPU_SCALARS}
    if len(devices) > 1 and name not in _COPIES:
        found = " and ".join(sorted(map(str, devices)))
        raise RuntimeError(f"Expected all tensors to be on the same device, but found {found} in {name}")


def check_streams(gpu, tensors):
    """Raises for a side stream's memory, which that stream could use again while this op reads it."""
    for memory in (each.memory for each in tensors if hasattr(each, "memory")):
        if memory.stream not in (gpu.stream, gpu.default_stream) and gpu.stream not in memory.recorded_on:
            raise AssertionError("A tensor from a side stream is used without record_stream.")


def check_mps(name, args, results):
    if any(each.dtype in (torch.float64, torch.complex128) for each in results):
        raise TypeError(
            "Cannot convert a MPS Tensor to float64 dtype as the MPS framework doesn't support it."
        )
    if name in _MISSING_ON_MPS:
        raise NotImplementedError(
            f"The operator 'aten::{name}' is not currently implemented for the MPS device."
        )
    if name.startswith("scatter_reduce") and args[0].dtype == torch.int64:
        raise RuntimeError("scatter_reduce: not supported for torch.int64")


def with_valid_index(name, args):
    """Returns clamped arguments if an index is out of range, which CUDA reports when the host has gone on."""
    if name == "embedding_dense_backward":
        return (args[0], args[1].clamp(max=args[2] - 1), *args[2:]) if (args[1] >= args[2]).any() else None
    if name not in _INDEX_ARGUMENTS:
        return None
    table, axis, index = _INDEX_ARGUMENTS[name]
    if not (args[index] >= (size := args[table].shape[axis])).any():
        return None
    return (*args[:index], args[index].clamp(max=size - 1), *args[index + 1 :])


def makes_the_host_wait(op, name, args, kwargs, device):
    if name in ("_to_copy", "copy_"):
        source, is_async = (
            (args[0], kwargs.get("non_blocking")) if name == "_to_copy" else (args[1], any(args[2:]))
        )
        return source.is_cpu != (device.type == "cpu") and not is_async
    if name in _INDEXING:
        return any(index is not None and (index.dtype == torch.bool or index.is_cpu) for index in args[1])
    return bool({torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(op.tags))


def out_of_memory(kind):
    """Returns the error that the device's allocator raises."""
    if kind == "cuda":
        return torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")
    return RuntimeError("MPS backend out of memory (MPS allocated: 9.01 GiB, max allowed: 9.07 GiB).")
