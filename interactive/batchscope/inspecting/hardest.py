"""Ranks a dataset's samples by their loss under the current weights."""

from functools import partial

import numpy as np

from ..data.reader import Reader
from ..data.rebuild import rebuild
from ..data.sampler import BatchSpec, sequential_specs
from ..replay.replay import Replay
from ..utils.display import views
from ..utils.messages import counted, listed, table
from ..values.depiction import Depiction
from ..values.token_view import Predicted
from .inspector import Inspector
from .losses import computed_again, sample_losses
from .rows import BatchRows
from .tokens import TokenPass


class Ranking(Inspector):
    """The hardest `samples` and their `losses`, highest first. A loss that is not finite ranks highest."""

    def __init__(self, replay: Replay, count: int | None, split: str) -> None:
        self._replay, self._reader = replay, replay.plain_reader(split)
        self.about_losses = f"{computed_again(replay)} {replay.caveat}".rstrip()
        size, found = len(self._reader.dataset), dict[int, float]()
        with replay.hold_model(), views().progress("Ranking", size) as advance:
            for spec in sequential_specs(size, replay.samples_per_pass):
                with replay.reading():
                    rebuilt = rebuild(self._reader, spec, spec.parts[0])
                losses = sample_losses(replay, self._reader, spec, rebuilt)
                found.update((index, loss) for (_, index), loss in losses.items())
                advance(len(spec.indices))
        indices, all_losses = list(found), np.array(list(found.values()))
        order = hardest_first(all_losses)[:count]
        self.samples = tuple(self._reader.sample_ref(indices[place]) for place in order)
        self.losses = all_losses[order]
        self.title = f"The hardest {len(order):,} of {counted(size, 'sample')} in {split}"
        failed = [self._reader.sample_ref(index) for index in range(size) if index not in found]
        self.warnings = (f"These raise an error, and are not ranked: {listed(failed)}.",) if failed else ()

    def depict(self, row: int) -> Depiction:
        """Returns that row's sample as `pictures` and `text`, as the view shows them."""
        return depict_alone(self._replay, self._reader, self.samples[row].index)

    def _text(self) -> str:
        rows = [
            (f"{loss:.4g}", sample.source) for sample, loss in zip(self.samples, self.losses, strict=True)
        ]
        return "\n".join(
            [f"{self.title}. {self.about_losses}", *self.warnings, *table([("loss", "source"), *rows])]
        )


def depict_alone(replay: Replay, reader: Reader, index: int) -> Depiction:
    """Draws a sample in a batch of its own."""
    spec = BatchSpec(0, 0, [[(index, index)]])
    with replay.reading():
        rebuilt = rebuild(reader, spec, spec.parts[0], replay.shows_tokens)
    if not rebuilt.samples:
        return Depiction(text=("It can't be read any more.",))
    predict = partial(TokenPass(replay, rebuilt.part.data, 1).predict, 0) if rebuilt.part else Predicted
    return replay.depict(BatchRows(replay, reader, rebuilt).versions(0), predict=predict)


def hardest_first(losses: np.ndarray) -> np.ndarray:
    """The indices that sort the losses from highest to lowest, with NaN first."""
    return np.argsort(-np.nan_to_num(losses, nan=np.inf, posinf=np.inf), kind="stable")
