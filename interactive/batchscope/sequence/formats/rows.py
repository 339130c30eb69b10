"""What all text formats share: reading a file's lines, finding its columns, and the row that they yield."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ...utils.errors import DatasetError
from ...utils.messages import listed

Column = str | int | None

_MAX_FILE_BYTES = 2**31
_NOT_TEXT = (".xlsx", ".xls", ".ods", ".parquet", ".zip", ".gz")
# The usual names of each column, the likeliest first.
_USUAL_NAMES = {
    "text": "text tokens sentence words query question utterance review content message comment tweet "
    "body text_a 文本 句子 内容 评论",
    "label": "label ner_tags labels tags category class intent sentiment target topic 标签 类别 分类",
    "features": "features 特征",
}
_PAIRS = (("source", "target"), ("src", "tgt"), ("input", "output"), ("input", "target"))
_OF_PAIRS = ("is_duplicate", "score", "similarity")  # more names of a label
_TWO_TEXTS = [
    pair.split("+")
    for pair in [
        "text_a+text_b",
        "text1+text2",
        "text_1+text_2",
        "sentence1+sentence2",
        "sentence_a+sentence_b",
        "question1+question2",
        "premise+hypothesis",
        "question+sentence",
        "question+passage",
        "query+passage",
        "query+title",
        "query+document",
    ]
]


class Classes(list[str]):
    """A text's several labels, in a format that has no tags."""


class TextRow(NamedTuple):
    """One sample as a file has it, with the line on which it starts."""

    line: int
    text: Any
    label: Any
    features: Any = None
    sentence_label: str | None = None  # a class for the whole sentence, when `label` holds its tags
    second: Any = None  # the second text of a pair

    @classmethod
    def of(cls, line: int, cells: Mapping[str, Any]) -> "TextRow":
        """Builds a row from its cells by role."""
        return cls(
            line, cells.get("text"), cells.get("label"), cells.get("features"), None, cells.get("second")
        )


@dataclass(frozen=True)
class Columns:
    """The columns that the user asked for, each by name or number. `None` stands for the usual names."""

    text: Column = None
    label: Column = None
    features: Column = None
    second: Column = None
    finds_pairs: bool = True  # of texts, by their usual names

    @property
    def by_role(self) -> dict[str, Column]:
        return {role: getattr(self, role) for role in ("text", "label", "features", "second")}

    @property
    def are_numbered(self) -> bool:
        return isinstance(self.text, int) or isinstance(self.label, int)

    def find(self, header: Sequence[str]) -> dict[str, int]:
        """Returns the index of each column that `header` has, ignoring case and surrounding spaces."""
        names, found = [name.strip().casefold() for name in header], {}
        for text, label in _PAIRS if self == Columns() else ():
            if set(names) - {"id", ""} == {text, label}:  # beside other columns, they may mean anything
                return {"text": names.index(text), "label": names.index(label)}
        for role, given in self.by_role.items():
            wanted = _USUAL_NAMES.get(role, "").split() if given is None else [str(given).strip().casefold()]
            if indices := [names.index(name) for name in wanted if name in names]:
                found[role] = header.index(given) if given in header else indices[0]
        for pair in _TWO_TEXTS if self.text is None and self.finds_pairs else ():
            if set(pair) <= set(names) - {names[found["label"]] if "label" in found else ""}:
                scores = [names.index(name) for name in _OF_PAIRS if name in names and self.label is None]
                found = dict(zip(["label"], scores, strict=False)) | found
                return found | {"text": names.index(pair[0]), "second": names.index(pair[1])}
        return found

    def missing(self, found: dict[str, int]) -> list[str]:
        """Returns the roles that are not `found`, of the text, the label and any that was asked for."""
        asked = (
            role for role, given in self.by_role.items() if given is not None or role in ("text", "label")
        )
        return [role for role in asked if role not in found]

    def not_found(self, where: object, header: Sequence[str], advice: str = "") -> DatasetError:
        """Returns the error for a `header` that lacks a needed column."""
        missing = self.missing(self.find(header))
        wanted = " or ".join(
            repr(given) if (given := getattr(self, role)) else f"for the {role}" for role in missing
        )
        arguments = dict.fromkeys(f"`{role.replace('second', 'text')}=`" for role in missing)
        return DatasetError(
            f"{where} has no column {wanted}. "
            f"Its columns are: {listed([repr(name[:40]) for name in header], 20)}. "
            f"Name the right {'ones' if len(missing) > 1 else 'one'} with {' and '.join(arguments)}{advice}."
        )


def read_lines(file: Path, encoding: str) -> list[str]:
    """Reads a text file's lines, split as an editor splits them.

    `str.splitlines` would also break at characters that texts contain.
    """
    if file.is_dir():
        names = sorted(each.name for each in file.iterdir())
        raise DatasetError(f"{file} is a folder. Give one of its files: {listed(names)}.")
    if file.suffix.lower() in _NOT_TEXT:
        raise DatasetError(f"{file} is not a text file. Unpack it, or save it as CSV in UTF-8.")
    if (size := file.stat().st_size) > _MAX_FILE_BYTES:
        raise DatasetError(
            f"{file} has {size >> 20:,} MB. A text file may have {_MAX_FILE_BYTES >> 20:,} MB."
        )
    content = file.read_bytes()
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        raise _not_text(file, content[: error.start].decode(encoding, "replace"), encoding) from None
    if "\0" in text:  # as UTF-16 has
        raise _not_text(file, text.partition("\0")[0], encoding)
    return [line.removeprefix("\ufeff") for line in _split(text)]  # concatenated files each bring a BOM


def _not_text(file: Path, valid_start: str, encoding: str) -> DatasetError:
    """Returns the error for a file that is not text in this encoding after `valid_start`."""
    return DatasetError(
        f"{file}, line {len(_split(valid_start))}, is not {encoding.upper()} text. Save it as UTF-8, or "
        'give its encoding: encoding="latin-1", "gb18030" or "utf-16", for instance.'
    )


def _split(text: str) -> list[str]:
    return text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
