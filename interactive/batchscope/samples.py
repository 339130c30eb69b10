"""A sample's identity: its place in a data set, and where its owner would look for it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class SampleRef:
    index: int
    source: str
    split: str = "train"

    def __str__(self) -> str:
        return self.source


def samples_in(record: Mapping[str, Any]) -> list[SampleRef]:
    return [SampleRef(**sample) for sample in record["samples"]]
