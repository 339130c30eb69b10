"""Shows a sequence as running text, with each trained token's loss and the model's best guesses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np

from ..utils.messages import counted, shortened
from .decoding import Decoder
from .depiction import Chip, Depiction
from .token_rows import TokenRow

_MOST_CUT = 200  # tokens that are shown


@dataclass(frozen=True)
class Predicted:
    """What a pass has made of a sequence. `losses` and `guesses` are by a token's place in `row`."""

    row: TokenRow
    losses: Mapping[int, float] = field(default_factory=dict)
    guesses: Mapping[int, Sequence[tuple[int, float]]] = field(default_factory=dict)  # ids and probabilities
    output: Sequence[int] | None = None  # of a decoder, or of CTC


def depict_tokens(predicted: Predicted, decoder: Decoder) -> Depiction:
    row, chips = predicted.row, _chips(predicted, decoder)
    if row.is_target:
        source = [] if row.source is None else _chips(Predicted(row.source), decoder)
        chips = [*([Chip("source", "heading")] if source else []), *source, Chip("target", "heading"), *chips]
    if predicted.output is not None:
        title = "output" if not predicted.losses else "output, each token given the true ones before it"
        ids = np.array(predicted.output, np.int64)
        chips += [Chip(title, "heading"), *_chips(Predicted(TokenRow(ids, ids == ids)), decoder)]
    return Depiction(text=(_summary(predicted),), chips=tuple(chips), is_running_text=True)


def _chips(predicted: Predicted, decoder: Decoder) -> list[Chip]:
    row, chips = predicted.row, list[Chip]()
    ids, starts = row.ids.tolist(), set(row.starts)
    for is_real, run in groupby(range(len(ids)), row.is_real.tolist().__getitem__):
        places = list(run)
        if not is_real:
            chips.append(Chip(f"pad ×{len(places)}", "padded"))
            continue
        for place, piece in zip(places, decoder.pieces([ids[each] for each in places]), strict=True):
            if place in starts:
                chips.append(Chip("next packed sample", "heading"))
            chips.append(_chip(predicted, place, piece, decoder))
    if isinstance(row.cut, str):
        return chips + [Chip(shortened(row.cut, 4 * _MOST_CUT), "cut")] * bool(row.cut)
    chips += [Chip(piece, "cut") for piece in decoder.pieces(row.cut[:_MOST_CUT])]
    return chips + [Chip("…", "cut")] * (len(row.cut) > _MOST_CUT)


def _chip(predicted: Predicted, place: int, piece: str, decoder: Decoder) -> Chip:
    row = predicted.row
    mark = "" if row.is_trained is None else "trained" if row.is_trained[place] else "masked"
    wanted = decoder.piece(int(row.wanted[place])) if row.wanted is not None and mark == "trained" else ""
    guesses = tuple((decoder.piece(each), share) for each, share in predicted.guesses.get(place, ()))
    is_special = int(row.ids[place]) in decoder.special_ids
    return Chip(piece, mark, wanted, "", is_special, predicted.losses.get(place), guesses)


def _summary(predicted: Predicted) -> str:
    row = predicted.row
    facts = [counted(int(row.is_real.sum()), "token")]
    if row.is_trained is not None:
        facts.append(f"{int((row.is_trained & row.is_real).sum()):,} trained")
        if padding := int((row.is_trained & ~row.is_real).sum()):
            facts.append(f"and so are {padding:,} of padding")
    if row.starts:
        facts.append(f"{len(row.starts) + 1:,} packed samples")
    if len(row.cut):
        facts.append(
            f"{counted(len(row.cut), 'character' if isinstance(row.cut, str) else 'more token')} cut"
        )
    if predicted.losses:
        facts.append(
            f"a mean loss of {np.mean(list(predicted.losses.values())):.3g} with the current weights"
        )
    return ", ".join(facts)
