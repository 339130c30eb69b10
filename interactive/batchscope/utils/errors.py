"""Errors that several packages share, and the two ways in which an error may be swallowed."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from .messages import printable

logger = logging.getLogger("batchscope")

_OUT_OF_MEMORY = ("DefaultCPUAllocator", "MPS backend out of memory", "Invalid buffer size")


class PrintableError(Exception):
    """An error whose message quotes the user's text, with any escape codes in it spelt out."""

    def __str__(self) -> str:
        return printable(super().__str__())


class DatasetError(PrintableError, ValueError):
    """A folder, or a file in it, can't be read. The message says which, and why."""


def is_out_of_memory(error: BaseException | None) -> bool:
    """Tells whether an allocator has run out. Only CUDA's has a class of error for that."""
    is_said = isinstance(error, RuntimeError) and any(words in str(error) for words in _OUT_OF_MEMORY)
    return is_said or isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"


def is_device_error(error: BaseException | None) -> bool:
    return isinstance(error, RuntimeError) and "CUDA error" in str(error)


@contextmanager
def log_internal_errors(doing: str) -> Iterator[None]:
    """Logs an error in batchscope's own code, where raising it would cost the user their training.

    The tests fail on such a log.
    """
    try:
        yield
    except Exception:
        logger.exception("batchscope has a bug: it failed while %s.", doing)


@contextmanager
def try_user_code() -> Iterator[None]:
    """Surrounds a trial call of the user's code or data, whose failure is an answer and not a fault.

    The error is reported at the DEBUG level of the "batchscope" logger. Keep the block to that one call.
    """
    try:
        yield
    except Exception:
        logger.debug("A trial call of the user's code raised.", exc_info=True)
