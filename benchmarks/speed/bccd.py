"""Loads the BCCD dataset of blood cells for the detection benchmarks."""

import warnings

import batchscope as bs

from .lines import Setting

SIZE, BATCH = 320, 8


def load(setting: Setting, split: str, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bs.BatchscopeWarning)  # about two empty boxes
        return bs.detection.load(setting.data_at("bccd/BCCD"), split, **options)


def full_batch_indices(data) -> range:
    """Returns the samples' indices without the short last batch, so that every step does the same work."""
    return range(len(data) // BATCH * BATCH)
