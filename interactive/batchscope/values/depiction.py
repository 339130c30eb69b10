"""What there is to show of something: pictures, tokens and lines of text."""

from dataclasses import dataclass

from PIL import Image


@dataclass(frozen=True)
class Chip:
    """A token. `mark` may be "unknown", "padded" or "cut"; `note` is its id or tag; `guess` the model's."""

    text: str
    mark: str = ""
    note: str = ""
    guess: str = ""


@dataclass(frozen=True)
class Depiction:
    pictures: tuple[Image.Image, ...] = ()
    text: tuple[str, ...] = ()
    chips: tuple[Chip, ...] = ()

    def __str__(self) -> str:
        words = ["/".join(filter(None, (chip.text, chip.note, chip.guess))) for chip in self.chips]
        return "\n".join(filter(None, [" ".join(words), *self.text]))
