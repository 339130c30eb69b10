"""BCCD's blood cells, as the detection rows use them."""

import warnings

import batchscope as bs

from .lines import Setting

SIZE, BATCH = 320, 8


def load(setting: Setting, split: str, **options):
    with warnings.catch_warnings(action="ignore", category=bs.BatchscopeWarning):  # of two empty boxes
        return bs.detection.load(setting.data_at("bccd/BCCD"), split, **options)


def whole_batches(data) -> range:
    """Leaves out the short last batch, so that every step does the same work."""
    return range(len(data) // BATCH * BATCH)
