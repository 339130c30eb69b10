"""Finds the token ids in a sample or a batch's row, and tells which are real, trained, packed or cut."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .decoding import Decoder
from .field_types import FieldTypes
from .fields import as_array, parts_of

Ids = NDArray[np.int64]
Flags = NDArray[np.bool_]

IGNORED = -100  # the target of a position that is not trained
# The first that matches a field's name gives its role.
_ROLES = {
    "other": re.compile("decoder_|token_type|special_tokens|seq_idx|cu_seq|offset|word_ids|trained|shift_"),
    "attended": re.compile("attention_mask"),
    "chosen": re.compile("(completion|assistant|loss)_mask"),
    "positions": re.compile("position"),
    "lengths": re.compile("seq_lengths"),
    "unknown": re.compile("mask|length"),
    "cut": re.compile(r"\bcut\b"),
    "labels": re.compile(r"label|target|tgt|(?<![a-z])y(?![a-z])", re.IGNORECASE),
    "ids": re.compile("input_ids"),
}


@dataclass(frozen=True)
class TokenRow:
    """One sequence, token by token.

    Args:
        is_real: False for padding.
        is_trained: Whether the loss counts the token's prediction. `None` if that is not known.
        wanted: What each position is trained to give, where that is not simply the next token.
        starts: Where a packed sample begins, after the first.
        source: What an encoder gets, if `ids` are a decoder's targets.
        cut: The ids, or the text, that truncation has dropped from the end.
        fields: The names of the fields that it was made from.
    """

    ids: Ids
    is_real: Flags
    is_trained: Flags | None = None
    wanted: Ids | None = None
    starts: Sequence[int] = ()
    source: "TokenRow | None" = None
    is_target: bool = False
    cut: Sequence[int] | str = ()
    fields: frozenset[str] = field(default_factory=frozenset)

    def part(self, chosen: slice | Flags) -> "TokenRow":
        trained = None if self.is_trained is None else self.is_trained[chosen]
        return TokenRow(self.ids[chosen], self.is_real[chosen], trained, is_target=self.is_target)

    def samples(self) -> "list[TokenRow]":
        """Returns each packed sample, or else the one that there is, without padding."""
        bounds = [0, *self.starts, len(self.ids)]
        parts = (self.part(slice(start, stop)) for start, stop in pairwise(bounds))
        return [each.part(each.is_real) for each in parts if each.is_real.any()]


def token_row(parts: Sequence[tuple[str, Any]], decoder: Decoder, types: FieldTypes) -> TokenRow | None:
    """Reads a sequence from a sample's fields, or returns `None` if it has no token ids."""
    named = _by_role(parts, types)
    arrays = {role: array for role, (_, array) in named.items()}
    fields = frozenset(name for role, (name, _) in named.items() if role != "labels")
    ids, labels = arrays.get("ids"), arrays.get("labels")
    if labels is not None:
        labels = np.where(labels < 0, IGNORED, labels)
    row = None if ids is None else replace(_inputs(ids, arrays, decoder), fields=fields)
    if labels is None or 0 <= labels.max() <= 1:  # the second are classes or tags
        return row
    fields |= {named["labels"][0]}
    if row is not None and len(labels) == len(row.ids) and (aligned := _aligned(row, labels, decoder)):
        return replace(aligned, fields=fields)
    if row is not None and len(labels) == len(row.ids) and "decoder" not in "".join(dict(parts)):
        return row  # they may be tags, and only a pass can tell
    is_real = (labels != IGNORED) & _unpadded(labels, decoder)
    source, cut = (None, ()) if row is None else (replace(row, cut=()), row.cut)
    return TokenRow(labels, is_real, is_real, source=source, is_target=True, cut=cut, fields=fields)


def rows_in(batch: Any, decoder: Decoder, types: FieldTypes) -> list[TokenRow]:
    """Reads each sequence of a batch whose first axis is the batch's."""
    arrays = [(name, array) for name, part in parts_of(batch) if (array := as_array(part)) is not None]
    tables = [(name, array) for name, array in arrays if array.ndim == 2 and array.dtype.kind in "biu"]
    count = min((len(array) for _, array in tables), default=0)
    rows = (token_row([(name, array[row]) for name, array in tables], decoder, types) for row in range(count))
    return [row for row in rows if row is not None]


def with_targets(row: TokenRow, targets: Ids) -> tuple[TokenRow, Ids]:
    """Marks the trained tokens, given what each position is trained to give.

    It also returns, for each token, the position whose prediction it is shown with.
    """
    given, is_trained, places = row, targets != IGNORED, np.arange(len(targets))
    after = int(places[is_trained][-1]) + 1 if is_trained.any() else len(places)
    if len(set(row.ids[after:].tolist())) == 1:  # the last target may be no input, with padding in its place
        is_after = places == after
        row = replace(
            row, ids=np.where(is_after, targets[after - 1], row.ids), is_real=row.is_real | is_after
        )
    if not (targets[:-1] == row.ids[1:])[is_trained[:-1]].all():
        return replace(given, is_trained=is_trained, wanted=targets), places
    length = len(targets) + int(is_trained[-1])
    ids, is_real = np.append(row.ids, targets[-1]), np.append(row.is_real, row.is_real[-1])
    trained = np.append(False, is_trained)[:length]
    shifted = replace(row, ids=ids[:length], is_real=is_real[:length], is_trained=trained, wanted=None)
    return shifted, np.arange(length) - 1


def with_cut(
    row: TokenRow, earlier: Sequence[tuple[str, Any]], decoder: Decoder, types: FieldTypes
) -> TokenRow:
    """Adds what is left over of the sample as it was at an earlier stage, as ids or as text."""
    before = token_row(earlier, decoder, types)
    if row.source is not None:
        row = replace(row, source=_with_the_rest(row.source, before and before.source, earlier, decoder))
    return _with_the_rest(row, before, earlier, decoder)


def _with_the_rest(
    row: TokenRow, before: TokenRow | None, earlier: Sequence[tuple[str, Any]], decoder: Decoder
) -> TokenRow:
    kept = row.ids[row.is_real].tolist()
    if row.cut or not kept:
        return row
    if before is not None:
        whole = [*before.ids[before.is_real].tolist(), *before.cut]
        return replace(row, cut=whole[len(kept) :]) if whole[: len(kept)] == kept else row
    text = decoder.text([each for each in kept if each not in decoder.special_ids]).strip()
    rests = (
        part.strip().removeprefix(text)
        for _, part in earlier
        if isinstance(part, str) and text and part.strip().startswith(text)
    )
    return replace(row, cut=next(rests, ""))


def _by_role(parts: Sequence[tuple[str, Any]], types: FieldTypes) -> dict[str, tuple[str, Ids]]:
    """Finds the rows of whole numbers. The first two that have no telling name are the ids and the labels."""
    found: dict[str, tuple[str, Ids]] = {}
    unnamed, has_features = [], False
    for name, part in parts:
        array = as_array(part)
        if array is not None and array.ndim == 2 and len(array) == 1:  # as a tokenizer's tensors are
            array = array[0]
        if array is None or not array.ndim or not array.size:
            continue
        if array.ndim > 1 or array.dtype.kind not in "biu":
            has_features = True
        elif types.declared(name) in (None, "token_ids"):
            role = next((role for role, pattern in _ROLES.items() if pattern.search(name)), None)
            if role is not None:
                found.setdefault(role, (name, array.astype(np.int64)))
            elif array.dtype.kind != "b":
                unnamed.append((name, array.astype(np.int64)))
    unnamed.sort(key=lambda each: types.declared(each[0]) is None)
    # Beside a sound's or an image's features, one row of ids is the transcript.
    roles = ["labels"] if has_features and len(unnamed) == 1 and "labels" not in found else ["ids", "labels"]
    return dict(zip((role for role in roles if role not in found), unnamed, strict=False)) | found


def _inputs(ids: Ids, arrays: dict[str, Ids], decoder: Decoder) -> TokenRow:
    alike = {role: array for role, array in arrays.items() if len(array) == len(ids)}
    is_real = alike["attended"] != 0 if "attended" in alike else _unpadded(ids, decoder)
    starts = np.cumsum(arrays["lengths"][:-1]) if "lengths" in arrays else np.zeros(0, int)
    if "positions" in alike:
        starts = 1 + np.flatnonzero((np.diff(alike["positions"]) < 0) & is_real[1:] & is_real[:-1])
    is_trained = alike["chosen"] != 0 if "chosen" in alike else None
    return TokenRow(ids, is_real, is_trained, starts=starts.tolist(), cut=arrays.get("cut", ids[:0]).tolist())


def _unpadded(ids: Ids, decoder: Decoder) -> Flags:
    """Takes the pad token at either end for padding, but for the first if it is the end token too."""
    is_other, pad = ids != decoder.id_of("pad"), decoder.id_of("pad")
    is_real = np.logical_or.accumulate(is_other) & np.logical_or.accumulate(is_other[::-1])[::-1]
    if pad is not None and pad == decoder.id_of("eos"):
        is_real[1:] |= is_real[:-1].copy()
    if pad is not None and pad == decoder.id_of("bos"):
        is_real[:-1] |= is_real[1:].copy()
    return is_real


def _aligned(row: TokenRow, labels: Ids, decoder: Decoder) -> TokenRow | None:
    """Applies labels that are the ids themselves, the next ids, or the tokens behind mask tokens."""
    is_trained = labels != IGNORED
    if (labels == row.ids)[is_trained].all() and decoder.id_of("mask") not in row.ids:
        return replace(
            row, is_trained=is_trained & (np.arange(len(labels)) > 0)
        )  # nothing predicts the first
    shifted, _ = with_targets(row, labels)
    is_nearly_next = (labels[:-1] == row.ids[1:])[is_trained[:-1]].sum() > 0.8 * is_trained.sum()
    return shifted if shifted.wanted is None or is_nearly_next or decoder.id_of("mask") in row.ids else None
