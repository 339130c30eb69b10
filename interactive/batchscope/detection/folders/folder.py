"""Opens a folder: lists its files, detects their format, pairs them with images and selects the split."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...utils.errors import DatasetError
from ...utils.messages import counted, listed, one_of
from ..images import File
from . import pairing
from .archives import unpacked
from .finder import ImageFinder
from .formats import FILE_PER_IMAGE, FORMATS, read_all
from .formats.configs import NAME_LIST, ConfigFiles, DataConfig, read_data_config
from .formats.tables import read_frame
from .records import AnnotationRecords
from .splits import SplitFinder, SplitLists
from .table import AnnotationTable
from .tree import STANDARD_SPLITS, FileTree, folder_of, split_in, standard_name

Problems = defaultdict[str, list[str]]

_ANNOTATION_FOLDER = re.compile(r"annotation.*|labels", re.IGNORECASE)


@dataclass(eq=False)
class AnnotatedFolder:
    """The annotations of a folder or of one of its splits, and what went wrong in reading them.

    Attributes:
        declared: The classes that the files list, with their ids in COCO.
        spellings: The number of boxes with each class name as written, in all the splits together.
        splits: For each of train, val and test, which rows of the table it has. Empty for a single split.
        problems: Lines of text about the problems that were noticed, by kind.
        errors: An error for each annotation file that can't be read.
    """

    root: Path
    format: str
    configs: ConfigFiles
    table: AnnotationTable
    declared: dict[str, int | str | None]
    spellings: Counter[str]
    splits: dict[str, np.ndarray]
    problems: Problems
    errors: list[DatasetError]

    @property
    def has_file_per_image(self) -> bool:
        return self.format in FILE_PER_IMAGE


def open_folder(
    path: Any,
    split: str | None,
    format: str | None,
    unlabelled: bool = True,
    needs_images: bool = True,
    images_at: File | None = None,
) -> AnnotatedFolder:
    """Reads the annotations at `path`. See `load` for the arguments.

    Without `needs_images`, the images of a COCO or CVAT file need not exist.
    """
    root, data_config, only = _root_of_any(path, images_at)
    tree, problems = FileTree(root), Problems(list)
    finder, configs = ImageFinder(tree), ConfigFiles(tree, data_config)
    lists = SplitLists(finder)
    if hasattr(path, "itertuples"):
        format, records = "csv", AnnotationRecords(root)
        read_frame(records, path)
    else:
        format, records = _choose_format(read_all(tree, configs, finder, only), format, tree, problems)
    if format == "voc" and records.entries:
        with suppress(DatasetError):  # the list gives only an order, and may be another tool's
            names = configs.names_for(records.entries[0].file) or ()
            records.declare(name for name in names if name in records.spellings)

    if format in FILE_PER_IMAGE:
        images, annotated = pairing.pair_single_files(records, finder, lists), len(records.entries)
        for entry, image in pairing.without_annotations(records, tree, images):
            is_unreadable = entry.file in records.stamps
            if not is_unreadable and not NAME_LIST.search(entry.file):
                records.entries.append(entry)
                images.append(image)
    else:
        images = [entry.name for entry in records.entries]
        if needs_images:
            images = pairing.pair_shared_files(records, finder)
        annotated = len(images)
        folders = set(map(folder_of, known := set(filter(None, images))))
        if split is None and only is None:
            problems["unlisted"] = [
                str(root / image)
                for image in tree.images
                if image not in known and folder_of(image) in folders
            ]

    configured = configs.data_configs if format == "yolo" else []
    splits = SplitFinder(lists, configured, records.entries, images, format not in FILE_PER_IMAGE)
    chosen = list(range(len(images))) if split is None else splits.members(split)
    if split is not None and not chosen and not records.errors:
        raise splits.error(split)
    problems["unlabelled" if unlabelled else "unlisted"] += [
        str(root / str(images[index])) for index in chosen if index >= annotated
    ]
    chosen = [index for index in chosen if unlabelled or index < annotated]
    chosen = _with_images(records, images, chosen, problems)
    chosen_images = [images[index] or "" for index in chosen]
    problems["projects"] = _projects(configured, [records.entries[index].file for index in chosen], root)
    table = AnnotationTable(records, chosen, chosen_images)
    members = {name: splits.images_in(name) for name in STANDARD_SPLITS} if split is None else {}
    masks = {name: np.array([image in own for image in chosen_images]) for name, own in members.items()}
    problems["listed"] = list(splits.missing)
    if split is not None and standard_name(split) == "val":  # as when the lists of several folds are joined
        both = splits.images_in("train").intersection(chosen_images)
        problems["shared"] = sorted(f"in train and val: {root / image}" for image in both if image)
    counts = np.bincount(np.asarray(records.names), minlength=len(records.spellings)).tolist()
    spellings = +Counter(dict(zip(records.spellings, counts, strict=True)))
    declared = records.declared_in(dict.fromkeys(records.entries[index].file for index in chosen))
    return AnnotatedFolder(root, format, configs, table, declared, spellings, masks, problems, records.errors)


def _root_of_any(source: Any, images: File | None) -> tuple[Path, Path | None, str | None]:
    """Does as `_root_of`, also for a DataFrame or a file whose `images` are in another folder."""
    is_frame = hasattr(source, "itertuples")
    if images is None and is_frame:
        raise ValueError("With a DataFrame of boxes, give the folder of its images as `images=`.")
    found = (Path(), None, "DataFrame") if is_frame else _root_of(Path(source).expanduser().absolute())
    if images is None:
        return found
    if found[2] is None or not (root := Path(images).expanduser().absolute()).is_dir():
        raise ValueError(
            "`images` must be a folder, and goes with one CSV, COCO or CVAT file, or a DataFrame."
        )
    return root, None, found[2] if is_frame else os.path.relpath(found[0] / found[2], root.resolve())


def _projects(configs: Sequence[DataConfig], files: list[str], root: Path) -> list[str]:
    """Names the YOLO projects that those annotation files are in, if they are in several."""
    counts = {
        data.folder: sum(file.startswith(f"{data.folder}/") for file in files)
        for data in configs
        if data.folder
    }
    # Each split of one project may have a copy of its config.
    lines = [
        f"{root / folder}: {counted(count, 'image')}"
        for folder, count in counts.items()
        if count and not split_in(folder)
    ]
    return lines if len(lines) > 1 else []


def _root_of(path: Path) -> tuple[Path, Path | None, str | None]:
    """Returns the dataset's folder, and the data config or the annotation file if `path` is one."""
    suffix = path.suffix.lower()
    if not path.exists():
        raise FileNotFoundError(f"There is no folder or file {path}.")
    if path.is_dir() or suffix == ".zip":
        return path if path.is_dir() else unpacked(path), None, None
    if suffix in (".json", ".xml", ".csv"):
        own = (each for each in path.parents[:2] if _ANNOTATION_FOLDER.fullmatch(each.name))
        root = next((each.parent for each in own), path.parent)
        return root, None, path.relative_to(root).as_posix()
    if suffix in (".yaml", ".yml", ".data") and (data := read_data_config(path)):
        return _root_of_splits(data, path.parent), path, None
    raise DatasetError(
        f"{path} is not a folder, a .zip, a data.yaml with `names`, or a COCO, CVAT or CSV file."
    )


def _root_of_splits(data: DataConfig, own: Path) -> Path:
    """Returns the folder that holds a data config's splits: its `own`, unless they are elsewhere."""
    written = [each for paths in data.splits.values() for each in paths]
    existing = [path.resolve() for each in written if (path := own / data.home / each).exists()]
    if data.home and existing:
        return (own / data.home).resolve()
    # Roboflow's paths start with ../, though its splits lie beside the config.
    if not existing or any((own / each.lstrip("./")).exists() for each in written):
        return own
    # Labels lie beside the `images` folder, and images beside a list.
    beside = [
        next((up for up in (path, *path.parents[:2]) if up.name == "images"), path).parent
        for path in existing
    ]
    home = Path(os.path.commonpath(beside))
    return home if all(home in (each, each.parent) for each in beside) else own


def _choose_format(
    by_format: dict[str, AnnotationRecords], format: str | None, tree: FileTree, problems: Problems
) -> tuple[str, AnnotationRecords]:
    """Picks the format to read: the one asked for, or else the one with boxes and the most images."""
    if format is not None:
        one_of(format, FORMATS, "`format`")
    found = {
        name: records
        for name, records in by_format.items()
        if format in (None, name) and (records.entries or records.errors)
    }
    if not found:
        wanted = FORMATS[format] if format else "; ".join(FORMATS.values())
        raise DatasetError(f"{tree.root} holds {tree.contents()}, but no annotations. Looked for: {wanted}.")
    if any(found[name].box_images or found[name].errors for name in found if name != "csv"):
        found.pop("csv", None)  # beside another format, a table is usually made from that
    best = max(found, key=lambda name: (bool(found[name].box_images), len(found[name].entries)))
    if others := [
        repr(name) for name in found if name != best and (found[name].box_images or name == "coco")
    ]:
        problems["formats"] = [f"{best!r} is read, and not {listed(others)}"]
    return best, found[best]


def _with_images(
    records: AnnotationRecords, images: list[str | None], chosen: list[int], problems: Problems
) -> list[int]:
    """Drops the entries that have no image. Of two files that describe one image, the first counts."""
    kept, file_of, root = [], dict[str, str](), records.root
    for index in chosen:
        entry, image = records.entries[index], images[index]
        if image is None:
            name = f" ({entry.name})" if entry.name else ""
            problems["no_image"].append(f"{root / entry.file}{name}")
        elif file_of.setdefault(image, entry.file) == entry.file:
            kept.append(index)
        else:
            problems["twice"].append(f"{root / image} is read from {file_of[image]}, not from {entry.file}")
    among = set(kept) if records.skipped_shapes else set()
    problems["shape"] = [why for index, why in records.skipped_shapes if index in among]
    return kept
