"""The device and precision that a run trains with."""

import inspect
import random
import re
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..data.rng import preserve_rng, seed_globals
from ..utils.generators import generator_state, set_generator_state
from ..utils.messages import one_of, warn
from ..utils.pytree import tree_map
from ..utils.resources import resident_memory
from ..utils.transfers import is_dense_on_the_host, pinned

_AUTOCAST = {"fp32": None, "bf16": torch.bfloat16, "fp16": torch.float16}
_GLOBAL_GENERATORS = (random, np.random, torch.default_generator)
_OLDER_GPU = (
    "Choose a newer GPU, such as a T4 on Kaggle. Or install a build that has them, and restart the kernel: "
    'pip install --force-reinstall "torch<2.15" torchvision --index-url https://download.pytorch.org/whl/cu126'
)
_NEWER_TORCH = "Install a newer build of torch and torchvision: see https://pytorch.org/get-started/locally/"


@dataclass(frozen=True)
class Hardware:
    """A device and a precision.

    Args:
        device: Where batches go.
        tuned: Allows channels-last, TF32 and a fused optimizer.
        placed: The devices on which the user has placed the model. If there are any, it is never moved.
    """

    device: torch.device
    precision: str
    tuned: bool
    placed: tuple[torch.device, ...] = ()

    @classmethod
    def choose(
        cls, device: str | torch.device, precision: str, tuned: bool, model: nn.Module | None = None
    ) -> "Hardware":
        """Resolves "auto". Unless one device is named, a model that is on GPUs already stays on those."""
        own = _devices_of(model) if model is not None else ()
        gpus = [each for each in own if each.type in ("cuda", "mps") and str(device) in ("auto", each.type)]
        chosen = cls(_choose_device(gpus[0] if gpus else device), "fp32", tuned, own if len(gpus) > 1 else ())
        chosen.check_architecture()
        return chosen.with_precision(precision)

    @classmethod
    def of(cls, model: nn.Module) -> "Hardware":
        """Describes where a model already is, in fp32."""
        devices = _devices_of(model) or (torch.device("cpu"),)
        return cls(next((each for each in devices if each.type != "cpu"), devices[0]), "fp32", False, devices)

    def with_precision(self, precision: str) -> "Hardware":
        one_of(precision, ("auto", *_AUTOCAST), "`precision`")
        if precision == "auto":
            precision = _fastest_precision(self.device) if self.tuned else "fp32"
        return replace(self, precision=precision)

    @property
    def devices(self) -> tuple[torch.device, ...]:
        return self.placed or (self.device,)

    @property
    def devices_text(self) -> str:
        return " and ".join(map(str, self.devices))

    def __str__(self) -> str:
        return f"{self.devices_text}, {self.precision}"

    def check_architecture(self) -> None:
        """Raises if torch has no kernels for one of the GPUs, as for a P100 in current wheels."""
        for gpu in self._gpus("cuda"):
            major, minor = capability = torch.cuda.get_device_capability(gpu)
            built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
            # Machine code runs on later minor versions, and PTX ("compute") on all later GPUs.
            older = [(kind, int(high)) for kind, high, low in built if (int(high), int(low)) <= capability]
            if built and not any(kind == "compute" or high == major for kind, high in older):
                raise RuntimeError(
                    f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(gpu)} "
                    f"(sm_{major}{minor}), only for {', '.join(torch.cuda.get_arch_list())}. "
                    + (_NEWER_TORCH if older else _OLDER_GPU)
                )

    def place(self, model: nn.Module) -> None:
        """Moves the model to the device, and in a tuned run makes its convolutions channels-last."""
        self.move_modules([model])
        if self.tuned and self.device.type != "mps":
            for parameter in model.parameters():
                if parameter.ndim == 4:  # a convolution follows its weight's layout
                    parameter.data = parameter.data.to(memory_format=torch.channels_last)

    def move_modules(self, modules: Iterable[nn.Module]) -> None:
        for module in () if self.placed else modules:
            if any(device != self.device for device in _devices_of(module)):
                module.to(self.device)

    def memory(self) -> int:
        """Returns the bytes in use: what torch holds on the GPUs, and otherwise the whole process's."""
        if self.device.type == "cuda":
            return sum(map(torch.cuda.memory_reserved, self._gpus("cuda")))
        if self.device.type == "mps":
            return torch.mps.driver_allocated_memory()
        return resident_memory()

    def has_device_error(self) -> bool:
        """Tells whether a CUDA kernel has failed an assert, after which every call in this process fails."""
        try:
            for gpu in self._gpus("cuda"):
                torch.cuda.synchronize(gpu)
        except RuntimeError:
            return True
        return False

    def empty_cache(self) -> None:
        if self.device.type in ("cuda", "mps"):
            getattr(torch, self.device.type).empty_cache()

    def autocast(self) -> AbstractContextManager[Any]:
        dtype = _AUTOCAST[self.precision]
        return nullcontext() if dtype is None else torch.autocast(self.device.type, dtype)

    def move(self, batch: Any) -> Any:
        if self.device.type == "cpu":
            return batch
        return tree_map(self._move_leaf, self._copy_ahead(batch) if self.device.type == "cuda" else batch)

    def seed(self, seed: int) -> None:
        seed_globals(seed)
        if self.device.type == "cuda":
            # This also resets the dropout state of cuDNN's RNNs, which is then drawn from the generator.
            for number, gpu in enumerate(self._gpus("cuda")):
                torch.cuda.default_generators[gpu.index].manual_seed(seed ^ number)
        elif self.device.type == "mps":
            torch.mps.manual_seed(seed)

    @contextmanager
    def preserve_rng(self) -> Iterator[None]:
        states = {gpu: getattr(torch, gpu.type).get_rng_state(gpu) for gpu in self._gpus("cuda", "mps")}
        try:
            with preserve_rng():
                yield
        finally:
            for gpu, state in states.items():
                getattr(torch, gpu.type).set_rng_state(state, gpu)

    def rng_states(self) -> list[Any]:
        """Returns the states of the global generators: Python's, NumPy's, and torch's for each device."""
        on_gpus = (getattr(torch, gpu.type).get_rng_state(gpu) for gpu in self._gpus("cuda", "mps"))
        return [*map(generator_state, _GLOBAL_GENERATORS), *on_gpus]

    def set_rng_states(self, states: list[Any]) -> None:
        for generator, state in zip(_GLOBAL_GENERATORS, states, strict=False):
            set_generator_state(generator, state)
        for gpu, state in zip(self._gpus("cuda", "mps"), states[len(_GLOBAL_GENERATORS) :], strict=False):
            getattr(torch, gpu.type).set_rng_state(state, gpu)

    def _gpus(self, *kinds: str) -> list[torch.device]:
        return [device for device in self.devices if device.type in kinds]

    @cached_property
    def _copy_stream(self) -> torch.cuda.Stream:
        return torch.cuda.Stream(self.device)

    def _copy_ahead(self, batch: Any) -> Any:
        """Copies a batch's plain tensors on a side stream, which overlaps the previous step's kernels.

        Other objects stay behind, since the memory of what they hold could not be marked as in use.
        """
        computing = torch.cuda.current_stream(self.device)

        def copied(leaf: Any) -> Any:
            if is_dense_on_the_host(leaf):
                leaf = pinned(leaf).to(self.device, non_blocking=True)
                leaf.record_stream(computing)
            return leaf

        with torch.cuda.stream(self._copy_stream):
            batch = tree_map(copied, batch)
        computing.wait_stream(self._copy_stream)
        return batch

    def _move_leaf(self, leaf: Any) -> Any:
        if not hasattr(leaf, "to"):
            return leaf
        if self.device.type == "cuda" and _takes_non_blocking(leaf.__class__):
            return leaf.to(self.device, non_blocking=True)
        return leaf.to(self.device)


def warn_of_idle_gpu(hardware: Hardware) -> None:
    if hardware.device.type != "cpu":
        return
    if (gpu := _gpu()) is not None:
        warn(f'This machine has a GPU, but the run is on the CPU. Give device="{gpu}" or "auto" to use it.')
    elif _nvidia_card_present():
        cause = "has no CUDA support" if torch.version.cuda is None else "can't reach it"
        warn(f"This machine has an NVIDIA GPU, but torch {torch.__version__} {cause}: training on the CPU.")


def _choose_device(asked: str | torch.device) -> torch.device:
    try:
        device = torch.device((_gpu() or "cpu") if asked == "auto" else asked)
    except RuntimeError as error:
        raise ValueError(
            f'`device` must be "auto", "cpu", "cuda", "cuda:1" or "mps", not {asked!r}.'
        ) from error
    if device.type == "cuda":
        if (device.index or 0) >= torch.cuda.device_count():
            raise ValueError(f"device={asked!r}, but torch sees {torch.cuda.device_count()} CUDA devices.")
        current = torch.cuda.current_device()  # this also initialises CUDA's generators
        return torch.device("cuda", current if device.index is None else device.index)
    if device.type == "mps" and not torch.backends.mps.is_available():
        raise ValueError(f"device={asked!r}, but torch sees no Apple GPU.")
    return torch.device("mps", 0) if device.type == "mps" else device


def _devices_of(module: nn.Module) -> tuple[torch.device, ...]:
    return tuple(dict.fromkeys(tensor.device for tensor in chain(module.parameters(), module.buffers())))


@cache
def _takes_non_blocking(kind: Any) -> bool:
    if issubclass(kind, Tensor | nn.utils.rnn.PackedSequence):
        return True
    method = getattr(kind, "to", None)
    return inspect.isfunction(method) and "non_blocking" in inspect.signature(method).parameters


def _gpu() -> str | None:
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else None


def _nvidia_card_present() -> bool:
    return any(Path("/dev").glob("nvidia[0-9]*"))


def _fastest_precision(device: torch.device) -> str:
    """Picks bf16 only where the hardware has it, since emulated bf16 is slower than fp32."""
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    native = device.type == "cpu" and getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)()
    return "bf16" if native else "fp32"
