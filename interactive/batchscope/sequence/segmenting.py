"""Splits Chinese, Japanese and Thai into words, for a model that was trained on words."""

import math
import re
import unicodedata
from collections.abc import Iterable

from .stages import UNSPACED, split

_LETTER = re.compile(f"[{UNSPACED}]")
_SPACED = re.compile(rf"[{UNSPACED}] (?=[{UNSPACED}])")
_LONGEST_KNOWN, _LONGEST_UNKNOWN = 16, 4  # characters
_UNKNOWN_COST, _COST_PER_CHARACTER = 2.0, 6.0  # beyond that of the rarest word


def compounds_in(words: Iterable[str]) -> list[str]:
    """Returns the words of scripts without spaces, in their order, if any has more than one character."""
    unspaced = [word for word in words if _LETTER.search(word)]
    return unspaced if any(len(split(word)) > 1 for word in unspaced) else []


class Segmenter:
    """A tokenizer that joins the pieces of `split` into words, by a unigram model of the vocabulary.

    `words` come the most frequent first. By Zipf's law, a word's cost is the logarithm of its rank.
    """

    def __init__(self, words: Iterable[str]) -> None:
        known = compounds_in(words)
        self._written = {unicodedata.normalize("NFKC", word): word for word in reversed(known)}
        scale = math.log(len(known) + 2)
        self._costs = {word: math.log(rank * scale) for rank, word in enumerate(known, 1)}
        self._rarest = max(self._costs.values(), default=0.0)

    def __call__(self, text: str) -> list[str]:
        if not self._costs:
            return split(text)
        if len(_SPACED.findall(text)) >= max(len(_LETTER.findall(text)) // 6, 1):  # it is split already
            return text.split()
        return [word for part in text.split() for word in self._joined(split(part))]

    def _joined(self, pieces: list[str]) -> list[str]:
        """Finds the cheapest way to join the pieces, by Viterbi's algorithm."""
        best = [(0.0, 0)]  # for each number of pieces: their cost, and where their last word starts
        for end in range(1, len(pieces) + 1):
            starts = range(max(end - _LONGEST_KNOWN, 0), end)
            best.append(min((best[start][0] + self._cost(pieces[start:end]), start) for start in starts))
        words, end = [], len(pieces)
        while end:
            word, end = "".join(pieces[best[end][1] : end]), best[end][1]
            words.append(self._written.get(word, word))  # as training had it, with its full-width marks
        return words[::-1]

    def _cost(self, pieces: list[str]) -> float:
        if (known := self._written.get("".join(pieces).lower())) is not None:
            return self._costs[known]
        are_letters = all(_LETTER.match(piece) and piece.isalpha() for piece in pieces)
        if len(pieces) == 1 or (are_letters and len(pieces) <= _LONGEST_UNKNOWN):
            return self._rarest + _UNKNOWN_COST + _COST_PER_CHARACTER * (len(pieces) - 1)
        return math.inf
