"""The text dataset, which is read from a file or built from lists in memory."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ..utils.errors import DatasetError
from ..utils.fault import Fault
from ..utils.messages import counted, listed, warn
from .chats import ChatDataset
from .examples import Example, Label, parse_example
from .file_dataset import FileDataset
from .formats import holds_chats, read_rows
from .formats.rows import Column, Columns, TextRow
from .tags import marks_entities


def load(
    path: str | os.PathLike[str],
    *,
    text: Column = None,
    label: Column = None,
    features: Column = None,
    encoding: str = "utf-8",
    format: str | None = None,
) -> Any:
    """Reads CSV, TSV, JSON Lines, `text<TAB>label`, fastText's `__label__` lines, CoNLL, or chats.

    Args:
        text, label, features: A column's name or, in a file with no header, its number from 0.
            By default, the usual names are looked for.
            In CoNLL, `label` may name a comment, such as "intent".
        format: "table", "jsonl", "fasttext", "conll" or "chat". By default, it is detected.
    """
    file = Path(path).expanduser().absolute()
    columns = Columns(text, label, features)
    if format == "chat" or (
        format in (None, "jsonl") and columns == Columns() and holds_chats(file, encoding)
    ):
        return ChatDataset(file, encoding)
    return TextDataset(partial(read_rows, file, columns, encoding, format), file)


def dataset(
    texts: Iterable[Any], labels: Iterable[Any], features: Iterable[Any] | None = None
) -> "TextDataset":
    """Builds a text dataset from lists in memory.

    A text is a string or a list of tokens. A label is a string, a whole number, or a list of tags.
    """
    if isinstance(texts, str) or isinstance(labels, str):
        raise TypeError("`texts` and `labels` must be lists, with one entry for each sample.")
    columns = {"texts": list(texts), "labels": list(labels)}
    if features is not None:
        columns["features"] = list(features)
    if len({len(column) for column in columns.values()}) > 1:
        counts = ", ".join(f"{len(column):,} {name}" for name, column in columns.items())
        raise ValueError(f"The lists must have the same length, but there are {counts}.")
    rows = [TextRow(number, *values) for number, values in enumerate(zip(*columns.values(), strict=True))]
    return TextDataset(lambda: rows, None)


class TextDataset(FileDataset[Example]):
    """A dataset of `Example`s."""

    def __init__(self, read: Callable[[], Iterable[TextRow]], file: Path | None) -> None:
        self._read = read
        super().__init__(file)

    def __repr__(self) -> str:
        labels, tags = labels_in(self), tags_in(self)
        kinds = [f"{counted(len(labels), 'class', 'classes')} ({listed(labels)})"] if labels else []
        kinds += [f"{counted(len(tags), 'tag')} ({listed(tags)})"] if tags else []
        return f"<Dataset: {', '.join([counted(len(self), 'text'), *kinds])}>"

    @property
    def classes(self) -> Sequence[Label]:
        """The dataset's tags if it has any, and otherwise its labels, sorted."""
        return tags_in(self) or labels_in(self)

    def written_label(self, index: int) -> str:
        """Returns a sample's label as the file has it, with any spaces around it."""
        return self._padded.get(index, str(self[index].label))

    @staticmethod
    def checks(dataset: Any) -> Iterator[Fault]:
        """Yields the warnings that `bs.check` adds for this dataset, or for a `Subset` of it."""
        from .checks import check_labels  # only now, since it imports torch

        return check_labels({"train": dataset})

    def _load(self) -> None:
        examples, lines, padded, unlabelled = list[Example](), [], {}, []
        for row in self._read():
            try:
                example = parse_example(row.text, row.label, row.features)
            except ValueError as error:
                raise DatasetError(f"{self._place(row.line)}: {error}.") from None
            if example.label is None and example.tags is None:
                unlabelled.append(self._place(row.line))
                continue
            if isinstance(row.label, str) and row.label != example.label:
                padded[len(examples)] = row.label
            example.label = row.sentence_label or example.label
            examples.append(example)
            lines.append(row.line)
        if not examples:
            raise DatasetError(f"{self._file or 'The data'} holds no labelled text.")
        self._examples, self._lines, self._padded = examples, lines, padded
        if unlabelled:
            warn(f"Left out {counted(len(unlabelled), 'row')} with no label: {listed(unlabelled)}.")
        if _are_tags(labels_in(examples)):
            warn(
                f"The labels of {self._file or 'the data'} look like tags, but are read as classes. "
                "A tagger needs CoNLL, or lists of tokens and tags, as in JSON Lines."
            )
        if empty := [self.source(index) for index, example in enumerate(examples) if not example.text]:
            warn(f"Kept {counted(len(empty), 'text')} with nothing in it: {listed(empty)}.")


def labels_in(examples: Iterable[Example]) -> list[Label]:
    """Returns the examples' distinct labels, sorted.

    `1` and `"1"` are one label, since one split may come from JSON and another from CSV.
    """
    labels = {str(example.label): example.label for example in examples if example.label is not None}
    names = sorted(labels, key=lambda name: (len(name) if name.isdecimal() else 0, name))  # 9 before 10
    return [labels[name] for name in names]


def _are_tags(labels: Sequence[Label]) -> bool:
    """Returns whether the labels look like a tagger's tags.

    A row may have one tag, or several with spaces between them or as a printed list.
    """
    words = [word for label in labels[:100] for word in re.findall(r"[^\s,'\"\[\]]+", str(label))]
    return "O" in words and marks_entities(words)


def tags_in(examples: Iterable[Example]) -> list[str]:
    return sorted({tag for example in examples for tag in example.tags or ()})
