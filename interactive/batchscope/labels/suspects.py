"""What a ranking of labels has found of each training sample."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..values.depiction import Depiction

NONE = -1


@dataclass
class Suspects:
    """Arrays with an item for each sample of the dataset, in which `NONE` means that there is none.

    Args:
        scores: From 0 to 1, and higher for a label that is likelier to be wrong.
        positions: The token, box or class that is meant, in a sample with several labels.
        estimate: How many samples have a wrong label, if that can be told.
        method: A sentence on how they were ranked.
        kinds: What is wrong, in a word or two.
        depict: Draws a sample with what is wrong, if the usual drawing doesn't show that.
    """

    scores: np.ndarray
    given: np.ndarray
    suggested: np.ndarray
    positions: np.ndarray
    kinds: list[str]
    estimate: int | None
    method: str
    depict: Callable[[int], Depiction] | None = None

    @classmethod
    def blank(cls, size: int, method: str) -> "Suspects":
        given, suggested, positions = np.full((3, size), NONE)
        return cls(np.zeros(size), given, suggested, positions, [""] * size, None, method)
