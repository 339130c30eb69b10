"""Keeps the C allocator from handing a step's large tensors back to the system after each step."""

import numpy as np

_JUST_UNDER_THE_LIMIT = 31 * 2**20  # glibc's threshold stops growing at 32 MiB


def keep_freed_memory() -> None:
    """Allocates one large block and frees it, without touching its pages.

    glibc returns freed memory once it is twice the largest block that was ever freed, and each page then
    faults again in the next step. For a small convolutional network, that is a quarter of the step's time.
    Any program that frees a tensor of this size has the same effect.
    """
    np.empty(_JUST_UNDER_THE_LIMIT, np.uint8)
