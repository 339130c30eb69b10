"""The files beside the labels that name classes and splits: Ultralytics', Darknet's and Paddle's."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from ....errors import DatasetError
from ..tree import Tree, folder_of, shared_depth, usual_name
from .parsing import lines_in

_NAME_LISTS = re.compile(
    r"(^|/)(classes|labels|label_list|class_names)\.txt$|\.(names|labels)$", re.IGNORECASE
)
_SPLITS = ("train", "val", "test")


@dataclass
class DataFile:
    """A `data.yaml`, or Darknet's `obj.data`."""

    names: list[str] | None = None
    splits: dict[str, list[str]] = field(default_factory=dict)  # folders or list files, as written
    home: str = ""
    has_keypoints: bool = False


class Settings:
    def __init__(self, tree: Tree, chosen: Path | None) -> None:
        """It keeps nothing of the tree but these few paths."""
        files = sorted(
            tree.with_suffix(".yaml", ".yml", ".data"),
            key=lambda file: (file.count("/"), not file.endswith("data.yaml")),
        )
        self._root, self._data_files = tree.root, [chosen] if chosen else [tree.root / file for file in files]
        self._lists = [
            file for file in tree.with_suffix(".names", ".labels", ".txt") if _NAME_LISTS.search(file)
        ]
        self._nearest: dict[str, list[str] | None] = {}

    @cached_property
    def data(self) -> DataFile:
        """Of several, the topmost, and `data.yaml` before others."""
        return next(filter(None, map(read_data_file, self._data_files)), DataFile())

    def is_a_name_list(self, file: str) -> bool:
        return bool(_NAME_LISTS.search(file))

    def names_for(self, file: str) -> list[str] | None:
        """labelImg writes a list into each folder, and their orders may differ."""
        if self.data.names or not self._lists:
            return self.data.names
        if (folder := folder_of(file)) not in self._nearest:
            path = self._root / max(
                self._lists, key=lambda each: (shared_depth(each, file), -each.count("/"))
            )
            self._nearest[folder] = [name for _, name in lines_in(path.read_bytes(), path)] or None
        return self._nearest[folder]


def read_data_file(path: Path) -> DataFile | None:
    """`None` for a file of another kind, such as a model's configuration."""
    if path.stat().st_size > 2**24:
        return None
    content = path.read_bytes()
    if not re.search(rb"(?m)^\W*(names|train)\s*[:=]", content):
        return None
    if path.suffix.lower() == ".data":
        pairs = (line.partition("=") for _, line in lines_in(content, path))
        return DataFile(splits=_splits({key.strip(): value.strip() for key, _, value in pairs}))
    try:
        found = yaml.load(content, yaml.BaseLoader)  # all as text, or a class called "no" would be False
    except (yaml.YAMLError, RecursionError) as error:
        raise DatasetError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(found, dict) or not isinstance(found.get("names"), list | dict):
        return None
    return DataFile(
        _names(found["names"], path), _splits(found), str(found.get("path", "")), "kpt_shape" in found
    )


def _names(given: Any, path: Path) -> list[str]:
    numbered = (
        dict(enumerate(given))
        if isinstance(given, list)
        else {int(key) if key.isdecimal() else -1: name for key, name in given.items()}
    )
    if not all(0 <= key < 100_000 and isinstance(name, str) for key, name in numbered.items()):
        raise DatasetError(
            f"{path}: `names` must be a list of names, or give each its number, as in `0: cat`."
        )
    return [numbered.get(label) or str(label) for label in range(max(numbered, default=-1) + 1)]


def _splits(found: dict[str, Any]) -> dict[str, list[str]]:
    given = {usual_name(key): [value] if isinstance(value, str) else value for key, value in found.items()}
    return {
        name: [each for each in given[name] if each and isinstance(each, str)]
        for name in _SPLITS
        if name in given
    }
