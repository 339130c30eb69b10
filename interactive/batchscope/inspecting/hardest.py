"""A data set ranked by loss, which puts wrong labels near the top."""

from typing import TYPE_CHECKING

import numpy as np

from .. import display
from ..notices import counted, listed
from ..reading.order import Request, in_turn
from ..reading.rereading import rebuild
from ..samples import SampleRef
from ..tables import table
from ..values.depiction import Depiction
from .losses import sample_losses
from .rows import Rows
from .text import Inspector

if TYPE_CHECKING:
    from ..training.replay import Replay


class Ranking(Inspector):
    """`samples` and their `losses`, the hardest first. A loss that is not finite counts as hardest."""

    about_losses = "Losses are worked out with the current weights."

    def __init__(self, replay: "Replay", count: int | None, split: str) -> None:
        self._replay, self._reader = replay, replay.plain_reader(split)
        size, found = len(self._reader.dataset), dict[int, float]()
        with replay.turn(), display.progress("Ranking", size) as advance:
            for request in in_turn(size, replay.samples_per_pass):
                with replay.reading():
                    rebuilt = rebuild(self._reader, request, request.parts[0])
                losses = sample_losses(replay, self._reader, request, rebuilt)
                found.update((index, loss) for (_, index), loss in losses.items())
                advance(len(request.indices))
        indices = np.array(list(found), int)[hardest_first(np.array(list(found.values())))][:count].tolist()
        self.samples: tuple[SampleRef, ...] = tuple(map(self._reader.refer, indices))
        self.losses = np.array([found[index] for index in indices])
        self.title = f"The hardest {len(indices):,} of {counted(size, 'sample')} in {split}"
        failed = [self._reader.refer(index) for index in range(size) if index not in found]
        self.warnings = (f"These raise an error, and are not ranked: {listed(failed)}.",) * bool(failed)

    def depict(self, row: int) -> Depiction:
        index = self.samples[row].index
        request = Request(0, 0, [[(index, index)]])
        with self._replay.reading():
            rebuilt = rebuild(self._reader, request, request.parts[0])
        if not rebuilt.samples:
            return Depiction(text=("It can't be read any more.",))
        return self._replay.depict(Rows(self._replay, self._reader, rebuilt).forms(0))

    def __str__(self) -> str:
        rows = [
            (f"{loss:.4g}", sample.source) for sample, loss in zip(self.samples, self.losses, strict=True)
        ]
        return "\n".join(
            [f"{self.title}. {self.about_losses}", *self.warnings, *table([("loss", "source"), *rows])]
        )


def hardest_first(losses: np.ndarray) -> np.ndarray:
    return np.argsort(-np.nan_to_num(losses, nan=np.inf, posinf=np.inf), kind="stable")
