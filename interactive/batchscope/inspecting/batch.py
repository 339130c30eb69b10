"""The batch view, which shows the samples of a step and their losses."""

from collections.abc import Sequence
from functools import cached_property, partial
from itertools import count
from pathlib import PurePath
from typing import Any

import numpy as np

from ..data.rebuild import rebuild
from ..replay.replay import SHARDED, Replay
from ..utils.messages import counted, error_text, listed, table
from ..utils.snapshot import snapshot
from ..values.boxes import Boxes, find_boxes
from ..values.depiction import Depiction
from ..values.fields import parts_of
from ..values.token_rows import TokenRow, token_row
from ..values.token_view import Predicted
from .inspector import Inspector
from .losses import computed_again, loses_the_order, sample_losses
from .rows import BatchRows
from .tokens import TokenPass


class Batch(Inspector):
    """One step's batch, or one micro-batch (`part`) of it, rebuilt from the seed.

    Attributes:
        samples: In the order of the batch's rows. Any that can't be read come last.
        drawn: For each sample, those that a stage such as mosaic mixed into it.
        is_original: Whether it is the batch that trained. `None` for a step that has not been done.
    """

    def __init__(self, replay: Replay, step: int | None, part: int = 0) -> None:
        self.step = replay.checked(step)
        self._replay = replay.at(self.step)
        self._spec = replay.spec(self.step)
        self.part, self.parts = part, len(self._spec.parts)
        if part not in range(self.parts):
            raise IndexError(
                f"Step {self.step:,} has {counted(self.parts, 'part')}, so there is no part {part}."
            )
        self._reader = replay.reader()
        with replay.reading():
            self._rebuilt = rebuild(
                self._reader, self._spec, self._spec.parts[part], self._replay.shows_tokens
            )
        self._rows = BatchRows(replay, self._reader, self._rebuilt)
        self._slots = [*self._rows.in_order(self._rebuilt.slots), *self._rebuilt.read_errors]
        drawn = [*self._rows.in_order(self._rebuilt.drawn), *([] for _ in self._rebuilt.read_errors)]
        self.samples = tuple(self._reader.sample_ref(index) for _, index in self._slots)
        self.drawn = tuple(tuple(map(self._reader.sample_ref, indices)) for indices in drawn)
        self._recorded = replay.recorded(self.step)
        self.is_original = self._matches_the_record()

    @cached_property
    def data(self) -> Any:
        """The batch as the loss function got it, on the device."""
        if (error := self._rebuilt.error) is not None or self._rebuilt.part is None:
            raise error.__cause__  # type: ignore[union-attr, misc]
        return self._replay.on_device(snapshot(self._rebuilt.part.data))

    @property
    def losses_are_recorded(self) -> bool:
        """Whether `losses` were recorded at this step, and not computed with the current weights."""
        return not self._why_not_recorded

    @cached_property
    def losses(self) -> np.ndarray:
        """Each sample's own loss, and NaN where it has none."""
        if self.losses_are_recorded:
            first = sum(map(len, self._spec.parts[: self.part]))
            return self._recorded.sample_losses[first : first + len(self.samples)].astype(float)  # type: ignore[union-attr, index]
        if self._replay.is_sharded:
            return np.full(len(self.samples), np.nan)
        if rows := self._token_rows:  # which spares a whole batch's logits
            predicted = [self._tokens.predict(*each).losses for each in enumerate(rows)]  # type: ignore[union-attr]
            return np.array([np.mean(list(each.values())) if each else np.nan for each in predicted])
        losses = sample_losses(self._replay, self._reader, self._spec, self._rebuilt)
        return np.array([losses.get(slot, np.nan) for slot in self._slots])

    def depict(self, row: int) -> Depiction:
        """Returns that row's sample as `pictures`, `text` and `chips`, as the view shows them."""
        return self._depict(row, with_predictions=True)

    def _depict(self, row: int, with_predictions: bool) -> Depiction:
        if error := self._rebuilt.read_errors.get(self._slots[row]):
            return Depiction(text=(f"{error.stage} raised {error_text(error.__cause__)}",))
        predict = partial(self._tokens.predict, row) if self._tokens and with_predictions else Predicted
        return self._replay.depict(self._rows.versions(row), self._boxes[row], predict=predict)

    @property
    def title(self) -> str:
        return f"Step {self.step:,}" + (f", part {self.part}" if self.parts > 1 else "")

    @property
    def warnings(self) -> tuple[str, ...]:
        lines = [changed_batch_warning(self.step)] if self.is_original is False else []
        if error := self._rebuilt.error:
            sources = [self._reader.sample_ref(index) for _, index in self._rebuilt.read_errors]
            on = f" on {listed(sources, 3)}" if sources else ""
            lines.append(f"The stage {error.stage} fails{on}: {error_text(error.__cause__)}")
        return tuple(filter(None, [*lines, self._replay.weights_warning]))

    @property
    def about_losses(self) -> str:
        if self.losses_are_recorded:
            return "Losses are as recorded at this step."
        if self._replay.is_sharded:
            return f"{self._why_not_recorded} The losses can't be computed again, since {SHARDED}."
        means = "Each is the mean of its trained tokens'." if self._token_rows else ""
        return " ".join(
            filter(None, [computed_again(self._replay), self._why_not_recorded, means, self._replay.caveat])
        )

    def _text(self) -> str:
        part = self._rebuilt.part
        rows = [
            (str(row), sample.source, f"{loss:.4g}", listed([PurePath(other.source).name for other in drawn]))
            for row, sample, loss, drawn in zip(count(), self.samples, self.losses, self.drawn)
        ]
        return "\n".join(
            [
                f"{self.title}: {counted(len(self.samples), 'sample')}. {self.about_losses}",
                *self.warnings,
                *(
                    f"  {field}"
                    for field in (self._replay.field_types.summaries(part.data)[:12] if part else ())
                ),
                *table([("", "source", "loss", "mixed with"), *rows]),
            ]
        )

    @property
    def _losses_need_the_model(self) -> bool:
        """Whether it takes a forward pass to compute the losses, or to check those that were recorded."""
        is_from_graph = self._recorded and self._recorded.losses_are_from_graph
        return bool(self._tokens or is_from_graph) or not self.losses_are_recorded

    @cached_property
    def _tokens(self) -> TokenPass | None:
        part = self._rebuilt.part
        if self._replay.decoder is None or part is None or self._rebuilt.error:
            return None
        return TokenPass(self._replay, part.data, len(part.indices))

    @cached_property
    def _token_rows(self) -> list[TokenRow]:
        """Each sample's sequence, if the loss is of their tokens and the model gets them in their order."""
        replay = self._replay
        if self._tokens is None or replay.decoder is None:
            return []
        versions = (parts_of(self._rows.versions(row)[0]) for row in range(len(self.samples)))
        rows = [row for parts in versions if (row := token_row(parts, replay.decoder, replay.field_types))]
        found = [self._tokens.trained(*each) for each in enumerate(rows)]
        are_alike = all(
            each and each[0].is_target == row.is_target for each, row in zip(found, rows, strict=True)
        )
        return rows if len(rows) == len(self.samples) and are_alike else []

    @cached_property
    def _why_not_recorded(self) -> str:
        recorded = self._recorded
        if recorded is None:
            return "This step has no record."
        if not self.is_original:
            return "Those of this step were for another batch."
        if recorded.sample_losses is None or len(recorded.sample_losses) != len(self._spec.indices):
            return "This step's loss could not be split by sample."
        is_in_doubt = recorded.losses_are_from_graph and not self._token_rows
        if is_in_doubt and loses_the_order(self._replay, self._reader, self._spec, self._rebuilt):
            return "The loss doesn't keep the batch's order, so those of this step can't be told apart."
        return ""

    @cached_property
    def _boxes(self) -> Sequence[Boxes | None]:
        return find_boxes(
            [self._rows.versions(row)[0] for row in range(len(self._rebuilt.slots))], self._replay.field_types
        )

    def _matches_the_record(self) -> bool | None:
        if self._recorded is None:
            return None
        part, checksums = self._rebuilt.part, self._recorded.checksums
        if part is None or self._rebuilt.error or len(checksums) != self.parts:
            return False
        return (part.checksum, part.shapes) == (checksums[self.part], self._recorded.shapes[self.part])


def changed_batch_warning(step: int) -> str:
    return (
        f"This is not the batch that trained at step {step:,}: a file or a transform has "
        "changed since, or a transform doesn't repeat under one seed."
    )
