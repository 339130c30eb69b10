"""Derives seeds from the run's seed, and seeds, restores and watches the global random generators."""

import ctypes
import pickle
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from hashlib import blake2b
from typing import Any
from zlib import crc32

import numpy as np
import torch


def derive_seed(*path: int | str) -> int:
    """A 64-bit seed for one purpose, such as `derive_seed(seed, "model", step, part)`.

    Saved runs are rebuilt from these numbers, so the formula is part of the folder's format.
    """
    return int.from_bytes(blake2b("/".join(map(str, path)).encode(), digest_size=8).digest(), "little")


def seed_globals(seed: int) -> None:
    """Seeds Python, NumPy and torch's CPU generator, 30 times faster than `torch.manual_seed`."""
    random.seed(seed)
    np.random.seed(seed >> 32)  # not torch's 32 bits, or the two would give the same stream
    torch.default_generator.manual_seed(seed)


@contextmanager
def preserve_rng() -> Iterator[None]:
    """Leaves the global CPU generators as it found them."""
    python, cpu = random.getstate(), torch.get_rng_state()
    numpy: Any = np.random.get_state(legacy=False)
    if "key" in numpy["state"]:  # NumPy takes it in number by number, which is far quicker from a list
        numpy["state"]["key"] = numpy["state"]["key"].tolist()
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        torch.set_rng_state(cpu)


def global_states() -> dict[str, int]:
    """A checksum of each global generator's state, to compare before and after code that may draw from it.

    It is slower than a `DrawCheck`, but tells the generators apart.
    """
    states = {"random": random.getstate(), "np.random": np.random.get_state()}
    checksums = {name: crc32(pickle.dumps(state)) for name, state in states.items()}
    return checksums | {"torch": crc32(torch.get_rng_state().numpy().data)}


class DrawCheck:
    """Tells whether anything has drawn from a global generator, in a fraction of `preserve_rng`'s time."""

    __slots__ = ("_numpy", "_python", "_torch")

    def __init__(self) -> None:
        self._python, self._numpy, self._torch = _python_state(), _numpy_state(), _torch_state()

    def undo_draws(self) -> bool:
        """Puts the generators back if anything has drawn from them, and tells whether anything has."""
        if (
            self._python == _python_state()
            and self._numpy == _numpy_state()
            and self._torch.equal(_torch_state())
        ):
            return False
        _PYTHON_MEMORY.raw, _PYTHON.gauss_next = self._python
        torch.set_rng_state(self._torch)
        if isinstance(self._numpy, bytes):
            _memory_of(_numpy_generator()).raw = self._numpy
        else:
            _numpy_generator().state = pickle.loads(self._numpy[0])
        return True


_torch_state = torch.default_generator.get_state
_numpy_generator: Callable[[], Any] = np.random.get_bit_generator  # type: ignore[attr-defined,unused-ignore]
_PYTHON: Any = random.getstate.__self__  # type: ignore[attr-defined]
# All that its C type adds to an object are 624 words and a position, which `getstate` would copy one by one.
_PYTHON_BYTES = random.Random.__mro__[1].__basicsize__ - object.__basicsize__
_PYTHON_MEMORY = (ctypes.c_char * _PYTHON_BYTES).from_address(id(_PYTHON) + object.__basicsize__)


def _python_state() -> tuple[bytes, float | None]:
    return _PYTHON_MEMORY.raw, _PYTHON.gauss_next


def _numpy_state() -> bytes | tuple[bytes]:
    generator = _numpy_generator()
    return (
        _memory_of(generator).raw
        if type(generator) is np.random.MT19937
        else (pickle.dumps(generator.state),)
    )


@lru_cache(maxsize=1)
def _memory_of(generator: Any) -> Any:
    """Maps a Mersenne Twister's 624 words and its position, which its `state` would copy one by one."""
    return (ctypes.c_char * (4 * 625)).from_address(generator.ctypes.state_address)
