"""The record of what a classifier made of a sample at one step. Its layout is part of the folder's format."""

import numpy as np

RIVALS = 3
NO_CLASS = 2**16 - 1  # also the limit of classes, and of positions

# What the `position` of a record is.
WHOLE, TOKEN, MULTI_LABEL = 0, 1, 2

# `log` and `logs` are the log-probabilities of the `label` that was given, and of the likeliest others.
# Of a sample with many labels, it is the one that the model found least likely.
PREDICTION = np.dtype(
    [
        ("kind", "u1"),
        ("position", "<u2"),
        ("label", "<u2"),
        ("log", "<f2"),
        ("rivals", "<u2", RIVALS),
        ("logs", "<f2", RIVALS),
    ]
)
