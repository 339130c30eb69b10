"""The vocabularies that turn tokens into ids: whole words, or a Hugging Face tokenizer's subword pieces."""

import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np

from .examples import SEPARATOR

PAD, UNKNOWN = 0, 1
SPELLINGS = 2**13  # hash buckets

# What `encode` returns. `ids` has an id for each token that fits, and the model may need more arrays.
Arrays = dict[str, np.ndarray]


def frequent_words(texts: Iterable[Sequence[str]], min_count: int) -> list[str]:
    """Returns the lower-case words that occur at least `min_count` times, the most frequent first."""
    counts = Counter(token.lower() for tokens in texts for token in tokens)
    words = [word for word in counts if counts[word] >= min_count]
    return sorted(words, key=lambda word: (-counts[word], word))


class Words:
    """A vocabulary of lower-case words.

    With `spelling`, a token also has ids for its case, its start and its end.
    """

    unknown = UNKNOWN

    def __init__(self, words: Iterable[str], spelling: bool) -> None:
        self.ids = {word: number for number, word in enumerate(words, UNKNOWN + 1)}
        self._spelling = spelling

    def __len__(self) -> int:
        return len(self.ids) + UNKNOWN + 1

    def encode(self, tokens: Sequence[str], is_pair: bool = False) -> Arrays:
        arrays = {"ids": np.array([self.ids.get(token.lower(), UNKNOWN) for token in tokens], np.int64)}
        if self._spelling:
            arrays["spelling"] = np.array([_spelling(token) for token in tokens], np.int64).reshape(-1, 3)
        if is_pair:
            arrays["segments"] = _segments([token.lower() for token in tokens], tokens.index(SEPARATOR))
        return arrays


class Pieces:
    """A Hugging Face tokenizer's vocabulary of subword pieces.

    The model reads all `pieces`, and each token is represented by its first piece, whose position is in
    `starts`.
    """

    def __init__(self, saved: str) -> None:
        from tokenizers import Tokenizer

        self._tokenizer = Tokenizer.from_str(saved)
        unknown = getattr(self._tokenizer.model, "unk_token", None) or "<unk>"
        self.unknown = -1 if (found := self._tokenizer.token_to_id(unknown)) is None else found

    def __len__(self) -> int:
        return self._tokenizer.get_vocab_size()

    def encode(self, tokens: Sequence[str], is_pair: bool = False) -> Arrays:
        middle = tokens.index(SEPARATOR) if is_pair else len(tokens)
        second = list(tokens[middle + 1 :]) if is_pair else None
        encoding = self._tokenizer.encode(list(tokens[:middle]), second, is_pretokenized=True)
        firsts: dict[int, int] = {}  # each token's first piece
        for position, (word, text) in enumerate(zip(encoding.word_ids, encoding.sequence_ids, strict=True)):
            if word is not None:
                firsts.setdefault(word + (middle + 1 if text else 0), position)
        is_cut = len(encoding) == (self._tokenizer.truncation or {}).get("max_length")
        kept = max(firsts, default=-1) + 1 if is_cut else len(tokens)
        starts = np.array([firsts.get(word, 0) for word in range(kept)], np.int64)
        pieces = np.array(encoding.ids or [0], np.int64)
        arrays = {
            "ids": pieces[starts],
            "pieces": pieces,
            "starts": starts,
            "piece_mask": np.ones_like(pieces),
        }
        return arrays | ({"piece_types": np.array(encoding.type_ids or [0], np.int64)} if is_pair else {})


def _segments(words: list[str], middle: int) -> np.ndarray:
    """Tells of each word of a pair which text it is in, and whether the other text has it too."""
    first, second = set(words[:middle]), set(words[middle + 1 :])
    return np.array(
        [1 + (place > middle) + 2 * (word in first and word in second) for place, word in enumerate(words)],
        np.int64,
    )


@lru_cache(maxsize=2**17)
def _spelling(token: str) -> tuple[int, ...]:
    """Returns ids for a token's case, prefix and suffix, hashed so that they need no vocabulary.

    For a Chinese word, the prefix and the suffix are single characters.
    """
    tests = str.isupper, str.islower, str.isalpha, str.isdecimal, str.isascii
    shape = [token[:1].isupper(), *(test(token) for test in tests)]
    edge = 3 if token.isascii() else 1
    keys = (f"{shape}", f"<{token[:edge].lower()}", f"{token[-edge:].lower()}>")
    return tuple(1 + zlib.crc32(key.encode(errors="replace")) % (SPELLINGS - 1) for key in keys)
