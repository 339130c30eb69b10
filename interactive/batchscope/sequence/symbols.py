"""The vocabulary of the generating models that are trained from scratch, and the padding of their batches."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from torch import Tensor

from .stages import NO_TARGET, padded

PAD, UNKNOWN, END = 0, 1, 2  # the end token also starts a text
_SPECIAL = ("<pad>", "<unk>", "<end>")


class Symbols:
    """Characters, or words with a space before each. It decodes as a Hugging Face tokenizer does."""

    pad_token_id, eos_token_id, all_special_ids = PAD, END, (PAD, UNKNOWN, END)

    def __init__(self, symbols: Iterable[str]) -> None:
        self.symbols = [*_SPECIAL, *symbols]
        self._ids = {symbol: number for number, symbol in enumerate(self.symbols) if number > END}

    def __len__(self) -> int:
        return len(self.symbols)

    def ids_of(self, symbols: Iterable[str]) -> list[int]:
        return [self._ids.get(symbol, UNKNOWN) for symbol in symbols]

    def decode(self, ids: Iterable[int]) -> str:
        return "".join(self.symbols[each] for each in ids)

    def text_before_the_end(self, ids: list[int]) -> str:
        return self.decode(ids[: [*ids, END].index(END)])


def pad_tokens(samples: Sequence[Mapping[str, np.ndarray]], pad_id: int) -> dict[str, Tensor]:
    """Collates samples into a batch with Hugging Face's names, padded on the right."""
    names = [name for name in samples[0] if name != "cut"]
    batch = {
        name: padded([each[name] for each in samples], NO_TARGET if name == "labels" else pad_id)
        for name in names
    }
    return batch | {"attention_mask": padded([np.ones_like(each["input_ids"]) for each in samples], 0)}
