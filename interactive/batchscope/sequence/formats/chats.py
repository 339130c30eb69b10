"""Reads a chat in the `messages`, ShareGPT, Alpaca or prompt-and-completion form."""

from collections.abc import Mapping
from typing import Any

from ...utils.messages import listed

Message = dict[str, Any]  # with a "role" and a "content"

_TURNS = ("messages", "conversations", "conversation")
_PROMPTS, _CONTEXTS, _ANSWERS = (
    ("instruction", "prompt"),
    ("input", "context"),
    ("output", "response", "completion"),
)
_ROLES = {
    "system": ("system", "developer"),
    "user": ("user", "human"),
    "assistant": ("assistant", "gpt", "chatgpt", "model", "bot", "bard", "bing"),
    "tool": ("tool", "observation", "function_response"),
}


def is_chat(record: Mapping[str, Any]) -> bool:
    has_pair = all(not record.keys().isdisjoint(names) for names in (_PROMPTS, _ANSWERS))
    return has_pair or isinstance(_first(record, _TURNS), list)


def messages_in(record: Mapping[str, Any]) -> list[Message]:
    """Returns a chat's messages, with the roles that chat templates know."""
    if not is_chat(record):
        raise ValueError(
            "a chat needs a list of `messages` or `conversations`, or an `instruction` and an `output`, "
            f"but this has {listed(list(map(repr, record)), 10)}"
        )
    turns, prompt, answer = (_first(record, names) for names in (_TURNS, _PROMPTS, _ANSWERS))
    if isinstance(prompt, list) and isinstance(answer, list):
        turns = prompt + answer
    elif not isinstance(turns, list):
        question = "\n\n".join(filter(str.strip, [_text(prompt), _text(_first(record, _CONTEXTS))]))
        pairs = [*_history(record), (question, answer)]
        turns = [
            {"role": role, "content": text}
            for pair in pairs
            for role, text in zip(("user", "assistant"), pair, strict=True)
        ]
    messages = list(map(_message, turns))
    if record.get("system") and all(each["role"] != "system" for each in messages):
        messages.insert(0, {"role": "system", "content": _text(record["system"])})
    return messages


def has_an_answer(messages: list[Message]) -> bool:
    return any(each["role"] == "assistant" and each["content"].strip() for each in messages)


def _history(record: Mapping[str, Any]) -> list[Any]:
    history = record.get("history") or []
    if not isinstance(history, list) or not all(
        isinstance(each, list) and len(each) == 2 for each in history
    ):
        raise ValueError("`history` must be a list of [question, answer] pairs")
    return history


def _message(turn: Any) -> Message:
    if not isinstance(turn, Mapping) or turn.keys().isdisjoint(("content", "value")):
        raise ValueError(
            f"each turn needs a `role` and a `content`, or a `from` and a `value`, not {str(turn)[:80]}"
        )
    if turn.get("tool_calls"):
        raise ValueError("a turn has `tool_calls`, which are not supported: write them into its content")
    written = _first(turn, ("role", "from"))
    role = next((role for role, names in _ROLES.items() if str(written).strip().lower() in names), None)
    if role is None:
        raise ValueError(f"the role {written!r} is none of {', '.join(_ROLES)}, human and gpt")
    return {"role": role, "content": _text(_first(turn, ("content", "value")))}


def _text(content: Any) -> str:
    if isinstance(content, list) and all(isinstance(each, Mapping) and "text" in each for each in content):
        return "".join(_text(each["text"]) for each in content)
    if isinstance(content, list | Mapping):
        raise ValueError(f"a turn's content must be text, not {str(content)[:80]}")
    return "" if content is None or content != content else str(content)  # pandas has NaN for an empty cell


def _first(record: Mapping[str, Any], names: tuple[str, ...]) -> Any:
    return next((record[name] for name in names if record.get(name) is not None), None)
