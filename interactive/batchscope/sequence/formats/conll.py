"""CoNLL: a token on each line with its columns, and a blank line after each sentence."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from ...errors import DatasetError
from ...notices import listed
from .rows import Columns, Row

_COMMENT = re.compile(r"#\s*([\w.-]+)\s+=\s?(.*)")
_TAG = re.compile(r"O|[BIESLUM][-_].+|[BIES]")
_SENTENCE_LABELS = ("label", "intent", "category")
_UNIVERSAL = 10  # columns, of which the fourth is the part of speech


@dataclass
class _Sentence:
    line: int = 0
    rows: list[list[str]] = field(default_factory=list)
    comments: dict[str, str] = field(default_factory=dict)


def has_tags(lines: list[str]) -> bool:
    """Whether the last column has tags such as `B-PER`."""
    ends = [
        line.split()[-1] for line in islice((line for line in lines if line.strip() and line[0] != "#"), 2000)
    ]
    tags = [end for end in ends if _TAG.fullmatch(end)]
    return len(tags) >= 0.9 * len(ends) and any(len(tag) > 2 for tag in tags)


def read(file: Path, lines: list[str], columns: Columns) -> Iterator[Row]:
    sentences = list(_sentences(file, lines))
    if not sentences:
        return
    width = len(sentences[0].rows[0])
    is_numbered = width > 2 and all(
        sentence.rows[0][0] in ("0", "1") and sentence.rows[-1][0].isdecimal() for sentence in sentences
    )
    token = columns.text if isinstance(columns.text, int) else int(is_numbered)
    tag = (
        columns.label
        if isinstance(columns.label, int)
        else 3
        if is_numbered and width == _UNIVERSAL
        else width - 1
    )
    if not (-width <= token < width and -width <= tag < width):
        raise DatasetError(
            f"{file} has {width} columns, so `text` and `label` must be from 0 to {width - 1}."
        )
    for sentence in sentences:
        tokens, comments = [row[token] for row in sentence.rows], sentence.comments
        if not isinstance(columns.label, str):
            label = next((comments[name] for name in _SENTENCE_LABELS if name in comments), None)
            yield Row(sentence.line, tokens, [row[tag] for row in sentence.rows], sentence_label=label)
        elif columns.label in comments or columns.label in sentences[0].comments:
            yield Row(
                sentence.line, comments.get(str(columns.text or "text"), tokens), comments.get(columns.label)
            )
        else:
            raise DatasetError(
                f"{file} has no comment `# {columns.label} = …`. It has: {listed(list(comments)) or 'none'}. "
                "A column is given by its number, from 0."
            )


def _sentences(file: Path, lines: list[str]) -> Iterator[_Sentence]:
    plain = [line for line in lines if line.strip() and line[0] != "#"]
    separator = "\t" if sum("\t" in line.strip() for line in plain) * 2 > len(plain) else None
    widths = Counter(len(_cells(line, separator)) for line in plain)
    width, sentence = max(widths, key=widths.__getitem__, default=2), _Sentence()
    for number, line in enumerate([*lines, ""], 1):
        cells = _cells(line, separator)
        if not line.strip() or cells[0] == "-DOCSTART-":
            yield from [sentence] if sentence.rows else ()
            sentence = _Sentence()
        elif comment := _COMMENT.fullmatch(line):
            sentence.comments[comment[1]] = comment[2].strip()
        elif len(cells) == width > 1:  # a token may start with "#" too
            if width != _UNIVERSAL or not re.fullmatch(r"\d+[-.]\d+", cells[0]):  # which spans real tokens
                sentence.line = sentence.line or number
                sentence.rows.append(cells)
        elif line[0] != "#" or sentence.rows:
            raise DatasetError(
                f"{file}, line {number}, has {len(cells)} of the {max(width, 2)} columns that a token needs: "
                f"{line[:80]!r}."
            )


def _cells(line: str, separator: str | None) -> list[str]:
    cells = [cell.strip() or cell for cell in line.rstrip().split(separator)]
    return [line[0], *cells] if len(cells) == 1 and line[:1].isspace() else cells  # the token is a space
