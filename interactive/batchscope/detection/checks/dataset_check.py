"""Checks every image and annotation of a dataset, and reports one fault for each kind of problem."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from hashlib import blake2b
from itertools import compress
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from ...data.sources import innermost, source_of
from ...utils.display import views
from ...utils.errors import DatasetError
from ...utils.fault import MOST_SAMPLES, Fault
from ...utils.messages import counted, error_text, shortened
from ...utils.sample_ref import SampleRef
from ...values import drawing
from ...values.depiction import Depiction
from ..folders.folder import AnnotatedFolder
from ..images import read_image
from ..samples import GroundTruth, clipped, has_area, truth_of
from .box_statistics import AnchorConfig, BoxStatistics
from .problems import HEADLINES, AnnotatedImage, Problem, find_problems, similar_names

_ERROR_KINDS = ("refused", "image")
_CHUNK_SIZE = 64


class _ReadSample(NamedTuple):
    """What reading one sample gave. `digest` is a hash of its pixels."""

    truth: GroundTruth
    digest: bytes
    splits: list[str]
    annotated: AnnotatedImage | None


class DatasetCheck:
    """A check of datasets of `Sample`s, given by split.

    For a dataset that `load` returned, the annotation files are checked too.
    """

    def __init__(
        self, splits: Mapping[str, Any], classes: Sequence[str], anchor_config: AnchorConfig | None
    ) -> None:
        self._splits, self.statistics = splits, BoxStatistics(classes, anchor_config)
        self._notes: defaultdict[str, dict[str, None]] = defaultdict(dict)
        self._samples: defaultdict[str, dict[SampleRef, None]] = defaultdict(dict)
        self._pictures: dict[str, Callable[[], Image.Image]] = {}
        self._first_by_digest: dict[bytes, tuple[str, list[str]]] = {}
        self._spellings: Counter[str] = Counter()  # of the boxes that the statistics count
        self._folders: dict[AnnotatedFolder, Any] = {}  # one dataset of each folder

    def run(self, advance: Callable[[int], object]) -> "DatasetCheck":
        """Reads and checks every sample, and calls `advance` with each number of samples done."""
        with ThreadPoolExecutor() as threads:  # decoding frees the interpreter's lock
            for split, dataset in self._splits.items():
                map_samples = threads.map if _is_from_folder(innermost(dataset, 0)[0]) else map
                for first in range(0, len(dataset), _CHUNK_SIZE):
                    indices = range(len(dataset))[first : first + _CHUNK_SIZE]
                    samples = [SampleRef(index, source_of(dataset, index), split) for index in indices]
                    for sample, read in zip(samples, map_samples(self._read, samples), strict=True):
                        self._check_sample(sample, read)
                    advance(len(samples))
        self._check_folders()
        return self

    def faults(self, with_pictures: bool = True) -> list[Fault]:
        faults = []
        for kind, headline in HEADLINES.items():
            if not (notes := tuple(self._notes[kind])):
                continue
            if len(notes) > MOST_SAMPLES:
                notes = (*notes[:MOST_SAMPLES], f"and {counted(len(notes) - MOST_SAMPLES, 'other')}")
            draw = self._pictures.get(kind) if with_pictures else None
            faults.append(
                Fault(
                    kind=kind,
                    severity="error" if kind in _ERROR_KINDS else "warning",
                    headline=headline,
                    samples=tuple(self._samples[kind]),
                    notes=notes,
                    picture=drawing.as_jpeg(draw()) if draw else "",
                )
            )
        return faults

    def _read(self, sample: SampleRef) -> _ReadSample | Exception:
        dataset = self._splits[sample.split]
        base, index = innermost(dataset, sample.index)
        try:
            item, splits = dataset[sample.index], [sample.split]
            digest = blake2b(np.ascontiguousarray(item.image).data, digest_size=16).digest()
            if not _is_from_folder(base):
                return _ReadSample(truth_of(item), digest, splits, None)
            self._folders[base._folder], row = base, base._rows[index]
            if len(self._splits) == 1:
                splits = [name for name, mask in base._folder.splits.items() if mask[row]] or ["boxes"]
            return _ReadSample(truth_of(item), digest, splits, base._annotated(index))
        except Exception as error:  # reported as a fault
            return error

    def _check_sample(self, sample: SampleRef, read: _ReadSample | Exception) -> None:
        """Adds a sample's boxes to the statistics, and notes its problems."""
        if isinstance(read, Exception):
            text = shortened(str(read), 1000) if type(read) is DatasetError else error_text(read)
            self._add(Problem("image", text), sample)
            return
        self.statistics.add(PurePath(sample.source).name, read.splits, read.truth)
        if read.annotated:
            names, header, boxes = (
                read.annotated.annotation.names,
                read.annotated.header,
                read.annotated.boxes,
            )
            self._spellings.update(
                list(compress(names, has_area(clipped(boxes, *header.size)))) * len(read.splits)
            )
            for problem in find_problems(read.annotated):
                self._add(problem, sample, read.annotated)
        source, splits = self._first_by_digest.setdefault(read.digest, (sample.source, read.splits))
        if len(both := list(dict.fromkeys([*splits, *read.splits]))) > 1 and "boxes" not in both:
            same = "" if source == sample.source else f" and {sample.source}"
            self._add(Problem("shared", f"in {' and '.join(both)}: {source}{same}"), sample, read.annotated)

    def _check_folders(self) -> None:
        """Notes the problems that belong to no single sample."""
        spellings: dict[str, int] = {}
        for folder, dataset in self._folders.items():
            spellings |= {name: self._spellings[name] for name in dataset._spellings()}
            for kind, lines in folder.problems.items():
                self._notes[kind].update(dict.fromkeys(lines))
            self._notes["refused"].update(dict.fromkeys(map(str, folder.errors)))
        self._notes["spelling"] = dict.fromkeys(similar_names(Counter(spellings)))
        self._notes["unseen"] = dict.fromkeys(self.statistics.missing_in_train())

    def _add(self, problem: Problem, sample: SampleRef, annotated: AnnotatedImage | None = None) -> None:
        self._notes[problem.kind][problem.text] = self._samples[problem.kind][sample] = None
        if annotated is not None:
            self._pictures.setdefault(problem.kind, lambda: _picture(annotated, problem.box))


def check_datasets(
    splits: Mapping[str, Any],
    classes: Sequence[str] | None = None,
    anchor_config: AnchorConfig | None = AnchorConfig(),  # noqa: B008
) -> Iterator[Fault | Depiction]:
    """Yields the faults and statistics for `bs.check`, which itself reports unreadable samples."""
    if classes is None:
        classes = innermost(splits["train"], 0)[0].classes
    with views().progress("Checking the annotations", sum(map(len, splits.values()))) as advance:
        check = DatasetCheck(splits, classes, anchor_config).run(advance)
    yield from (fault for fault in check.faults() if fault.kind != "image")
    plot = check.statistics.picture()
    yield Depiction((plot,) if plot else (), (check.statistics.text(),))


def _is_from_folder(dataset: Any) -> bool:
    return isinstance(getattr(dataset, "_folder", None), AnnotatedFolder)


def _picture(annotated: AnnotatedImage, box: int | None) -> Image.Image:
    """Draws an image's boxes, with the faulty one in red."""
    mode = "upright" if annotated.header.is_turned else "stored"
    image = Image.fromarray(read_image(annotated.image, mode))
    order = sorted(range(len(annotated.boxes)), key=lambda each: each != box)
    captions = [f"box {each + 1}" if each == box else "" for each in order]
    colours = [drawing.RED if box in (each, None) else drawing.GREY for each in order]
    return drawing.with_boxes(image, annotated.boxes[order], captions, colours)
