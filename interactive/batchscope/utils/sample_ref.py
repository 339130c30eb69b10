"""A reference to a sample, as faults and inspectors give it to the user."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from .messages import printable


@dataclass(frozen=True)
class SampleRef:
    """A sample's index in its dataset, its source (such as a file) and its split."""

    index: int
    source: str
    split: str = "train"

    def __str__(self) -> str:
        return printable(self.source)


def has_no_file(sample: SampleRef) -> bool:
    """Whether the sample's source is only its index, since its dataset names no file for it."""
    return re.fullmatch(r"sample \d+( of .+)?", sample.source) is not None


def short_names(sources: Sequence[str], classes: Collection[str] = ()) -> list[str]:
    """Returns each source without its path. It keeps the last folder if those differ or are classes."""
    paths = [re.split(r"[\\/]", source)[-2:] for source in sources]
    folders = {path[0] for path in paths if len(path) == 2}
    keeps_folder = len(folders) > 1 or not folders.isdisjoint(classes)
    return ["/".join(path) if keeps_folder else path[-1] for path in paths]
