"""Runs a batch of sequences through the model, for each token's loss and the model's guesses."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from ..replay.replay import Replay
from ..tracing.token_probe import Stop, TokenProbe
from ..utils.errors import try_user_code
from ..utils.pytree import leaves
from ..utils.snapshot import snapshot
from ..values.token_rows import Ids, TokenRow, with_targets
from ..values.token_view import Predicted
from .losses import disable_dropout_and_batch_stats

_FUSED = ("fused_lm_head", "skip_logits", "num_items_in_batch")  # arguments that hide the logits
_INPUTS = ("input_ids", "attention_mask", "position_ids", "labels")


class TokenPass:
    """One pass of a collated batch of `samples`, which is made when it is first needed."""

    def __init__(self, replay: Replay, batch: Any, samples: int) -> None:
        self._replay, self._batch, self._samples = replay, batch, samples
        self._arguments: dict[str, Any] = {}  # with which the loss has called the model
        self._predicted: dict[int, Predicted] = {}

    @cached_property
    def probe(self) -> TokenProbe | None:
        """The first pass that gets to the targets: the loss's, without logits or with, or the model's."""
        if self._replay.is_sharded or not self._replay.task._has_loss:
            return None
        probe = self.run_loss()
        if probe.targets is None and probe.transcripts is None:
            if probe.has_met_logits or not self._labelled_arguments:
                probe = self.run_loss(defers_logits=False)
            else:  # a fused loss hides the logits, so the Hugging Face model's own loss is asked
                probe = self._run(lambda _: self._replay.model(**self._labelled_arguments).loss)
        return None if probe.targets is None and probe.transcripts is None else probe

    def run_loss(self, **options: Any) -> TokenProbe:
        def note(_model: Any, _args: Any, kwargs: dict[str, Any]) -> None:
            self._arguments = kwargs

        def loss(batch: Any) -> Any:
            with self._replay.model.register_forward_pre_hook(note, with_kwargs=True):
                return self._replay.task.loss(self._replay.model, batch)

        return self._run(loss, **options)

    def predict(self, number: int, row: TokenRow) -> Predicted:
        """Returns what the model makes of the batch's row of that number, which the caller has read."""
        if number not in self._predicted:
            self._predicted[number] = self._predict(number, row)
        known = self._predicted[number]
        return replace(known, row=replace(known.row, cut=row.cut))

    def trained(self, number: int, row: TokenRow) -> tuple[TokenRow, Ids] | None:
        """Returns the row as the loss has it, and each token's position in the pass."""
        if (probe := self.probe) is None or probe.ids is None or probe.targets is None:
            return None
        ids, targets = probe.ids.cpu().numpy(), probe.targets.cpu().numpy().ravel()
        if (places := _places_of(number, row, ids, self._samples)) is None:
            return None
        seen = ids.ravel()[places]
        if not row.is_target and _begins_alike(seen, row.ids):
            is_real = np.pad(row.is_real, (0, len(seen)), "edge")[: len(seen)]
            shown, at = with_targets(replace(row, ids=seen, is_real=is_real), targets[places])
            return shown, places[at]
        shown, at = with_targets(TokenRow(seen, seen == seen), targets[places])
        first, is_trained = int(shown.wanted is None), np.asarray(shown.is_trained)  # without the start token
        target = TokenRow(
            shown.ids[first:], is_trained[first:], is_trained[first:], shown.wanted, is_target=True
        )
        return replace(target, source=row.source if row.is_target else row, fields=row.fields), places[at][
            first:
        ]

    def _predict(self, number: int, row: TokenRow) -> Predicted:
        probe = self.probe
        if probe is not None and probe.transcripts is not None and len(probe.transcripts) == self._samples:
            target, output = probe.transcripts[number]
            ids = np.array(target, np.int64)
            return Predicted(
                replace(row, ids=ids, is_real=ids == ids, is_trained=None, is_target=True), output=output
            )
        if probe is None or (found := self.trained(number, row)) is None:
            return Predicted(row)
        row, places = found
        trained = np.flatnonzero(np.asarray(row.is_trained))
        with self._replay.computing(), torch.no_grad():
            results = dict(
                zip(trained.tolist(), probe.predictions(torch.from_numpy(places[trained])), strict=True)
            )
        guesses = {place: best for place, (_, best) in results.items()}
        firsts = [best[0][0] for best in guesses.values()] if row.is_target else None
        return Predicted(row, {place: loss for place, (loss, _) in results.items()}, guesses, firsts)

    @property
    def _labelled_arguments(self) -> dict[str, Any]:
        given = {name: value for name, value in self._arguments.items() if name not in _FUSED}
        if "labels" not in given and self._replay.task._labels_are_the_inputs:
            given |= {
                name: value for name, value in self._replay.on_device(self._batch).items() if name in _INPUTS
            }
        return given if "labels" in given else {}

    def _run(self, loss: Callable[[Any], Any], **options: Any) -> TokenProbe:
        replay = self._replay
        with replay.computing(), torch.no_grad():
            disable_dropout_and_batch_stats(replay.model)
            probe, batch = TokenProbe(replay.model, **options), replay.on_device(snapshot(self._batch))
            replay.hardware.seed(0)
            with try_user_code(), suppress(Stop):
                with replay.hardware.autocast(), probe:
                    result = loss(batch)
                probe.finish([each for _, each in leaves(result) if isinstance(each, torch.Tensor)])
        return probe


def _begins_alike(first: Ids, second: Ids) -> bool:
    length = min(len(first), len(second))
    return np.array_equal(first[:length], second[:length])


def _places_of(number: int, row: TokenRow, ids: Ids, samples: int) -> Ids | None:
    """Finds a row's flat positions among the pass's ids: along either axis, or within one packed row."""
    places = np.arange(ids.size).reshape(ids.shape)
    lines = [grid[number] for grid in (places, places.T) if len(grid) == samples]
    if lines:
        return next((line for line in lines if _begins_alike(ids.ravel()[line], row.ids)), lines[0])
    starts = (
        start for start in np.flatnonzero(ids.ravel() == row.ids[0]) if start + len(row.ids) <= ids.size
    )
    found = next((start for start in starts if _begins_alike(ids.ravel()[start:], row.ids)), None)
    return None if found is None else np.arange(found, found + len(row.ids))
