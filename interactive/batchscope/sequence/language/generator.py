"""The object that `bs.load_model` returns for a language model."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import nn

from ...task.spans import positive
from ...values.chat_template import ChatMarkers
from ..formats.chats import messages_in
from ..generating import BATCH_SIZE, TextGenerator
from ..symbols import END, Symbols
from .networks import NETWORKS
from .stages import ids_of, start_of

_TEMPERATURE = 0.8  # of a small model, which repeats itself if it always takes its best guess


class LanguageModel(TextGenerator):
    """A trained language model. `model` is in eval mode, and on the CPU until it is moved."""

    _KIND = "CausalLM"

    def generate(
        self,
        texts: str | Iterable[Any],
        *,
        max_new_tokens: int = 200,
        temperature: float | None = None,
        seed: int = 0,
    ) -> list[str]:
        """Returns what follows each text. A chat model answers it, or a list of messages.

        Args:
            temperature: 0 is greedy, and is the default of a fine-tuned model. That of any other is 0.8.
            seed: The same seed and texts give the same samples.
        """
        prompts = list(map(self._prompt, [texts] if isinstance(texts, str) else texts))
        return self._continue(prompts, positive(max_new_tokens, "max_new_tokens"), temperature, seed)

    def _continue(
        self, prompts: list[list[int]], most: int, temperature: float | None = None, seed: int = 0
    ) -> list[str]:
        if temperature is None:
            temperature = 0 if self._is_pretrained else _TEMPERATURE
        if not temperature >= 0:
            raise ValueError(f"`temperature` must be 0 or more, not {temperature!r}.")
        with self._generating(seed):
            if not self._is_pretrained:
                return [self._sample(prompt, most, temperature) for prompt in prompts]
            batches = (prompts[first : first + BATCH_SIZE] for first in range(0, len(prompts), BATCH_SIZE))
            return [text for batch in batches for text in self._ask_transformers(batch, most, temperature)]

    @staticmethod
    def _build(description: Mapping[str, Any]) -> tuple[nn.Module, Symbols]:
        symbols = Symbols(json.loads(description["vocabulary"]))
        sizes = (description[name] for name in ("hidden", "layers", "dropout", "max_length"))
        return NETWORKS[description["network"]](len(symbols), *sizes), symbols

    def _prompt(self, text: Any) -> list[int]:
        if self.description["data"] == "chats":
            turns = [{"role": "user", "content": text}] if isinstance(text, str) else text
            messages = messages_in(turns if isinstance(turns, Mapping) else {"messages": turns})
            return ids_of(
                self.tokenizer,
                self.tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True),
            )
        if not isinstance(text, str):
            raise TypeError(
                f"This model was not trained on chats, so it takes a string, not {type(text).__name__}."
            )
        if self.description["data"] == "corpus" and not self._is_pretrained:
            return ids_of(self.tokenizer, text or "\n")
        return start_of(self.tokenizer) + ids_of(self.tokenizer, text) or [self.tokenizer.eos_token_id]

    def _sample(self, prompt: list[int], most: int, temperature: float) -> str:
        ids, state, chosen = self._padded([prompt], 0), None, []
        first = END + (self.description["data"] == "corpus")  # the ids below it are never targets
        for _ in range(most):
            logits, state = self.model.step(ids, state)
            logits = logits[:, first:].float()
            if temperature:  # the Gumbel-max trick, which makes a GPU wait for nothing
                logits = logits / temperature - torch.empty_like(logits).exponential_().log()
            chosen.append(ids := logits.argmax(dim=1, keepdim=True) + first)
            if ids.is_cpu and ids.item() == END:
                break
        return self.tokenizer.text_before_the_end(torch.cat(chosen, dim=1)[0].tolist())

    def _ask_transformers(self, prompts: list[list[int]], most: int, temperature: float) -> list[str]:
        longest, positions = (
            max(map(len, prompts)),
            getattr(self.model.config, "max_position_embeddings", None),
        )
        if positions and longest >= positions:
            raise ValueError(f"A prompt has {longest:,} tokens, but the model has {positions:,} positions.")
        pad, ends = self.tokenizer.pad_token_id, end_ids(self.tokenizer, self.description["data"] == "chats")
        ids = self.model.generate(
            input_ids=self._padded([each[::-1] for each in prompts], pad).flip(1),  # padded on the left
            attention_mask=self._padded([[1] * len(each) for each in prompts], 0).flip(1),
            max_new_tokens=min(most, positions - longest) if positions else most,
            pad_token_id=pad,
            eos_token_id=ends,
            use_cache=True,
            **(
                {"do_sample": True, "temperature": float(temperature)}
                if temperature
                else {"do_sample": False}
            ),
        )
        # Each is decoded with its prompt's last token, since a tokenizer may drop a text's first space.
        lasts, texts = (
            self.tokenizer.batch_decode(each.tolist(), skip_special_tokens=True)
            for each in (ids[:, longest - 1 : longest], ids[:, longest - 1 :])
        )
        answers = [text.removeprefix(last) for last, text in zip(lasts, texts, strict=True)]
        return [each.strip() for each in answers] if self.description["data"] == "chats" else answers


def end_ids(tokenizer: Any, of_chats: bool) -> list[int]:
    """Returns the end token and, for chats, the special tokens with which the template ends an answer."""
    markers = ChatMarkers.of(tokenizer) if of_chats else None
    special = {number for number, token in tokenizer.added_tokens_decoder.items() if token.special}
    return sorted(
        {tokenizer.eos_token_id, *special.intersection(ids_of(tokenizer, markers.ending) if markers else ())}
    )
