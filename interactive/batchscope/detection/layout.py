"""Finds what is in a data folder: which files make a split, and which image each describes."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

from ..errors import DatasetError
from ..notices import counted, listed, warn
from .annotations import Annotation
from .images import SUFFIXES

_MOST_FILES = 5_000_000
_SPLITS = {"train": ("train", "training"), "val": ("val", "valid", "validation"), "test": ("test", "testing")}
_IMAGE_FOLDERS = ("jpegimages", "images")


class Layout:
    def __init__(self, root: Path) -> None:
        if not root.is_dir():
            raise (DatasetError if root.exists() else FileNotFoundError)(f"{root} is not a folder.")
        self.root, self._files = root, _files_in(root)
        self.xml_files = [file for file in self._files if file.suffix.lower() == ".xml"]
        self._images: defaultdict[str, list[Path]] = defaultdict(list)
        for file in self._files:
            if file.suffix.lower() in SUFFIXES:
                self._images[file.stem].append(file)
        self._lists = [file for file in self._files if _is_split_list(file)]

    def contents(self) -> str:
        kinds = Counter(file.suffix.lower() or "other" for file in self._files).most_common(5)
        return ", ".join(counted(number, f"{kind} file") for kind, number in kinds) or "no files"

    def split(self, name: str, annotations: Sequence[Annotation]) -> list[Annotation]:
        """Those that `ImageSets/Main/<name>.txt` lists, or else those in a folder of that name."""
        usual = next((names for names in _SPLITS.values() if name.lower() in names), ())
        for spelling in (name.lower(), *usual):
            if lists := [file for file in self._lists if file.stem.lower() == spelling]:
                return [found for file in lists for found in _listed_in(file, annotations)]
            if inside := [found for found in annotations if spelling in self._folders_above(found.file)]:
                return inside
        folders = {folder for found in annotations for folder in self._folders_above(found.file)}
        known = {file.stem for file in self._lists} | (folders & {n for ns in _SPLITS.values() for n in ns})
        has = f"It has: {listed(sorted(known, key=lambda n: (len(n), n)), 8)}" if known else _NO_SPLITS
        raise DatasetError(f"{self.root} has no split {name!r}. {has}.")

    def image_of(self, annotation: Annotation) -> Path | None:
        """By the annotation file's own name first: renaming a pair of files leaves <filename> stale."""
        file = annotation.file
        named = Path(annotation.image_name).stem
        candidates = self._images.get(file.stem) or self._images.get(named)
        if not candidates or len(candidates) == 1:
            return candidates[0] if candidates else None

        def nearness(image: Path) -> tuple[int, int, bool, bool]:
            folders = self._folders_above(image)
            return (
                len(Path(os.path.commonpath([image, file])).parts),
                len({*folders} & {*self._folders_above(file)}),  # images/train, beside labels/train
                any(folder in _IMAGE_FOLDERS for folder in folders),  # not a mask of the same name
                image.name == annotation.image_name,
            )

        best, second = sorted(candidates, key=nearness, reverse=True)[:2]
        if nearness(best) == nearness(second):
            raise DatasetError(f"{file} could describe {best} or {second}. Move or rename the wrong one.")
        return best

    def _folders_above(self, file: Path) -> list[str]:
        return [part.lower() for part in file.parts[len(self.root.parts) : -1]]


_NO_SPLITS = "It has neither lists in ImageSets/Main nor folders such as train and val: leave `split` out"


def _files_in(root: Path) -> list[Path]:
    files: list[Path] = []
    visited = set()
    for folder, folders, names in os.walk(root, followlinks=True):
        if (real := os.path.realpath(folder)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        files += [Path(folder, name) for name in sorted(names) if not name.startswith(".")]
        if len(files) > _MOST_FILES:
            raise DatasetError(
                f"{root} holds more than {_MOST_FILES:,} files. Give the data set's own folder."
            )
    return files


def _is_split_list(file: Path) -> bool:
    folders = [part.lower() for part in file.parts[-3:-1]]
    return file.suffix.lower() == ".txt" and (
        folders == ["imagesets", "main"] or folders[-1:] == ["imagesets"]
    )


def _listed_in(file: Path, annotations: Sequence[Annotation]) -> list[Annotation]:
    try:
        lines = file.read_text("utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise DatasetError(f"{file} is not UTF-8 text. Save it as UTF-8.") from error
    home = next(folder for folder in file.parents if folder.name.lower() == "imagesets").parent
    by_name: defaultdict[str, list[Annotation]] = defaultdict(list)
    for annotation in annotations:
        if annotation.file.parts[: len(home.parts)] == home.parts:
            by_name[annotation.file.stem].append(annotation)
    found, missing = [], []
    for number, line in enumerate(map(str.strip, lines), 1):
        if matches := _matching(line, by_name):
            if len(matches) > 1:
                raise DatasetError(
                    f"{file}, line {number}: {line!r} could be {listed([m.file for m in matches])}."
                )
            found += matches
        elif line:
            missing.append(f"{line!r} (line {number})")
    if missing:
        problem = f"{file} lists {counted(len(missing), 'image')} with no annotation file: {listed(missing)}."
        if not found:
            raise DatasetError(problem)
        warn(f"{problem} Those are left out.")
    return found


def _matching(line: str, by_name: dict[str, list[Annotation]]) -> list[Annotation]:
    """A line is an image's name, perhaps with its folder or its suffix."""
    path = PureWindowsPath(line)
    matches = by_name.get(path.name) or by_name.get(path.stem) or []
    in_folder = [match for match in matches if match.file.parent.name == path.parent.name]
    return in_folder or matches
