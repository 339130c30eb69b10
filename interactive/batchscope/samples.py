"""A sample's identity: its place in a data set, and where its owner would look for it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SampleRef:
    index: int
    source: str
    split: str = "train"

    def __str__(self) -> str:
        return self.source
