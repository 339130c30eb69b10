"""Checks the token sequences of a language model: its special tokens, its loss mask, and packing."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch

from ....inspecting.tokens import TokenPass
from ....utils.messages import counted
from ....utils.sample_ref import SampleRef
from ....values.chat_template import ChatMarkers
from ....values.token_rows import Flags, TokenRow
from ..evidence import Evidence
from ..registry import CannotCheck, NotApplicable, Results, When, check, fault
from ..sequences import Sequence, Sequences

_MOST_CUT = 0.1  # the share of samples that may lose their answer's end, with only a remark
_LEAST_ALIKE = 8  # samples, to tell a marker by what they have in common


def _of_a_language_model(evidence: Evidence) -> Sequences:
    if not (sequences := evidence.sequences).predicts_tokens:
        raise NotApplicable
    return sequences


@check("the model is trained to stop", finding=When.EARLY)
def end_token_not_trained(evidence: Evidence) -> Results:
    """Finds that the end token is never a target, so that the model never learns to stop.

    Most often padding has its id, and is masked by that id. Plain text that has no end token gets a remark.
    """
    sequences = _of_a_language_model(evidence)
    ends, pad, longest = list(sequences.end_ids), sequences.decoder.id_of("pad"), _longest(sequences)
    trained = [each for each in sequences.all if each.is_trained.any()]
    if not ends or not trained or any(np.isin(each.ids[each.is_trained], ends).any() for each in trained):
        return
    masked = [each for each in trained if _masked_ends(each, ends).any()]
    whole = masked or [each for each in trained if len(each.ids) < longest]
    if not whole:
        return  # they are windows of a text, or all are cut
    shares_pad = pad in ends and (bool(masked) or whole[0].after == pad)
    token = sequences.decoder.piece(pad if pad in ends else ends[0]).strip()
    if not (masked or whole[0].has_masked_prompt or whole[0].is_target):
        yield f"no text ends with a trained {token}, so the model does not learn where a text ends"
        return
    cause, advice = (
        (
            "padding has the same id, and is masked with it",
            "mask the labels by the attention mask and not by the pad id, "
            "or give the tokenizer a pad token of its own",
        )
        if shares_pad and masked
        else ("the loss mask ends before it", "let the labels run through the end token")
        if masked
        else (
            "the samples don't end with it, or it is taken for padding",
            "append the end token to each answer, and keep its label",
        )
    )
    yield fault(
        f"the end token {token} is never trained: {cause}",
        f"a sample ends in {whole[0].quote(len(whole[0].ids) - 1)}, where «» marks the trained tokens",
        "so the model will not stop when it generates",
        help=advice,
    )


@check("each sequence has one start token", finding=When.EARLY)
def start_token_doubled(evidence: Evidence) -> Results:
    """Finds sequences that begin with two start tokens, as when a template's text is tokenized again."""
    sequences = evidence.sequences
    decoder = sequences.decoder
    rows = [sample for rows in sequences.rows for row in rows for sample in (row.source or row).samples()]
    starts = {decoder.id_of("bos"), decoder.id_of("cls")}
    # With more tokens after them, they are not an empty text's start and end.
    doubled = [
        row for row in rows if len(row.ids) > 2 and row.ids[0] == row.ids[1] and int(row.ids[0]) in starts
    ]
    if len(doubled) > (len(rows) / 2 if decoder.id_of("eos") in starts else 0):
        yield fault(
            f"the start token {decoder.piece(int(doubled[0].ids[0])).strip()} is doubled, "
            f"in {len(doubled):,} of {counted(len(rows), 'sequence')}",
            f"one begins with {decoder.text(doubled[0].ids[:8].tolist())!r}",
            "the text has one already, as from a chat template, and the tokenizer adds another",
            help="tokenize such text with add_special_tokens=False",
        )


@check("truncation leaves the answers whole", finding=When.EARLY)
def answer_truncated(evidence: Evidence) -> Results:
    """Finds samples whose answer is cut off, in part or as a whole, by the maximum length.

    It is a remark if under a tenth lose only their answer's end.
    """
    sequences = _of_a_language_model(evidence)
    cut = _truncated(sequences)
    lost = [each for each in cut if not _has_an_answer(each, sequences.markers)]
    if not cut:
        return
    counts = f"{len(lost or cut):,} of {counted(len(sequences.all), 'sample')}"
    what = "the whole answer" if lost else "the end of the answer"
    headline = f"truncation at {len(cut[0].ids):,} tokens removes {what} from {counts}"
    if not lost and len(cut) < _MOST_CUT * len(sequences.all):
        yield headline
        return
    yield fault(
        headline,
        f"one ends in {(lost or cut)[0].quote(len(cut[0].ids) - 1)}, where «» marks the trained tokens",
        help="raise the maximum length, shorten the prompts, or leave the long samples out",
        samples=_samples(lost or cut),
    )


@check("the loss mask covers the answers exactly", finding=When.EARLY)
def answer_mask(evidence: Evidence) -> Results:
    """Finds samples with no trained token, as when a template's marker never matches, and a mask that is off.

    A mask is compared with the tokenizer's chat template or, without one, with what the prompts end in.
    Training on the prompts too is a remark.
    """
    sequences = _of_a_language_model(evidence)
    cut, markers = set(map(id, _truncated(sequences))), sequences.markers
    if empty := [
        each
        for each in sequences.all
        if not each.is_trained.any() and id(each) not in cut and len(each.ids) > 2
    ]:
        yield fault(
            f"every label is masked in {len(empty):,} of {counted(len(sequences.all), 'sample')}: "
            "the marker that is to find the answer does not match",
            f"in this template an answer follows {markers.header!r}" if markers else "",
            "a marker that is tokenized by itself may get other ids than it has in its context",
            help="take the marker's ids from a whole sample, or find the answer by its offsets in the text",
            samples=_samples(empty),
        )
        return
    # An end token that is masked has a check of its own.
    ends = list(sequences.end_ids)
    every = [replace(each, is_trained=each.is_trained | _masked_ends(each, ends)) for each in sequences.all]
    if markers is None:
        off = _late_by_common_marker([each for each in every if each.has_masked_prompt])
    elif all(each.is_trained[1:].mean() > 0.95 for each in every if len(each.ids) > 1):
        yield "the loss is on the prompts too, and not only on the assistant's turns"
        return
    else:
        off = [(each, *found) for each in every if (found := _boundary_error(each, markers))]
    if off:
        sequence, place, how = off[0]
        yield fault(
            f"the loss mask's boundary is off in {len(off):,} of {counted(len(sequences.all), 'sample')}: "
            + how,
            f"one has {sequence.quote(place)}, where «» marks the trained tokens",
            help="count the prompt's tokens within the whole sample, with its special tokens and padding",
            samples=_samples(each for each, _, _ in off),
        )


@check("packed samples can't attend to each other", finding=When.EARLY)
def packed_samples_attend(evidence: Evidence) -> Results:
    """Finds packed samples that see the ones before them, by changing a token of the first.

    It is a remark for plain texts that are simply joined by an end token, as is usual in pretraining.
    """
    sequences = _of_a_language_model(evidence)
    packed = (
        (part, len(rows), number, row, start)
        for part, rows in zip(sequences.parts, sequences.rows, strict=True)
        for number, row in enumerate(rows)
        if (start := _second_sample(row, sequences))
    )
    if (found := next(packed, None)) is None:
        return
    part, count, number, row, start = found
    sequences.first_pass  # noqa: B018 (it raises if no pass can be made)
    tokens = TokenPass(sequences.replay, part.data, count)
    plain = tokens.run_loss().states
    if plain is None or len(plain) != count:
        raise CannotCheck("the model's hidden states were not found")
    changed = tokens.run_loss(changed=number * plain.shape[1] + start - 1).states
    before, after = (each[number, start : start + 8].float() for each in (plain, changed))  # type: ignore[index]
    if (before - after).norm() <= max(1e-5, torch.finfo(plain.dtype).eps / 8) * before.norm():
        return
    if not (row.starts or sequences.markers or any(each.has_masked_prompt for each in sequences.all)):
        yield "texts are packed into one row, and each attends to those before it"
        return
    yield fault(
        "packed samples attend to each other",
        f"a change to token {start - 1:,} of a row changed the next sample's hidden states",
        "the position ids start again, but the attention does not go by them"
        if row.starts
        else "the batch has no position ids that start again",
        help="give position_ids that start at 0 for each sample, with no attention_mask and with "
        "use_cache=False, to an attention that goes by them; or don't pack",
    )


def _samples(sequences: Iterable[Sequence]) -> tuple[SampleRef, ...]:
    return tuple(dict.fromkeys(each.sample for each in sequences if each.sample))


def _masked_ends(sequence: Sequence, ends: list[int]) -> Flags:
    """Tells which tokens are end tokens that follow a trained token, but are not trained."""
    return np.isin(sequence.ids, ends) & ~sequence.is_trained & np.append(False, sequence.is_trained[:-1])


def _longest(sequences: Sequences) -> int:
    return max(len(each.ids) for each in sequences.all)


def _has_an_answer(sequence: Sequence, markers: ChatMarkers | None) -> bool:
    return bool(sequence.is_trained.any() and (not markers or markers.answers_in("".join(sequence.pieces))))


def _truncated(sequences: Sequences) -> list[Sequence]:
    """Returns the samples of the greatest length that stop short of an end token, if there are answers."""
    every, longest, ends = sequences.all, _longest(sequences), list(sequences.end_ids)
    has_answers = (
        sequences.markers or every[0].is_target or any(not each.is_trained[1:3].any() for each in every)
    )
    # Windows of joined chats begin anywhere.
    are_windows = sequences.markers and len({int(each.ids[0]) for each in every}) > 2
    if not has_answers or are_windows:
        return []
    longest_ones = [each for each in every if len(each.ids) == longest]
    unended = [each for each in longest_ones if not np.isin(each.ids[-2:], ends).any()]
    others_end = any(np.isin(each.ids[-2:], ends).any() for each in every)
    # Where no sample has an end token, only several of one length tell that it is a limit.
    is_a_limit = others_end or len(longest_ones) > max(1, len(every) / 4)
    return unended if is_a_limit else []


def _boundary_error(sequence: Sequence, markers: ChatMarkers) -> tuple[int, str] | None:
    """Compares the mask with the template's turns. A turn may be trained or masked, but only as a whole."""
    trained, previous_end = sequence.is_trained, 1
    for header_at, answer_at, end_at in markers.answers_in("".join(sequence.pieces)):
        header, first = sequence.token_at(header_at), sequence.token_at(answer_at)
        end = len(trained) if end_at < 0 else sequence.token_at(end_at - 1)
        while first < end and not sequence.pieces[first].strip():
            first += 1
        prompt, answer = trained[previous_end:header], trained[first:end]
        if len(answer) and answer.any() and not answer[0]:
            late = counted(int(answer.argmax()), "token")
            return first, f"it starts {late} late, so an answer's start is not trained"
        if prompt.any() and not prompt.all():
            return previous_end + int(np.flatnonzero(np.diff(prompt))[0]), "it takes in a part of a prompt"
        inside = trained[header : sequence.token_at(answer_at)]
        if inside.any() and not inside.all() and "think" not in markers.header:
            return (
                first,
                f"it starts {counted(int(inside.sum()), 'token')} early, inside the template's marker",
            )
        previous_end = end + 1 + (markers.ending != markers.ending.rstrip())
    return None


def _late_by_common_marker(sequences: list[Sequence]) -> list[tuple[Sequence, int, str]]:
    """Finds prompts that all end in one marker, but only a token or two before their mask does."""
    firsts = [(each, int(each.is_trained.argmax())) for each in sequences if each.is_trained.argmax() >= 6]
    if len(firsts) < _LEAST_ALIKE:
        return []
    tails = np.array([each.ids[first - 6 : first] for each, first in firsts])[:, ::-1]
    is_common = (tails == tails[0]).all(axis=0)
    late = int(is_common.argmax())
    marker = "".join(firsts[0][0].pieces[firsts[0][1] - late - 3 : firsts[0][1] - late])
    if not (0 < late <= 2 and is_common[late : late + 3].all() and marker.rstrip().endswith((":", ">", "]"))):
        return []
    how = f"it starts {counted(late, 'token')} after {marker!r}, so an answer's start is not trained"
    return [(each, first, how) for each, first in firsts]


def _second_sample(row: TokenRow, sequences: Sequences) -> int | None:
    """Returns where the second of a row's samples begins, if it has several."""
    if row.starts or row.is_target:
        return next(iter(row.starts), None)
    ids = row.ids[: np.flatnonzero(row.is_real)[-1] + 1] if row.is_real.any() else row.ids[:0]
    if markers := sequences.markers:
        # Each turn of a chat has an end token, so only the way in which a chat begins can tell.
        opening = sequences.decoder.tokenizer.encode(markers.opening, add_special_tokens=False)[:3]
        later = sequences.decoder.tokenizer.encode(markers.later_opening, add_special_tokens=False)[:3]
        starts = (place for place in range(3, len(ids) - 3) if ids[place : place + 3].tolist() == opening)
        return None if opening == later else next(starts, None)
    ends = np.flatnonzero(np.isin(ids[:-2], list(sequences.end_ids)) & row.is_real[: len(ids[:-2])])
    return next((int(end) + 1 for end in ends if end > 1), None)
