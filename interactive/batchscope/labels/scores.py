"""Scores each sample's label by what the model made of it over the epochs."""

import numpy as np

from ..store.predictions import MULTI_LABEL, NO_CLASS, RIVALS, TOKEN, WHOLE
from .records import Records
from .suspects import NONE, Suspects

WRONG_CLASS, WRONG_TAG, WRONG_MEMBERSHIP = "wrong class", "wrong tag", "multi-label"
_KINDS = {WHOLE: WRONG_CLASS, TOKEN: WRONG_TAG, MULTI_LABEL: WRONG_MEMBERSHIP}

_LEAST = 1e-4  # probability, so that no one epoch decides
_SHARPNESS = 2  # a model that has trained on wrong labels is less sure than it could be
_ROUNDS, _NOISE = 8, 0.1  # of EM, and the share of wrong labels that it assumes
_SMOOTHING = 5  # mistakes that each class is assumed to have, spread evenly over the other labels


def rank(records: Records, size: int) -> Suspects:
    has_label = (records.predictions["label"] != NO_CLASS) & np.isfinite(records.predictions["log"])
    if has_label.any():
        return by_predictions(records.indices[has_label], records.predictions[has_label], size)
    if np.isnan(records.losses).all():
        raise ValueError(
            "The run has recorded neither predictions nor each sample's loss. Train it for some epochs, with "
            "a "
            "loss such as cross_entropy that is not compiled, or one that gives a value for each sample."
        )
    suspects = Suspects.blank(
        size, "They are ranked by their mean loss over the epochs, since the loss has no class labels."
    )
    known = ~np.isnan(records.losses)
    means = _mean_by(records.indices[known], records.losses[known], np.ones(known.sum()), size)
    suspects.scores = (means - means.min()) / (np.ptp(means) or 1)
    return suspects


def by_predictions(indices: np.ndarray, predictions: np.ndarray, size: int) -> Suspects:
    """Scores each label by the odds of the other classes against it, in the model's mean prediction.

    Another class counts for more if its samples often seem to have been given this label.
    """
    suspects = Suspects.blank(size, "They are ranked by what the model made of them over the epochs.")
    kept = _of_the_likeliest_position(indices, predictions, size)
    # At other times that position was not the worst, so the model then doubted it little.
    lasting = np.bincount(indices[kept], minlength=size) / np.bincount(indices, minlength=size).clip(min=1)
    indices, predictions = indices[kept], predictions[kept]
    suspects.given[indices], kind = predictions["label"], int(predictions["kind"][-1])
    suspects.kinds = [_KINDS[kind] if each != NONE else "" for each in suspects.given.tolist()]
    if kind != WHOLE:
        suspects.positions[indices] = predictions["position"]
    samples, rivals, log_odds = _rivals(indices, predictions, size)
    odds = _weighted_odds(samples, rivals, suspects.given[samples], np.exp(_SHARPNESS * log_odds), size)
    order = np.argsort(odds)
    suspects.suggested[samples[order]] = rivals[order]  # the last for each sample stays
    wrong = np.bincount(samples, odds, size) ** (1 / _SHARPNESS) * (1 if kind == WHOLE else lasting**2)
    suspects.scores = wrong / (1 + wrong)
    is_outvoted = np.bincount(samples, log_odds > 0, size) > 0
    suspects.estimate = int((is_outvoted & (suspects.scores > 0.5)).sum())
    return suspects


def _of_the_likeliest_position(indices: np.ndarray, predictions: np.ndarray, size: int) -> np.ndarray:
    """Picks the records of each sample's newest label, at the position that the model has doubted most."""
    places, place_of = np.unique(indices * NO_CLASS + predictions["position"], return_inverse=True)
    doubts = np.bincount(place_of, 1 - np.exp(predictions["log"].astype(float)))
    chosen, newest = np.zeros(size, int), np.zeros(len(places), int)
    order = np.argsort(doubts)
    chosen[places[order] // NO_CLASS], newest[place_of] = order, predictions["label"]
    return (place_of == chosen[indices]) & (predictions["label"] == newest[place_of])


def _rivals(indices: np.ndarray, predictions: np.ndarray, size: int) -> tuple[np.ndarray, ...]:
    """Returns each sample and class that has been its label's rival, with their mean log-odds against it.

    In an epoch in which a class was not among the recorded, it gets a share of what those have left.
    """
    is_rival = predictions["rivals"] != NO_CLASS
    own, chances = (
        np.exp(predictions["log"].astype(float)),
        np.exp(predictions["logs"].astype(float)) * is_rival,
    )
    classes = max(predictions["label"].max(), predictions["rivals"][is_rival].max()) + 1
    left = ((1 - own - chances.sum(axis=1)).clip(min=0) / max(int(classes) - 1 - RIVALS, 1)).clip(
        max=chances[:, -1]
    )
    unrecorded, times = np.log(left + _LEAST), np.bincount(indices, minlength=size).clip(min=1)
    pairs, pair_of = np.unique(
        (indices[:, None] * NO_CLASS + predictions["rivals"])[is_rival], return_inverse=True
    )
    samples = pairs // NO_CLASS
    gains = np.bincount(pair_of, (np.log(chances + _LEAST) - unrecorded[:, None])[is_rival])
    base = np.bincount(indices, unrecorded - np.log(own + _LEAST), size)
    return samples, pairs % NO_CLASS, (gains + base[samples]) / times[samples]


def _weighted_odds(
    samples: np.ndarray, rivals: np.ndarray, given: np.ndarray, odds: np.ndarray, size: int
) -> np.ndarray:
    """Weights the odds by how often each class is mistaken for each label, as estimated by EM."""
    classes = int(max(rivals.max(), given.max())) + 1
    mistake_of = np.unique(rivals * classes + given, return_inverse=True)[1]
    weights, prior = np.ones(len(odds)), 1.0
    for _ in range(_ROUNDS):
        shares = (weighted := odds * weights * prior) / (1 + np.bincount(samples, weighted, size))[samples]
        by_class = np.bincount(rivals, shares, classes)
        others = np.bincount(mistake_of, shares)[mistake_of] - shares  # a sample is no evidence for itself
        weights = (others * (classes - 1) + _SMOOTHING) / (by_class[rivals] - shares + _SMOOTHING)
        prior = _NOISE / (classes - 1)
    return odds * weights / (classes - 1) ** 0.5


def _mean_by(keys: np.ndarray, values: np.ndarray, weights: np.ndarray, size: int) -> np.ndarray:
    return np.bincount(keys, values * weights, size) / np.bincount(keys, weights, size).clip(min=1e-30)
