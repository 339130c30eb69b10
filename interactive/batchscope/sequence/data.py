"""The text dataset, which is read from a file or a table, or built from lists in memory."""

import copy
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..utils.errors import DatasetError
from ..utils.fault import Fault
from ..utils.messages import counted, listed, warn
from .chats import ChatDataset
from .examples import Example, Label, label_names, whole_text
from .file_dataset import FileDataset
from .formats import holds_chats, read_rows
from .formats.frames import is_a_table, rows_of_table
from .formats.rows import Column, Columns, TextRow
from .reading import Reading
from .tags import marks_entities


def load(
    path: Any,
    *,
    text: Column | tuple[Column, Column] = None,
    label: Column = None,
    features: Column = None,
    encoding: str = "utf-8",
    format: str | None = None,
    pairs: bool | None = None,
    label_type: str | None = None,
) -> Any:
    """Reads labelled texts or chats, from a file, a DataFrame or a Hugging Face dataset.

    A file may be CSV, TSV, Excel, Parquet, JSON, `text<TAB>label`, fastText's `__label__` lines or CoNLL.

    Args:
        text, label, features: A column's name or, in a file with no header, its number from 0.
            By default, the usual names are looked for. `text` may be two columns, for pairs of texts.
            In CoNLL, `label` may name a comment, such as "intent".
        format: "table", "jsonl", "fasttext", "conll" or "chat". By default, it is detected.
        pairs, label_type: As for `dataset`.
    """
    if isinstance(text, tuple | list) and len(text) != 2:
        raise ValueError(f"`text` must be one column or two, not {text!r}.")
    first, second = text if isinstance(text, tuple | list) else (text, None)
    columns, reading = Columns(first, label, features, second), Reading(pairs, label_type)
    if is_a_table(path):
        return TextDataset(partial(_as_given, list(rows_of_table(path, columns))), None, reading)
    file = Path(path).expanduser().absolute()
    if format == "chat" or (
        format in (None, "jsonl") and columns == Columns() and holds_chats(file, encoding)
    ):
        return ChatDataset(file, encoding)
    return TextDataset(partial(read_rows, file, columns, encoding, format), file, reading)


def as_dataset(data: Any) -> Any:
    """Loads a DataFrame or a Hugging Face dataset, and returns anything else as it is."""
    return load(data) if is_a_table(data) else data


def dataset(
    texts: Iterable[Any],
    labels: Iterable[Any],
    features: Iterable[Any] | None = None,
    *,
    pairs: bool | None = None,
    label_type: str | None = None,
) -> "TextDataset":
    """Builds a text dataset from lists in memory.

    Args:
        texts: Each is a string, a list of tokens, or a pair of strings.
        pairs: Whether two strings are a pair of texts, and not two tokens. By default, it is detected.
        label_type: "class", "number", "multi_label" or "tags". By default, it is detected.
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
    return TextDataset(partial(_as_given, rows), None, Reading(pairs, label_type))


def _as_given(rows: list[TextRow]) -> list[TextRow]:
    return rows


class TextDataset(FileDataset[Example]):
    """A dataset of `Example`s."""

    def __init__(self, read: Callable[[], Iterable[TextRow]], file: Path | None, reading: Reading) -> None:
        self._read, self._reading = read, reading
        super().__init__(file)

    def __repr__(self) -> str:
        labels, tags = labels_in(self), tags_in(self)
        kinds = [f"{counted(len(labels), 'class', 'classes')} ({listed(labels)})"] if labels else []
        kinds += [f"{counted(len(tags), 'tag')} ({listed(tags)})"] if tags else []
        if self._reading.label_type == "number":
            kinds = [f"numbers from {min(labels):.4g} to {max(labels):.4g}"]
        kinds += ["several to a text"] * (self._reading.label_type == "multi_label")
        return (
            f"<Dataset: {', '.join([counted(len(self), 'pair' if self._reading.pairs else 'text'), *kinds])}>"
        )

    @property
    def classes(self) -> Sequence[Label]:
        """The dataset's tags if it has any, and otherwise its labels, sorted."""
        return [] if self._reading.label_type == "number" else tags_in(self) or labels_in(self)

    def written_label(self, index: int) -> str:
        """Returns a sample's label as the file has it, with any spaces around it."""
        return self._padded.get(self._lines[index], str(self[index].label))

    @staticmethod
    def checks(dataset: Any) -> Iterator[Fault]:
        """Yields the warnings that `bs.check` adds for this dataset, or for a `Subset` of it."""
        from .checks import check_labels  # only now, since it imports torch

        return check_labels({"train": dataset})

    def _as_first_read(self) -> "TextDataset":
        """Returns the dataset as format 1 read it."""
        first = copy.copy(self)
        first._reading = Reading(is_first=True)
        if isinstance(read := self._read, partial) and read.func is read_rows:
            first._read = partial(
                read_rows, read.args[0], replace(read.args[1], finds_pairs=False), *read.args[2:]
            )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # they have been given
            first._read_file()
        return first

    def _text_of(self, example: Example) -> str:
        return whole_text(example)

    def _strata(self) -> list[str]:
        """Returns each sample's rarest class or tag, or the tenth of the numbers in which its own lies."""
        if self._reading.label_type == "number":
            ranks = np.argsort(np.argsort(np.array([each.label for each in self]), kind="stable"))
            return list(map(str, ranks * min(10, max(len(self) // 10, 1)) // len(self)))
        counts = Counter(name for each in self for name in set(label_names(each)))
        return [min(label_names(each), key=lambda name: (counts[name], name), default="") for each in self]

    def _load(self) -> None:
        rows, examples, lines, padded, unlabelled = list(self._read()), list[Example](), [], {}, []
        reading = self._reading.for_rows(rows, str(self._file or "the data"))
        for row in rows:
            try:
                example = reading.example(row)
            except ValueError as error:
                raise DatasetError(f"{self._place(row.line)}: {error}.") from None
            if example.label is None and example.tags is None and example.labels is None:
                unlabelled.append(self._place(row.line))
                continue
            if isinstance(row.label, str) and row.label != example.label:
                padded[row.line] = row.label
            example.label = row.sentence_label or example.label
            examples.append(example)
            lines.append(row.line)
        if not examples:
            raise DatasetError(f"{self._file or 'The data'} holds no labelled text.")
        self._reading, self._examples, self._lines, self._padded = reading, examples, lines, padded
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
    given = (label for example in examples for label in [*(example.labels or ()), example.label])
    labels: dict[str, Any] = {str(label): label for label in given if label is not None}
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
