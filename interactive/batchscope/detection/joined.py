"""Several detection datasets as one."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, groupby
from typing import Any

import numpy as np

from ..data.sources import innermost
from ..utils.messages import counted, listed


def is_many(index: Any) -> bool:
    return isinstance(index, slice | list) or bool(getattr(index, "ndim", 0))


class JoinedDataset:
    """What `first + second` gives. Its parts number their classes alike."""

    _is_like_a_concat_dataset = True

    def __init__(self, datasets: Sequence[Any]) -> None:
        parts = [
            part
            for each in datasets
            for part in (each.datasets if isinstance(each, JoinedDataset) else [each])
        ]
        if not all(hasattr(part, "_with_classes") for part in parts):
            raise TypeError(
                "Only datasets from bs.detection.load can be joined. For others, use torch's ConcatDataset."
            )
        self.classes = list(dict.fromkeys(name for part in parts for name in part.classes))
        self.datasets: list[Any] = [
            part if part.classes == self.classes else part._with_classes(self.classes) for part in parts
        ]
        self.cumulative_sizes, self.checks = list(accumulate(map(len, parts))), parts[0].checks

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]

    def __getitem__(self, index: Any) -> Any:
        if not is_many(index):
            part, place = innermost(self, range(len(self))[index])
            return part[place]
        starts, chosen = [0, *self.cumulative_sizes], np.arange(len(self))[index].tolist()
        runs = groupby(chosen, lambda each: bisect_right(self.cumulative_sizes, each))
        parts = [self.datasets[part][[each - starts[part] for each in run]] for part, run in runs]
        return JoinedDataset(parts or [self.datasets[0][:0]])

    def __iter__(self) -> Iterator[Any]:
        return chain(*self.datasets)

    def __add__(self, other: Any) -> "JoinedDataset":
        return JoinedDataset([self, other])

    def __repr__(self) -> str:
        classes = f"{counted(len(self.classes), 'class', 'classes')} ({listed(self.classes, 10)})"
        return (
            f"<Dataset: {counted(len(self), 'image')} of {counted(len(self.datasets), 'dataset')}, {classes}>"
        )

    def source(self, index: int) -> str:
        part, place = innermost(self, index)
        return part.source(place)

    def split(self, share: float = 0.2, *, seed: int = 0) -> "tuple[JoinedDataset, JoinedDataset]":
        """Splits each part as `Dataset.split` does."""
        train, val = zip(*(part.split(share, seed=seed) for part in self.datasets), strict=True)
        return JoinedDataset(train), JoinedDataset(val)

    def only(self, classes: str | Sequence[str], *, empty: bool = True) -> "JoinedDataset":
        """Does as `Dataset.only`."""
        return JoinedDataset([part.only(classes, empty=empty) for part in self.datasets])
