"""The object that `bs.load_model` returns for a sequence-to-sequence model."""

import json
import math
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ...task.spans import positive
from ..generating import BATCH_SIZE, TextGenerator
from ..symbols import Symbols
from .network import EncoderDecoder
from .pairs import EncodePieces, EncodeSymbols
from .search import beam_search

MARGIN = 8  # tokens that are added to a source's length, before `growth` gives its output's limit


class Seq2SeqModel(TextGenerator):
    """A trained encoder and decoder. `model` is in eval mode, and on the CPU until it is moved."""

    _KIND = "Seq2SeqLM"

    def generate(
        self, texts: str | Iterable[str], *, beams: int | None = None, max_new_tokens: int | None = None
    ) -> list[str]:
        """Returns the output for each text.

        Args:
            beams: 1 is greedy search. Left out, it is the task's.
            max_new_tokens: Left out, it follows from the text's length and the longest training targets.
        """
        texts, encode = [texts] if isinstance(texts, str) else list(texts), self._encode()
        if not all(isinstance(each, str) for each in texts):
            raise TypeError("`texts` must be a string, or a list of strings.")
        most = None if max_new_tokens is None else positive(max_new_tokens, "max_new_tokens")
        rows, outputs = [encode({"source": text.strip(), "target": ""})["input_ids"] for text in texts], []
        with self._generating():
            for first in range(0, len(rows), BATCH_SIZE):
                some = rows[first : first + BATCH_SIZE]
                ids, mask = (
                    self._padded(some, self.tokenizer.pad_token_id),
                    self._padded([[1] * len(row) for row in some], 0),
                )
                outputs += self._texts(self._search(ids, mask, beams, most))
        return outputs

    @staticmethod
    def _build(description: Mapping[str, Any]) -> tuple[nn.Module, Symbols]:
        symbols = Symbols(json.loads(description["vocabulary"]))
        sizes = (description[name] for name in ("targets", "hidden", "layers", "dropout"))
        return EncoderDecoder(len(symbols), *sizes), symbols

    def _encode(self) -> EncodeSymbols | EncodePieces:
        saved = self.description
        if self._is_pretrained:
            return EncodePieces(self.tokenizer, saved["prefix"], saved["max_length"])
        return EncodeSymbols(self.tokenizer, saved["units"], saved["targets"], saved["max_length"])

    def _search(
        self, source: Tensor, mask: Tensor, beams: int | None = None, most: int | None = None
    ) -> Tensor:
        saved = self.description
        beams = saved["beams"] if beams is None else positive(beams, "beams")
        steps = most or min(math.ceil(saved["growth"] * (source.shape[1] + MARGIN)), saved["max_length"])
        # Each has its own limit, so that no output depends on the rest of its batch.
        limits = (
            ((mask.sum(dim=1) + MARGIN) * (math.inf if most else saved["growth"])).clamp(max=steps).floor()
        )
        if not self._is_pretrained:
            return beam_search(self.model, source, beams, limits, steps)
        ids = self.model.generate(
            input_ids=source,
            attention_mask=mask,
            num_beams=beams,
            max_new_tokens=steps,
            do_sample=False,
            use_cache=True,
        )
        is_beyond = torch.arange(ids.shape[1], device=ids.device) > limits[:, None]
        return ids.masked_fill(is_beyond, self.tokenizer.pad_token_id)

    def _texts(self, ids: Tensor) -> list[str]:
        if self._is_pretrained:
            texts = self.tokenizer.batch_decode(
                ids.tolist(), skip_special_tokens=True, clean_up_tokenization_spaces=False
            )
        else:
            texts = map(self.tokenizer.text_before_the_end, ids.tolist())
        return [text.strip() for text in texts]
