"""`Sequences`: the token sequences that a run trains on, for the checks of language models."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...data.reader import MicroBatch
from ...inspecting.tokens import TokenPass
from ...replay.replay import Replay
from ...utils.messages import shortened
from ...utils.sample_ref import SampleRef
from ...values.chat_template import ChatMarkers
from ...values.decoding import Decoder
from ...values.token_rows import Flags, Ids, TokenRow, rows_in
from .registry import CannotCheck


@dataclass(frozen=True)
class Sequence:
    """One sample's real tokens. `after` is the token that follows them in its row, if any."""

    ids: Ids
    is_trained: Flags
    pieces: list[str]
    sample: SampleRef | None  # unknown if the batch has joined its samples into one row
    after: int | None
    is_target: bool

    @cached_property
    def offsets(self) -> Ids:
        """Where each token's text ends."""
        return np.cumsum([len(piece) for piece in self.pieces])

    @property
    def has_masked_prompt(self) -> bool:
        return bool(self.is_trained.any() and not self.is_trained[1:3].any())

    def token_at(self, offset: int) -> int:
        return int(np.searchsorted(self.offsets, offset, "right"))

    def quote(self, place: int) -> str:
        """Returns the text around a token, with the trained tokens in «»."""
        places = range(max(place - 6, 0), min(place + 6, len(self.ids)))
        text = "".join(f"«{self.pieces[at]}»" if self.is_trained[at] else self.pieces[at] for at in places)
        return repr(shortened(text.replace("»«", ""), 200))


@dataclass
class Sequences:
    """The sequences of some batches. Which tokens are trained is read from a pass only if no label tells."""

    replay: Replay
    decoder: Decoder
    parts: list[MicroBatch]
    may_run_the_model: bool

    @cached_property
    def rows(self) -> list[list[TokenRow]]:
        """Each batch's rows."""
        rows = [rows_in(part.data, self.decoder, self.replay.field_types) for part in self.parts]
        if not all(rows):
            raise CannotCheck("the batches hold no table of token ids")
        return rows

    @cached_property
    def first_pass(self) -> TokenPass:
        if not self.may_run_the_model:
            raise CannotCheck("the run is one of several processes")
        return TokenPass(self.replay, self.parts[0].data, len(self.rows[0]))

    @cached_property
    def predicts_tokens(self) -> bool:
        """Whether the model is trained to give a next token, unlike a classifier or BERT."""
        first = next(self._trained_rows(0), None)
        return first is not None and first.wanted is None

    @cached_property
    def all(self) -> list[Sequence]:
        found, reader = [], self.replay.reader()
        for number, part in enumerate(self.parts):
            rows = list(self._trained_rows(number))
            for index, row in zip(
                part.indices if len(rows) == len(part.indices) else [None] * len(rows), rows, strict=True
            ):
                sample, end = (
                    None if index is None else reader.sample_ref(index),
                    np.flatnonzero(row.is_real)[-1:] + 1,
                )
                after = next((int(row.ids[place]) for place in end if place < len(row.ids)), None)
                found += [self._sequence(each, sample, after) for each in row.samples()]
        return found

    @cached_property
    def markers(self) -> ChatMarkers | None:
        """The template's markers, if the sequences are chats in that template."""
        markers = ChatMarkers.of(self.decoder.tokenizer)
        texts = ("".join(each.pieces) for each in self.all)
        is_used = markers and any(
            markers.answers_in(text) or markers.opening.strip()[:40] in text for text in texts
        )
        return markers if is_used else None

    @cached_property
    def end_ids(self) -> set[int]:
        """The tokens at which generation stops: the tokenizer's, the model's and the template's."""
        own = getattr(getattr(self.replay.model, "generation_config", None), "eos_token_id", None)
        ids = {self.decoder.id_of("eos"), *(own if isinstance(own, list) else [own])}
        if self.markers:
            ending = self.decoder.tokenizer.encode(self.markers.ending, add_special_tokens=False)
            ids.update(self.decoder.special_ids.intersection(ending))
        return {each for each in ids if each is not None}

    def _trained_rows(self, number: int) -> Iterator[TokenRow]:
        rows = self.rows[number]
        if rows[0].is_trained is not None:
            yield from rows
        elif self.may_run_the_model:
            tokens = TokenPass(self.replay, self.parts[number].data, len(rows)) if number else self.first_pass
            found = (tokens.trained(place, row) for place, row in enumerate(rows))
            yield from (
                replace(each[0], starts=row.starts) for each, row in zip(found, rows, strict=True) if each
            )

    def _sequence(self, row: TokenRow, sample: SampleRef | None, after: int | None) -> Sequence:
        pieces = self.decoder.pieces(row.ids.tolist())
        return Sequence(row.ids, np.asarray(row.is_trained), pieces, sample, after, row.is_target)
