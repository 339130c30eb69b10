"""The pictures, tokens and lines of text in which a sample or a result is shown."""

from dataclasses import dataclass
from itertools import groupby

from PIL import Image

from ..utils.messages import printable

_BRACKETS = {"trained": "«{}»", "heading": "\n[{}] ", "padded": " [{}] ", "cut": " [cut: {}]"}


@dataclass(frozen=True)
class Chip:
    """A token to show.

    `mark` may be "unknown", "padded" or "cut" and, in running text, "trained", "masked" or "heading".
    `note` is its id, tag or target. `guess` is the model's tag, and `guesses` are the likeliest tokens.
    """

    text: str
    mark: str = ""
    note: str = ""
    guess: str = ""
    is_special: bool = False
    loss: float | None = None
    guesses: tuple[tuple[str, float], ...] = ()  # with their probabilities


@dataclass(frozen=True)
class Depiction:
    """What the views show of one sample or result."""

    pictures: tuple[Image.Image, ...] = ()
    text: tuple[str, ...] = ()
    chips: tuple[Chip, ...] = ()
    is_running_text: bool = False  # the chips bring their own spaces

    def __str__(self) -> str:
        if self.is_running_text:
            runs = groupby(self.chips, lambda chip: chip.mark)
            shown = (
                _BRACKETS.get(mark, "{}").format("".join(chip.text for chip in run)) for mark, run in runs
            )
            return printable("\n".join(["".join(shown).strip(), *self.text]))
        words = ["/".join(filter(None, (chip.text, chip.note, chip.guess))) for chip in self.chips]
        return printable("\n".join(filter(None, [" ".join(words), *self.text])))
