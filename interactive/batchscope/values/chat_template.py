"""Finds the assistant's turns in a chat, from a Hugging Face tokenizer's template."""

import re
from dataclasses import dataclass
from typing import Any

from ..utils.errors import try_user_code

_QUESTION, _ANSWER = "\ue000", "\ue001"  # characters that no text has


@dataclass(frozen=True)
class ChatMarkers:
    """The text that a template puts around an answer, and before a first and a later question."""

    header: str
    ending: str
    opening: str
    later_opening: str

    @classmethod
    def of(cls, tokenizer: Any) -> "ChatMarkers | None":
        if not getattr(tokenizer, "chat_template", None):
            return None
        turns = [{"role": "user", "content": _QUESTION}, {"role": "assistant", "content": _ANSWER}]
        with try_user_code():  # a template may refuse such a chat
            asked, answered = (
                tokenizer.apply_chat_template(turns[:count], tokenize=False) for count in (1, 2)
            )
            opening, between, ending = re.split(f"[{_QUESTION}{_ANSWER}]", answered)
            header = between.removeprefix(asked.partition(_QUESTION)[2])
            later = re.split(
                f"[{_QUESTION}{_ANSWER}]", tokenizer.apply_chat_template(turns * 2, tokenize=False)
            )[2]
            return cls(header if header.strip() else between, ending, opening, later.removeprefix(ending))
        return None

    def answers_in(self, text: str) -> list[tuple[int, int, int]]:
        """Returns where each answer's header begins, where the answer begins, and where its ending is over.

        The last is -1 for an answer that has no ending.
        """
        # A tokenizer may decode a special token with spaces around it.
        header, ending = (
            r" ?".join(map(re.escape, each.replace(" ", ""))) for each in (self.header, self.ending.strip())
        )
        spans = []
        for found in re.finditer(header, text):
            end = re.compile(ending).search(text, found.end()) if ending else None
            spans.append((found.start(), found.end(), end.end() if end else -1))
        return spans
