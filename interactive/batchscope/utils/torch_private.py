"""Every use of PyTorch's private API, each behind a check that the installed version has it."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import cache
from operator import attrgetter
from typing import Any, TypeGuard

import torch
import torch.distributed as dist
import torch.utils._python_dispatch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.data import DataLoader

from .pytree import leaves
from .source_lines import frames_of

# Each way of compiling a model bypasses one of these.
MODULE_CALL_METHODS = [name for name in ("__call__", "_call_impl") if hasattr(torch.nn.Module, name)]


def persistent_iterator(loader: object) -> Any:
    """The iterator that a `DataLoader` keeps while its persistent workers are running, or `None`."""
    return getattr(loader, "_iterator", None)


def worker_processes(loader: object) -> list[Any]:
    """A `DataLoader`'s persistent worker processes, or an empty list if they can't be found."""
    return getattr(persistent_iterator(loader), "_workers", [])


def shut_down_workers(iterator: object) -> None:
    """Stops a `DataLoader` iterator's workers now. Failing that, they stop when it is garbage collected."""
    getattr(iterator, "_shutdown_workers", lambda: None)()


def close_loader(loader: Any) -> bool:
    """Stops a `DataLoader`'s persistent workers, and returns whether it had any."""
    if (iterator := persistent_iterator(loader)) is not None:
        shut_down_workers(iterator)
        loader._iterator = None
    return iterator is not None


def set_timeout(iterator: Any, seconds: float) -> None:
    """Changes how long a running `DataLoader` iterator waits for a batch. Zero means for ever."""
    _require(iterator, "_timeout")
    iterator._timeout = seconds


def disable_worker_death_handler(iterator: Any) -> None:
    """Keeps torch from raising a worker's death from a signal handler, in mid-update or in another cell."""
    if getattr(iterator, "_worker_pids_set", False):
        _require(torch._C, "_remove_worker_pids")(id(iterator))
        iterator._worker_pids_set = False


def can_replace_iterator(loader: object) -> bool:
    """Whether `loader` makes its iterator in the way of a plain `DataLoader`, as `replace_iterator` needs."""
    return hasattr(DataLoader, "_get_iterator") and all(
        getattr(type(loader), name, None) is getattr(DataLoader, name)
        for name in ("__iter__", "_get_iterator")
    )


@contextmanager
def replace_iterator(loader: object, make_iterator: Callable[[], object]) -> Iterator[None]:
    """Makes `iter(loader)` call `make_iterator`.

    A loader with persistent workers keeps the result, and calls its `_reset(loader)` for each later epoch.
    """
    state, original = vars(loader), persistent_iterator(loader)
    state.update(_get_iterator=make_iterator, _iterator=None)
    try:
        yield
    finally:
        state.pop("_get_iterator", None)
        state["_iterator"] = original


def suspend_function_mode(mode: object) -> AbstractContextManager[Any]:
    """Leaves that `TorchFunctionMode` for a while, if it is the innermost one and torch allows that."""
    if getattr(torch.overrides, "_get_current_function_mode", lambda: None)() is not mode:
        return nullcontext()
    return getattr(torch.overrides, "_pop_mode_temporarily", nullcontext)()


def disable_torch_function() -> AbstractContextManager[Any]:
    """Hides ops from every `TorchFunctionMode` and tensor subclass."""
    return _require(torch._C, "DisableTorchFunction")()


def _require(owner: object, name: str) -> Any:
    if not hasattr(owner, name):
        raise RuntimeError(f"batchscope needs the private `{name}`, which PyTorch {torch.__version__} lacks.")
    return getattr(owner, name)


def saved_by(node: Any, name: str) -> Any:
    """Returns what an autograd node has saved under that name, or `None` if it has nothing of the name."""
    return getattr(node, f"_saved_{name}", None)


def saved_getter(*names: str) -> Callable[[Any], Any]:
    """Returns a function that gets those from a node which is known to have them, and is quick."""
    return attrgetter(*(f"_saved_{name}" for name in names))


def has_unpack_hook(node: Any, name: str = "self") -> bool:
    """Whether reading that saved tensor would call a hook, as far as this version of torch tells."""
    return getattr(getattr(node, "_raw_saved_" + name, None), "unpack_hook", None) is not None


# What `F.nll_loss` ends by calling. Its Python would take as long as the kernel.
nll_loss_kernel: Any = getattr(torch._C._nn, "nll_loss_nd", torch.ops.aten.nll_loss_nd)

_RUN_BACKWARD = "_engine_run_backward"
_backward_listeners: list[Callable[[Any], object]] = []
_while_observing_backward = ExitStack()


@contextmanager
def observe_backward(listener: Callable[[Any], object]) -> Iterator[None]:
    """Calls `listener` with the tensors from which each `backward()` starts, while their graph is whole.

    Under a torch that lacks the function which it wraps, it does nothing.
    """

    def run_backward(tensors: Any, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("accumulate_grad"):  # and not `torch.autograd.grad`
            callback = set_callback(None)  # or compiled code that calls `backward()` would compile these too
            try:
                for each in _backward_listeners:
                    each(tensors)
            finally:
                set_callback(callback)
        return original(tensors, *args, **kwargs)

    set_callback = _hide_from_dynamo(run_backward)
    if not _backward_listeners and set_callback and hasattr(torch.autograd, _RUN_BACKWARD):
        original = getattr(torch.autograd, _RUN_BACKWARD)
        setattr(torch.autograd, _RUN_BACKWARD, run_backward)
        _while_observing_backward.callback(setattr, torch.autograd, _RUN_BACKWARD, original)
    _backward_listeners.append(listener)
    try:
        yield
    finally:
        _backward_listeners.remove(listener)
        if not _backward_listeners:
            _while_observing_backward.close()


def call_module(module: torch.nn.Module) -> Callable[..., Any]:
    """Returns what runs a module's hooks and its `forward`, for `replace_eager_module_calls`."""
    return module._call_impl


@contextmanager
def replace_eager_module_calls(handle: Callable[[torch.nn.Module, Any, Any], Any]) -> Iterator[None]:
    """Turns each call of a module into `handle(module, args, kwargs)`, but not inside compiled code.

    It takes the place that `Module.compile` fills on one module, at which Dynamo doesn't look. Under a torch
    that has no such place, it does nothing.
    """
    is_compiling = torch.compiler.is_compiling

    def call(module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if not is_compiling():
            # Dynamo has a callback between the graphs of compiled code. Its getter is unsafe in torch 2.6.
            set_callback(callback := set_callback(None))
            if callback is None:
                return handle(module, args, kwargs)
        return module._call_impl(*args, **kwargs)

    set_callback = _hide_from_dynamo(call)
    if not set_callback or vars(torch.nn.Module).get("_compiled_call_impl", ...) is not None:
        yield
        return
    torch.nn.Module._compiled_call_impl = call
    try:
        yield
    finally:
        torch.nn.Module._compiled_call_impl = None


def _hide_from_dynamo(function: Any) -> Any:
    """Keeps Dynamo from compiling a function, and returns what sets its callback. Both may be missing."""
    dynamo = sys.modules.get("torch._dynamo.eval_frame")
    if dynamo and not hasattr(dynamo, "skip_code"):
        return None
    if dynamo:
        dynamo.skip_code(function.__code__)
    return getattr(getattr(getattr(torch._C, "_dynamo", None), "eval_frame", None), "set_eval_frame", None)


def is_transforming() -> bool:
    """Whether the ops on this thread are being traced or transformed, so that their values are not real."""
    return (
        getattr(torch._C, "_are_functorch_transforms_active", bool)()
        or torch.jit.is_tracing()  # type: ignore[attr-defined]
        or (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())
    )


def is_in_backward() -> bool:
    """Whether this thread is inside a backward pass, as when an activation checkpoint is computed again."""
    return getattr(torch._C, "_current_graph_task_id", lambda: -1)() != -1


def is_plain_tensor(value: object) -> TypeGuard[torch.Tensor]:
    """Whether it is a tensor whose ops are torch's own, unlike a sharded, a quantized or a lazy one."""
    return (
        isinstance(value, torch.Tensor)
        and type(value).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and not torch.nn.parameter.is_lazy(value)
    )


def is_shard(tensor: object) -> bool:
    """Whether it is a `DTensor`, whose ops may be collectives."""
    return hasattr(type(tensor), "to_local")


def obeys_found_inf(optimizer: Any) -> bool:
    """Whether an optimizer skips its update if its `found_inf` is set, as `GradScaler` has fused ones do."""
    is_fused = all(group.get("fused") for group in optimizer.param_groups)
    return is_fused and getattr(optimizer, "_step_supports_amp_scaling", False)


@contextmanager
def without_modes() -> Iterator[None]:
    """Hides ops from function modes and dispatch modes, such as that of selective checkpointing."""
    has_dispatch_mode = getattr(torch._C, "_len_torch_dispatch_stack", int)()
    with (
        disable_torch_function(),
        _require(torch.utils._python_dispatch, "_disable_current_modes")()
        if has_dispatch_mode
        else nullcontext(),
    ):
        yield


def saved_tensor_names(node: Any) -> list[str]:
    """Returns the names under which an autograd node saves tensors for its backward pass."""
    return [name.removeprefix("_raw_saved_") for name in dir(node) if name.startswith("_raw_saved_")]


def unpack_error(node: Any, name: str) -> RuntimeError | None:
    """Returns the error that the node's backward pass would meet in that saved tensor, if any."""
    try:
        getattr(node, "saved_tensors" if name == "tensors" else f"_saved_{name}", None)
    except RuntimeError as error:
        return error
    return None


def unchecked_saved(node: Any, name: str) -> list[torch.Tensor]:
    """Returns a node's saved tensors even if they have been changed since, where torch allows that."""
    saved = getattr(node, f"_raw_saved_{name}", ())
    found = (getattr(each, "data", None) for each in (saved if isinstance(saved, tuple) else [saved]))
    return [each for each in found if isinstance(each, torch.Tensor)]


def version_of(tensor: torch.Tensor) -> int:
    """Returns how often a tensor's memory has been written to in place."""
    return 0 if tensor.is_inference() else getattr(tensor, "_version", 0)


def node_number(node: Any) -> int:
    """Returns an autograd node's place in the order in which its thread has made them."""
    return _require(node, "_sequence_nr")()


def next_node_number() -> int:
    """Returns the number that this thread's next autograd node will have."""
    return getattr(torch.autograd, "_get_sequence_nr", int)()


def output_shape(node: Any, output: int) -> tuple[int, ...] | None:
    """Returns the shape of that output of the op whose autograd node this is."""
    outputs = getattr(node, "_input_metadata", None)
    return tuple(outputs[output].shape) if outputs else None


def backward_roots(error: BaseException) -> list[torch.Tensor]:
    """Returns the tensors whose backward pass has raised the error. It is empty for any other error."""
    arguments = {torch.autograd.backward.__code__: "tensors", torch.autograd.grad.__code__: "outputs"}
    for frame in (each.tb_frame for each in frames_of(error)[::-1]):
        if frame.f_code in arguments:
            given = leaves(frame.f_locals.get(arguments[frame.f_code]))
            return [leaf for _, leaf in given if isinstance(leaf, torch.Tensor)]
    return []


class KernelInterceptor(TorchDispatchMode):
    """Turns each call of an ATen op, also inside torch's own layers, into `intercept(name, call, args)`."""

    def __init__(self, intercept: Callable[[str, Callable[[], Any], tuple[Any, ...]], Any]) -> None:
        super().__init__()
        self._intercept = intercept

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._intercept(func.__name__.partition(".")[0], lambda: func(*args, **(kwargs or {})), args)


@contextmanager
def without_other_ranks(layers: Iterable[torch.nn.Module] = ()) -> Iterator[None]:
    """Makes the default process group this process alone, so that a layer's collective waits for nobody.

    Those of the `layers` that keep a `process_group` of their own, as SyncBatchNorm may, get it too.
    """
    if not (dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1):
        yield
        return
    with ExitStack() as undo:
        undo.callback(setattr, dist.group, "WORLD", dist.group.WORLD)
        dist.group.WORLD = _group_of_one()
        for layer in layers:
            if isinstance(own := vars(layer).get("process_group"), dist.ProcessGroup):
                undo.callback(setattr, layer, "process_group", own)
                vars(layer)["process_group"] = _group_of_one()
        yield


@cache
def _group_of_one() -> Any:
    """Builds a gloo group by hand, since `new_group` would have to be called by every rank."""
    store, kinds = dist.HashStore(), dist.ProcessGroup.BackendType  # type: ignore[attr-defined]
    group, backend = dist.ProcessGroup(store, 0, 1), dist.ProcessGroupGloo(store, 0, 1)  # type: ignore[call-arg]
    _require(group, "_set_default_backend")(kinds.GLOO)
    for device in ("cpu", "cuda"):
        _require(group, "_register_backend")(torch.device(device), kinds.GLOO, backend)
    return group


def collectives_so_far() -> int:
    """Counts the default process group's collectives, as far as its backend does."""
    with suppress(AttributeError, RuntimeError):
        return dist.group.WORLD._get_sequence_number_for_group()  # type: ignore[union-attr]
    return 0
