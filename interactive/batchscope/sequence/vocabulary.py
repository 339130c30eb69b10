"""From tokens to ids."""

import json
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, Protocol

import numpy as np

PAD, UNKNOWN = 0, 1
SPELLINGS = 2**13

Arrays = dict[str, np.ndarray]


class Vocabulary(Protocol):
    unknown: int

    def __len__(self) -> int: ...

    def encode(self, tokens: Sequence[str]) -> Arrays:
        """`ids` has one for each token that fits. The model may need more arrays beside it."""

    def saved(self) -> str: ...


class Words:
    """In lower case. With `spelling`, a token also has ids for its case, its start and its end."""

    unknown = UNKNOWN

    def __init__(self, words: Iterable[str], spelling: bool) -> None:
        self.ids = {word: number for number, word in enumerate(words, UNKNOWN + 1)}
        self._spelling = spelling

    @classmethod
    def of(cls, texts: Iterable[Sequence[str]], spelling: bool, least: int, most: int | None) -> "Words":
        counts = Counter(token.lower() for tokens in texts for token in tokens)
        ranked = sorted(
            (word for word in counts if counts[word] >= least), key=lambda word: (-counts[word], word)
        )
        return cls(ranked[:most], spelling)

    def __len__(self) -> int:
        return len(self.ids) + UNKNOWN + 1

    def encode(self, tokens: Sequence[str]) -> Arrays:
        arrays = {"ids": np.array([self.ids.get(token.lower(), UNKNOWN) for token in tokens], np.int64)}
        if self._spelling:
            arrays["spelling"] = np.array([_spelling(token) for token in tokens], np.int64).reshape(-1, 3)
        return arrays

    def saved(self) -> str:
        """One string, which a checkpoint loads far faster than a list."""
        return json.dumps(list(self.ids))


class Pieces:
    """A Hugging Face tokenizer. The model reads all `pieces`, and a token stands at the first of its own."""

    def __init__(self, saved: str) -> None:
        from tokenizers import Tokenizer

        self._saved, self._tokenizer = saved, Tokenizer.from_str(saved)
        unknown: Any = getattr(self._tokenizer.model, "unk_token", None) or "<unk>"
        self.unknown = -1 if (found := self._tokenizer.token_to_id(unknown)) is None else found

    def __len__(self) -> int:
        return self._tokenizer.get_vocab_size()

    def encode(self, tokens: Sequence[str]) -> Arrays:
        encoding = self._tokenizer.encode(list(tokens), is_pretokenized=True)
        firsts = {
            word: place for place, word in reversed(list(enumerate(encoding.word_ids))) if word is not None
        }
        is_cut = len(encoding) == (self._tokenizer.truncation or {}).get("max_length")
        starts = np.array(
            [firsts.get(word, 0) for word in range(max(firsts, default=-1) + 1 if is_cut else len(tokens))],
            np.int64,
        )
        pieces = np.array(encoding.ids or [0], np.int64)
        return {"ids": pieces[starts], "pieces": pieces, "starts": starts, "piece_mask": np.ones_like(pieces)}

    def saved(self) -> str:
        return self._saved


@lru_cache(maxsize=2**17)
def _spelling(token: str) -> tuple[int, ...]:
    """Hashed, so that they need no vocabulary. For a Chinese word, the start and the end are characters."""
    shape = [
        token[:1].isupper(),
        token.isupper(),
        token.islower(),
        token.isalpha(),
        token.isdecimal(),
        token.isascii(),
    ]
    edge = 3 if token.isascii() else 1
    keys = (f"{shape}", f"<{token[:edge].lower()}", f"{token[-edge:].lower()}>")
    return tuple(1 + zlib.crc32(key.encode(errors="replace")) % (SPELLINGS - 1) for key in keys)
