"""Turns token ids into text, with a Hugging Face tokenizer or anything else that decodes ids."""

import inspect
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from ..utils.errors import try_user_code

_PART_OF_A_CHARACTER, _MOST_BYTES = "\ufffd", 4


def check_tokenizer(tokenizer: object) -> None:
    decodes = callable(getattr(tokenizer, "decode", tokenizer)) or isinstance(tokenizer, Sequence | Mapping)
    if isinstance(tokenizer, str | bytes) or not decodes:
        raise TypeError(
            "`tokenizer` must have a decode(ids) method, or be such a function or a list of the tokens, "
            f"not {type(tokenizer).__name__}. For a Hugging Face name, give "
            "AutoTokenizer.from_pretrained(name)."
        )


class Decoder:
    """A task's `tokenizer`, with its special tokens as far as it tells them."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = getattr(tokenizer, "tokenizer", tokenizer)  # a processor holds one
        self._pieces: dict[int, str] = {}

    def id_of(self, role: str) -> int | None:
        """Returns the id of the "pad", "bos", "eos", "cls" or "mask" token, if there is one."""
        found = getattr(self.tokenizer, f"{role}_token_id", None)
        return found if isinstance(found, int) else None

    @cached_property
    def special_ids(self) -> frozenset[int]:
        added = getattr(self.tokenizer, "added_tokens_decoder", {})
        marked = (number for number, token in added.items() if getattr(token, "special", False))
        return frozenset([*getattr(self.tokenizer, "all_special_ids", ()), *marked])

    def text(self, ids: Sequence[int]) -> str:
        tokenizer = self.tokenizer
        if isinstance(tokenizer, Mapping) and isinstance(next(iter(tokenizer), None), str):
            tokenizer = self.tokenizer = {number: token for token, number in tokenizer.items()}
        if isinstance(tokenizer, Sequence | Mapping):
            tokens = [str(tokenizer[each]) for each in ids]
            return (" " if self._has_words else "").join(tokens)
        decoded = getattr(tokenizer, "decode", tokenizer)(list(ids), **self._options)
        return decoded if isinstance(decoded, str) else " ".join(map(str, decoded))

    def piece(self, number: int) -> str:
        """Returns one token's text, with the space that it brings after another token."""
        if number not in self._pieces:
            self._pieces[number] = f"<{number}>"
            with try_user_code():  # the id may be outside the vocabulary
                once, twice = self.text([number]), self.text([number, number])
                piece = twice[len(once) :] if twice.startswith(once) else ""
                self._pieces[number] = piece or once or self._pieces[number]
        return self._pieces[number]

    def pieces(self, ids: Sequence[int]) -> list[str]:
        """Returns each token's text. Where several make one character, the last has it."""
        pieces, place = list(map(self.piece, ids)), 0
        while place < len(ids):
            ends = range(place + 2, min(place + _MOST_BYTES, len(ids)) + 1)
            for end in ends if _PART_OF_A_CHARACTER in pieces[place] else ():
                if _PART_OF_A_CHARACTER not in (whole := self.text(ids[place:end])):
                    pieces[place:end], place = [""] * (end - place - 1) + [whole], end - 1
                    break
            place += 1
        return pieces

    @cached_property
    def _has_words(self) -> bool:
        tokens = self.tokenizer.values() if isinstance(self.tokenizer, Mapping) else self.tokenizer
        return " " not in tokens

    @cached_property
    def _options(self) -> dict[str, bool]:
        """Keeps the tokenizer from dropping special tokens, or merging repeated ones as for CTC."""
        options = {"skip_special_tokens": False, "group_tokens": False}
        with try_user_code():  # a built-in function may have no signature
            taken = inspect.signature(self.tokenizer.decode).parameters
            return {name: value for name, value in options.items() if name in taken}
        return {}
