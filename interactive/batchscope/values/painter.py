"""Draws a sample, with the task's `show` function or by the types of its fields."""

import sys
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

from PIL import Image

from ..utils.errors import try_user_code
from ..utils.messages import number_text
from ..utils.pytree import children
from ..utils.snapshot import snapshot
from . import drawing
from .boxes import Boxes, find_boxes
from .decoding import Decoder
from .depiction import Chip, Depiction
from .field_types import FieldTypes
from .fields import FieldSummary, as_array, parts_of
from .images import Norm, as_picture
from .token_rows import TokenRow, token_row, with_cut
from .token_view import Predicted, depict_tokens

Part = tuple[str, Any, FieldSummary]  # a field's name, value and summary
Predict = Callable[[TokenRow], Predicted]

_MOST_PICTURES = 4
_MOST_CHIPS = 200
_SHORTEST_LINE = 5


@dataclass(frozen=True)
class SamplePainter:
    """Turns samples into pictures and text.

    Args:
        show: The task's own way to draw a sample.
        classes: The names of the labels.
        norms: The normalisations to undo.
    """

    show: Callable[[Any], Any] | None = None
    classes: Sequence[str] = ()
    norms: Sequence[Norm] = ()
    types: FieldTypes = field(default_factory=FieldTypes)
    decoder: Decoder | None = None

    def depict(self, *versions: Any, boxes: Boxes | None = None, predict: Predict = Predicted) -> Depiction:
        """Draws one sample, given in its `versions` at several stages, latest first.

        `show` gets the first form that it can draw. `predict` adds what the model makes of its tokens.
        """
        complaint: tuple[str, ...] = ()
        if self.show:
            for form in versions:
                try:
                    return call_show(self.show, snapshot(form))
                except Exception as error:
                    complaint = (f"`show` can't draw this: {type(error).__name__}: {error}",)
        parts = self._parts(versions)
        tokens = self._tokens(parts, versions[1:], predict)
        others = [part for part in parts if tokens is None or part[0] not in tokens.row.fields]
        drawn = self._by_field_types(others, boxes or find_boxes(versions[:1], self.types)[0])
        if tokens is not None and self.decoder is not None:
            shown = depict_tokens(tokens, self.decoder)
            drawn = replace(shown, pictures=drawn.pictures, text=shown.text + drawn.text)
        return replace(drawn, text=drawn.text + complaint)

    def _parts(self, versions: Sequence[Any]) -> list[Part]:
        """Returns the fields. One that a batch's row lacks, such as CTC's joined targets, is the sample's."""

        def parts(sample: Any) -> list[Part]:
            pairs = zip(parts_of(sample), self.types.summaries(sample), strict=True)
            return [(name, part, summary) for (name, part), summary in pairs]

        lacking = {name.removeprefix(".") for name, part in children(versions[0]) or () if part is None}
        return parts(versions[0]) + [
            part
            for part in (parts(versions[1]) if lacking and len(versions) > 1 else ())
            if part[0] in lacking
        ]

    def _tokens(self, parts: list[Part], earlier: Sequence[Any], predict: Predict) -> Predicted | None:
        if self.decoder is None:
            return None
        if (row := token_row([part[:2] for part in parts], self.decoder, self.types)) is None:
            return None
        for version in reversed(earlier):
            with try_user_code():  # the tokenizer may fail on these ids
                row = with_cut(row, parts_of(version), self.decoder, self.types)
        return predict(row)

    def _by_field_types(self, parts: list[Part], boxes: Boxes | None) -> Depiction:
        pictures: list[Image.Image] = []
        text: list[str] = []
        chips: tuple[Chip, ...] = ()
        for name, part, summary in parts:
            if boxes is not None and (boxes.covers(name) or (pictures and len(summary.shape or ()) == 1)):
                continue  # drawn, or a column that goes with the boxes
            has_room = len(pictures) < _MOST_PICTURES
            is_words = isinstance(part, list) and part and all(isinstance(word, str) for word in part)
            if has_room and (picture := self._picture(name, part, None if pictures else boxes)):
                pictures.append(picture)
            elif is_words and not chips:
                chips = tuple(map(Chip, part[:_MOST_CHIPS]))
            elif (
                summary.shape == ()
                and summary.text.isdecimal()
                and self.classes
                and self.types.may_be_labels(name)
                and not summary.name.startswith("field")
            ):
                text.append(f"{summary} ({self._name(int(summary.text))})")
            else:
                text.append(str(summary))
        if boxes is not None and len(boxes) and not boxes.is_certain:
            text.append(f"boxes read as {boxes.format}, a guess that `field_types=` overrides")
        return Depiction(tuple(pictures), tuple(text), chips)

    def _picture(self, name: str, part: Any, boxes: Boxes | None) -> Image.Image | None:
        """Draws a field as an image or as a line plot, or returns `None` if it is neither."""
        if (image := self.types.image(name, part)) is not None:
            picture = as_picture(image, self.norms)
            return drawing.fitted(picture) if boxes is None else self._with_boxes(picture, boxes)
        array = as_array(part)
        if array is None or self.types.declared(name) or array.dtype.kind != "f" or array.ndim not in (1, 2):
            return None
        sequences = array.reshape(1, -1) if array.ndim == 1 else min(array, array.T, key=len)
        return drawing.lines(sequences) if array.size and sequences.shape[1] >= _SHORTEST_LINE else None

    def _with_boxes(self, picture: Image.Image, boxes: Boxes) -> Image.Image:
        labels = boxes.labels or [None] * len(boxes)
        colours = [
            drawing.GREY if ignored else drawing.colour_of(_number(label))
            for label, ignored in zip(labels, boxes.ignored, strict=True)
        ]
        return drawing.with_boxes(picture, boxes.corners, [self._name(label) for label in labels], colours)

    def _name(self, label: Any) -> str:
        if not isinstance(label, Real):
            return "" if label is None else str(label)
        return (
            str(self.classes[_number(label)])
            if label in range(len(self.classes))
            else number_text(float(label))
        )


def _number(label: Any) -> int:
    """A label as an integer, which is a hash if it is not a whole number."""
    is_whole = isinstance(label, Real) and label % 1 == 0
    return int(label) if is_whole else zlib.crc32(str(label).encode())


def call_show(show: Callable[[Any], Any], sample: Any) -> Depiction:
    """Calls a user's `show` function, and turns what it gives into a `Depiction`.

    `show` may return a picture, an array, a figure or text, or merely draw with pyplot.
    """
    earlier = _open_figures()
    try:
        result = show(sample)
        figure = getattr(result, "figure", result)
        if figures := [figure] if hasattr(figure, "savefig") else _open_figures(earlier):
            return Depiction(tuple(map(drawing.rendered, figures)))
    finally:
        for figure in _open_figures(earlier):
            sys.modules["matplotlib.pyplot"].close(figure)
    if isinstance(result, Depiction):
        return result
    if isinstance(result, Image.Image):
        return Depiction((result,))
    return Depiction(text=(result,)) if isinstance(result, str) else SamplePainter().depict(result)


def _open_figures(excluded: Sequence[Any] = ()) -> list[Any]:
    pyplot = sys.modules.get("matplotlib.pyplot")
    managers = pyplot._pylab_helpers.Gcf.figs.values() if pyplot else ()
    return [each.canvas.figure for each in managers if each.canvas.figure not in excluded]
