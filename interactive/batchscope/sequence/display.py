"""Shows a text sample at any stage of the pipeline, with a chip for each token."""

from collections.abc import Sequence
from typing import Any

from ..utils.messages import counted, listed, shortened
from ..values.depiction import Chip, Depiction
from .examples import Example
from .predictor import Classified, Labelled, Tagged
from .stages import Encoded, TextBatch

_MAX_CHIPS = 200


def depict(sample: Example | Encoded | TextBatch, unknown: int, prediction: Any = None) -> Depiction:
    """Describes how to show a sample, with the model's `prediction` if there is one.

    A `TextBatch` here is one row of a batch. `unknown` is the id of unknown tokens.
    """
    if isinstance(sample, Example):
        text = _label_lines(sample.label if sample.labels is None else sample.labels)
        text[:0] = [] if sample.second is None else [shortened(repr(sample.second), 2000)]
        if sample.features:
            text.append(f"features: {listed(list(sample.features), 8)}")
        if isinstance(sample.text, str):
            return Depiction(text=(shortened(repr(sample.text), 2000), *text))
        chips = [Chip(token, note=_at(sample.tags, place)) for place, token in enumerate(sample.text)]
        return _of_chips(chips, text)
    written: Any = sample.written
    ids = sample.inputs["ids"].tolist()
    length = int(sample.lengths) if isinstance(sample, TextBatch) else len(ids)
    predicted_tags = prediction.tags if isinstance(prediction, Tagged) else None
    chips = [
        Chip(
            token,
            "cut" if place >= length else "unknown" if ids[place] == unknown else "",
            _at(written.tags, place) or ("" if prediction is not None else _at(ids, place)),
            _at(predicted_tags, place),
        )
        for place, token in enumerate(written.tokens)
    ]
    padding = [Chip(f"pad ×{len(ids) - length}", "padded")] if len(ids) > length else []
    return _of_chips(chips, _label_lines(None if written.tags else written.label, prediction), padding)


def _of_chips(chips: list[Chip], text: list[str], padding: Sequence[Chip] = ()) -> Depiction:
    """Builds the depiction, with one chip in place of all the tokens beyond the limit."""
    if len(chips) > _MAX_CHIPS:
        chips, rest = chips[:_MAX_CHIPS], chips[_MAX_CHIPS:]
        cut = sum(chip.mark == "cut" for chip in rest)
        chips.append(Chip(f"and {counted(len(rest), 'more token')}, {cut:,} cut", "cut" if cut else ""))
    return Depiction(text=tuple(text if chips else ["no tokens", *text]), chips=(*chips, *padding))


def _label_lines(label: object, prediction: Any = None) -> list[str]:
    """Returns the lines of text for the label and for a classifier's top three classes."""
    lines = (
        []
        if label is None
        else [f"label: {listed(label, 20) or 'none' if isinstance(label, list) else label}"]
    )
    if isinstance(prediction, float):
        lines.append(f"model: {prediction:.4g}")
    if isinstance(prediction, Classified | Labelled):
        top = list(prediction.scores.items())[:3]
        lines.append("model: " + ", ".join(f"{name} {score:.0%}" for name, score in top))
    return lines


def _at(values: Sequence[object] | None, place: int) -> str:
    """Returns one of the values as text, or "" if there is none at that index."""
    return str(values[place]) if values and place < len(values) else ""
