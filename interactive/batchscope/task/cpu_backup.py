"""Lets a model run on the CPU after a device-side assert, when nothing can be read from its GPU any more."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ..utils.pytree import tree_map
from ..utils.reachable import layers_in
from ..utils.torch_private import is_plain_tensor

_MOST_BYTES = 64 * 2**20


class CpuBackup:
    """Copies of the tensors of a model and its loss that no state dict has, such as BERT's position ids."""

    def __init__(self, model: nn.Module, loss: object) -> None:
        self._model, self._loss = model, loss
        self._copies: dict[tuple[int, str], Tensor] = {}
        saved, room = set(map(id, model.state_dict(keep_vars=True).values())), _MOST_BYTES
        for holder, name, tensor in sorted(self._on_a_gpu(), key=lambda slot: slot[2].numel()):
            if id(tensor) not in saved and (room := room - tensor.nbytes) >= 0:
                self._copies[id(holder), name] = tensor.detach().cpu()

    @contextmanager
    def on_the_cpu(self, weights: Mapping[str, Tensor]) -> Iterator[None]:
        """Puts CPU tensors in the place of the GPU's, and sends to the CPU what code would send to the GPU.

        A tensor that is neither among `weights` nor copied is filled with zeros, which serve to find an index
        that is out of range.
        """
        state = self._model.state_dict(keep_vars=True)
        known = {id(tensor): weights[name] for name, tensor in state.items() if name in weights}
        stand_ins: dict[int, Tensor] = {}  # by the id of the GPU's tensor, so that tied weights stay tied
        with ExitStack() as undo:
            for holder, name, tensor in self._on_a_gpu():
                values = known.get(id(tensor), self._copies.get((id(holder), name)))
                if values is None or values.shape != tensor.shape:
                    values = torch.zeros(tensor.shape, dtype=tensor.dtype)
                if isinstance(tensor, nn.Parameter):
                    values = nn.Parameter(values, tensor.requires_grad)
                holder[name] = stand_ins.setdefault(id(tensor), values)
                undo.callback(holder.__setitem__, name, tensor)
            with _CpuForCuda():
                yield

    def _on_a_gpu(self) -> list[tuple[Any, str, Tensor]]:
        layers = layers_in([self._model, self._loss])
        holders = (holder for layer in layers for holder in (layer._parameters, layer._buffers, vars(layer)))
        return [
            (holder, name, value)
            for holder in holders
            for name, value in holder.items()
            if is_plain_tensor(value) and value.is_cuda and value.layout == torch.strided
        ]


class _CpuForCuda(TorchFunctionMode):
    """Turns `.cuda()`, `.to("cuda")` and `device="cuda"` into their like for the CPU."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def for_the_cpu(value: Any) -> Any:
            is_cuda = isinstance(value, str | torch.device) and str(value).startswith("cuda")
            return torch.device("cpu") if is_cuda else value

        if getattr(func, "__name__", "") in ("cuda", "pin_memory"):
            return args[0]
        return func(*map(for_the_cpu, args), **tree_map(for_the_cpu, kwargs or {}))
