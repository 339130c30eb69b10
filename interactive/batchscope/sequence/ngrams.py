"""TF-IDF features of a text's words and pairs of words, for a classifier's linear model."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

import numpy as np


def inverse_frequencies(texts: Sequence[Sequence[str]], most: int) -> dict[str, float]:
    """Returns the commonest n-grams, each with its IDF."""
    counts = Counter(gram for tokens in texts for gram in set(_ngrams(tokens)))
    kept = sorted(counts, key=lambda gram: (-counts[gram], gram))[:most]
    return {gram: round(1 + math.log((1 + len(texts)) / (1 + counts[gram])), 2) for gram in kept}


class Ngrams:
    """Gives a text the ids of its known n-grams, and their TF-IDF values with a norm of 1."""

    def __init__(self, frequencies: Mapping[str, float]) -> None:
        self._known = {gram: (number, idf) for number, (gram, idf) in enumerate(frequencies.items())}

    def __len__(self) -> int:
        return len(self._known)

    def encode(self, tokens: Sequence[str]) -> dict[str, np.ndarray]:
        counts = Counter(filter(None, map(self._known.get, _ngrams(tokens))))
        values = [(1 + math.log(count)) * idf for (_, idf), count in counts.items()]
        norm = math.hypot(*values)
        return {
            "ngram_ids": np.array([number for number, _ in counts], np.int64),
            "ngram_values": np.array([value / norm for value in values], np.float32),
        }


def _ngrams(tokens: Iterable[str]) -> list[str]:
    words = [token.lower() for token in tokens]
    return [*words, *map(" ".join, pairwise(["", *words]))]
