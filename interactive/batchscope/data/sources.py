"""Names a sample's source, such as its file, also through `Subset` and `ConcatDataset`."""

import os
import sys
from bisect import bisect_right
from typing import Any


def source_of(dataset: Any, index: int) -> str:
    """A sample's file, or its file and line, or failing that its index."""
    return named_source(dataset, index) or f"sample {index}"


def named_source(dataset: Any, index: int) -> str | None:
    """A sample's source, or `None` if nothing more is known of it than its index."""
    if callable(getattr(dataset, "source", None)):
        return str(dataset.source(index))
    if (unwrapped := _unwrap(dataset, index)) is None:
        return _listed_file(dataset, index)
    member, inner, place = unwrapped
    return named_source(member, inner) or f"sample {inner} of the {type(member).__name__}{place}"


def innermost(dataset: Any, index: int) -> tuple[Any, int]:
    """The dataset that holds a sample, behind any `Subset` and `ConcatDataset`, and its index there."""
    while unwrapped := _unwrap(dataset, index):
        dataset, index, _ = unwrapped
    return dataset, index


def members_of(dataset: Any) -> list[Any]:
    """The datasets that a `Subset` or a `ConcatDataset` wraps."""
    if _is(dataset, "Subset"):
        return [dataset.dataset]
    return dataset.datasets if _is_joined(dataset) else []


def refresh(*datasets: Any) -> None:
    """Lets the datasets that keep a file in memory read it again."""
    for dataset in datasets:
        if members := members_of(dataset):
            refresh(*members)
        elif callable(getattr(dataset, "reread", None)):
            dataset.reread()


def _is(dataset: Any, kind: str) -> bool:
    """Checks for a class of `torch.utils.data` without importing torch.

    Until something else has imported it, no dataset can be of its classes.
    """
    return isinstance(dataset, getattr(sys.modules.get("torch.utils.data"), kind, ()))


def _is_joined(dataset: Any) -> bool:
    """Checks for a `ConcatDataset`, or a dataset of ours that has its attributes."""
    return _is(dataset, "ConcatDataset") or hasattr(type(dataset), "_is_like_a_concat_dataset")


def _unwrap(dataset: Any, index: int) -> tuple[Any, int, str] | None:
    """The wrapped dataset that holds a sample, the sample's index there, and a label for which one it is."""
    if _is(dataset, "Subset"):
        return dataset.dataset, int(dataset.indices[index]), ""
    if _is_joined(dataset):
        member = bisect_right(dataset.cumulative_sizes, index)
        start = dataset.cumulative_sizes[member - 1] if member else 0
        return dataset.datasets[member], index - start, f" (datasets[{member}])"
    return None


def _listed_file(dataset: Any, index: int) -> str | None:
    """A sample's file in a dataset like `ImageFolder`, which keeps a `loader` and `(path, class)` pairs."""
    samples = getattr(dataset, "samples", None)
    if hasattr(dataset, "loader") and isinstance(samples, list) and len(samples) == len(dataset):
        entry = samples[index]
        if isinstance(entry, tuple) and isinstance(entry[0], str | os.PathLike):
            return os.fspath(entry[0])
    return None
