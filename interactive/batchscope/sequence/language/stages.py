"""Turns a text or a chat into token ids and labels. In a chat, only the assistant's turns have labels."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ...values.chat_template import ChatMarkers
from ..chats import chat_or_text
from ..formats.chats import Message
from ..stages import NO_TARGET
from ..symbols import END, Symbols

# For a model that has no template of its own.
PLAIN_TEMPLATE = (
    "{% for message in messages %}{{ message.role | capitalize }}: {{ message.content }}"
    "{{ eos_token if message.role == 'assistant' else '' }}{{ '\\n' }}{% endfor %}"
    "{{ 'Assistant:' if add_generation_prompt else '' }}"
)
_OPEN, _CLOSE = "\U0010fffc", "\U0010fffd"  # characters that no text has


def ids_of(tokenizer: Any, text: str) -> list[int]:
    """Encodes a text, and adds no special token."""
    if isinstance(tokenizer, Symbols):
        return tokenizer.ids_of(text)
    return tokenizer.backend_tokenizer.encode(text, add_special_tokens=False).ids


def start_of(tokenizer: Any) -> list[int]:
    """Returns the tokens that the model expects before a text, which may be none."""
    if isinstance(tokenizer, Symbols):
        return [END]
    return [each for each in tokenizer.encode("a")[:1] if each == tokenizer.bos_token_id]


@dataclass
class Tokenize:
    """The stage that gives a sample its `input_ids` and `labels`, and the ids that `max_length` has `cut`."""

    tokenizer: Any = field(repr=False)
    max_length: int

    def __call__(self, item: Any) -> dict[str, np.ndarray]:
        item = chat_or_text(item)
        if "text" in item:
            ids = labels = np.array(
                [*self._start, *ids_of(self.tokenizer, item["text"]), self.tokenizer.eos_token_id], np.int64
            )
        else:
            ids, labels = self._chat(item["messages"])
        return {
            "input_ids": ids[: self.max_length],
            "labels": labels[: self.max_length],
            "cut": ids[self.max_length :],
        }

    def _chat(self, messages: list[Message]) -> tuple[np.ndarray, np.ndarray]:
        text = self.tokenizer.apply_chat_template(messages, tokenize=False)
        encoding = self.tokenizer.backend_tokenizer.encode(text, add_special_tokens=False)
        ids, (starts, ends) = np.array(encoding.ids, np.int64), np.array(encoding.offsets).T
        is_trained = np.zeros(len(ids), bool)
        for start, end in self._answers(messages, text):
            is_trained |= (starts < end) & ((ends > start) | (starts == start))
        return ids, np.where(is_trained, ids, NO_TARGET)

    def _answers(self, messages: list[Message], text: str) -> list[tuple[int, int]]:
        """Returns where each answer lies in the template's text, with what the template ends it with."""
        marked = self.tokenizer.apply_chat_template(list(map(_marked, messages)), tokenize=False)
        ending = self._markers.ending if self._markers else ""
        if re.sub(f"[{_OPEN}{_CLOSE}]", "", marked) != text or marked.count(_OPEN) != marked.count(_CLOSE):
            if self._markers is None:
                raise ValueError("The assistant's turns can't be found in the text of the chat template.")
            # The template edits the answers, as one does that drops earlier reasoning.
            return [
                (start, end if end >= 0 else len(text)) for _, start, end in self._markers.answers_in(text)
            ]
        spans = []
        for number, found in enumerate(re.finditer(f"{_OPEN}.*?{_CLOSE}", marked, re.DOTALL)):
            start, end = found.start() - 2 * number, found.end() - 2 * number - 2
            after = re.compile(rf"\s*?(?:{re.escape(ending)}|{re.escape(ending.strip())})").match(text, end)
            spans.append((start, after.end() if after else end))
        return spans

    @cached_property
    def _markers(self) -> ChatMarkers | None:
        return ChatMarkers.of(self.tokenizer)

    @cached_property
    def _start(self) -> list[int]:
        return start_of(self.tokenizer)


def _marked(message: Message) -> Message:
    if message["role"] != "assistant":
        return message
    inner = message["content"].strip()  # a template may trim it
    return {**message, "content": message["content"].replace(inner, _OPEN + inner + _CLOSE, 1)}
