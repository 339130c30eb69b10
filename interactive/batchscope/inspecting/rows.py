"""Matches the rows of a rebuilt batch to its samples, since a collate function may reorder them."""

from collections.abc import Sequence
from typing import Any, TypeVar

from ..data.reader import Reader
from ..data.rebuild import RebuiltBatch
from ..replay.replay import Replay
from ..utils.errors import try_user_code
from ..utils.snapshot import snapshot
from ..values.rows import row_order, rows_of

T = TypeVar("T")


class BatchRows:
    """A rebuilt batch, split into one row for each sample."""

    def __init__(self, replay: Replay, reader: Reader, rebuilt: RebuiltBatch) -> None:
        self._samples = rebuilt.samples
        self._originals = [rebuilt.originals[index] for _, index in rebuilt.slots if rebuilt.originals]
        self._rows = try_rows_of(rebuilt.part.data, self._samples) if rebuilt.part else None
        self._order = sample_order(replay, reader, self._rows, self._samples)

    def in_order(self, one_for_each_sample: Sequence[T]) -> list[T]:
        """Reorders one value for each sample into the order of the batch's rows."""
        return [one_for_each_sample[place] for place in self._order]

    def versions(self, row: int) -> list[Any]:
        """A row's sample as the model got it, if the batch can be split; as collate got it; and as read."""
        place = self._order[row]
        return [
            *([self._rows[row]] if self._rows else []),
            self._samples[place],
            *self._originals[place : place + 1],
        ]


def try_rows_of(batch: Any, samples: Sequence[Any]) -> list[Any] | None:
    """Like `rows_of`, but also `None` for a user's container that raises when it is taken apart."""
    with try_user_code():
        return rows_of(batch, samples)
    return None


def sample_order(replay: Replay, reader: Reader, rows: list[Any] | None, samples: Sequence[Any]) -> list[int]:
    """For each row, the sample that it holds. Where nothing tells, collate is taken to keep their order."""
    order, collate = None, reader.collate
    if rows and collate is not None and not (order := row_order(rows, samples)):
        # A later stage has changed the values, or collate itself has.

        def collated(some: Sequence[Any]) -> list[Any]:
            return rows_of(collate(list(map(snapshot, some))), some) or []

        with replay.reading(), try_user_code():
            plain = collated(samples)
            order = row_order(plain, samples) or row_order(plain, [collated([each])[0] for each in samples])
    return order or list(range(len(samples)))
