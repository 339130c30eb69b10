"""The samples of a series, which are windows of history and future, and the stage that scales them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...utils.errors import DatasetError
from ...utils.messages import listed
from .series import Series


def filled(frame: Any) -> np.ndarray:
    """Returns the values with the last known one for each that is missing, or else the first."""
    return frame.ffill().bfill().to_numpy(float)


def with_columns(frame: Any, columns: Sequence[str]) -> Any:
    if lacking := [each for each in columns if each not in frame]:
        raise DatasetError(f"The series lacks the model's {listed(list(map(repr, lacking)))}.")
    return frame[list(columns)]


class Windows:
    """A dataset with a sample for each time at which a whole horizon of the series begins.

    `history` is (lookback, columns), and `future` (horizon, columns). `known` is 0 where `future` is missing.
    """

    def __init__(self, data: Series, columns: Sequence[str], lookback: int, horizon: int, name: str) -> None:
        frame = with_columns(data._whole.iloc[: data._rows.stop], columns)
        self._values, self._known = filled(frame), frame.notna().to_numpy(np.float32)
        self._places, self._lookback, self._horizon = data._places, lookback, horizon
        starts = np.arange(max(data._rows.start, lookback), data._rows.stop - horizon + 1)
        known_before = np.append(0, np.cumsum(self._known.any(axis=1)))
        self._starts = starts[known_before[starts + horizon] > known_before[starts]]
        if not len(self._starts):
            needed = horizon + max(lookback - data._rows.start, 0)
            raise DatasetError(
                f"`{name}` has {len(data):,} steps, but a look-back of {lookback:,} and a horizon of "
                f"{horizon:,} need {needed:,}."
            )

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, index: int) -> dict[str, np.ndarray]:
        start = self._starts[index]
        future = slice(start, start + self._horizon)
        history = self._values[start - self._lookback : start]
        return {
            "history": history.copy(),
            "future": self._values[future].copy(),
            "known": self._known[future].copy(),
        }

    def source(self, index: int) -> str:
        """Returns the place of the first row that is to be forecast."""
        return self._places[self._starts[index]]


@dataclass
class Standardize:
    """The stage that scales each column by the mean and the standard deviation of the training part."""

    mean: np.ndarray
    std: np.ndarray

    def __call__(self, sample: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return sample | {name: self.scale(sample[name]) for name in ("history", "future")}

    def scale(self, values: np.ndarray) -> np.ndarray:
        return ((values - self.mean) / self.std).astype(np.float32)

    def unscale(self, values: np.ndarray) -> np.ndarray:
        return values * self.std + self.mean
