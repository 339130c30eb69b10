"""The dataset of chats, or of whole texts, that a language model is fine-tuned on."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..utils.errors import DatasetError
from ..utils.messages import counted, listed, warn
from .examples import Example
from .file_dataset import FileDataset
from .formats.chats import has_an_answer, is_chat, messages_in
from .formats.lines import json_records
from .formats.rows import read_lines


def chat_or_text(item: Any) -> dict[str, Any]:
    """Brings a dataset's item into the form `{"messages": […]}` or `{"text": "…"}`."""
    if isinstance(item, Example):
        return {"text": item.text if isinstance(item.text, str) else " ".join(item.text)}
    if isinstance(item, str | list):
        item = {"text" if isinstance(item, str) else "messages": item}
    if not isinstance(item, Mapping):
        raise ValueError(f"a sample must be a text or a chat, not {type(item).__name__}")
    if isinstance(item.get("text"), str) and not is_chat(item):
        return {"text": item["text"]}
    return {"messages": messages_in(item)}


class ChatDataset(FileDataset[dict[str, Any]]):
    """A JSON file's chats or texts, each as `chat_or_text` gives it."""

    def __init__(self, file: Path, encoding: str) -> None:
        self._encoding = encoding
        super().__init__(file)

    def __repr__(self) -> str:
        return f"<Dataset: {counted(len(self), 'chat' if 'messages' in self[0] else 'text')}>"

    def _load(self) -> None:
        assert self._file is not None
        items, empty = [], []
        for line, record in json_records(self._file, read_lines(self._file, self._encoding)):
            try:
                item = chat_or_text(record)
            except ValueError as error:
                raise DatasetError(f"{self._place(line)}: {error}.") from None
            if has_an_answer(item["messages"]) if "messages" in item else item["text"].strip():
                items.append((line, item))
            else:
                empty.append(self._place(line))
        if not items:
            raise DatasetError(f"{self._file} holds no text, and no chat with an answer.")
        self._lines, self._examples = [line for line, _ in items], [item for _, item in items]
        if empty:
            warn(f"Left out {counted(len(empty), 'row')} with no answer to train on: {listed(empty)}.")
