"""The content of image galleries: what a gallery widget needs, and the gallery of a dataset."""

from collections.abc import Sequence
from typing import Any

from PIL import Image

from ..utils.messages import counted, error_text, printable
from ..utils.sample_ref import SampleRef
from ..values import drawing
from ..values.depiction import Depiction
from .samples import weights_of

EVERY_CLASS = "every class"


class GalleryContent:
    """The interface between a gallery widget and the images that it pages through.

    Attributes:
        filters: Each drop-down's choices, by its name. The first choice is the default.
        confidence: The initial value of the confidence slider, or `None` for no slider.
        data: The dataset that the images come from, if they can be opened in the reader debugger.
    """

    title: str
    filters: dict[str, list[str]]
    confidence: float | None = None
    data: Any = None

    def chosen(self, choices: dict[str, str], confidence: float) -> Sequence[int]:
        """Returns the indices of the images that pass the filters, in the order to show them."""
        raise NotImplementedError

    def count(self, chosen: Sequence[int], choices: dict[str, str], confidence: float) -> str:
        """Says how many boxes in the `chosen` images pass the filters."""
        raise NotImplementedError

    def source(self, index: int) -> str:
        """Returns the name of an image, usually its path."""
        raise NotImplementedError

    def picture(self, index: int, choices: dict[str, str], confidence: float, side: int) -> Depiction:
        """Draws an image with its boxes. One that is larger than a card also says what each box is."""
        raise NotImplementedError

    def summary(self, confidence: float) -> dict[str, Any]:
        """Returns the tables and plots to show above the images."""
        return {}

    def card(
        self, index: int, choices: dict[str, str], confidence: float, side: int = drawing.SIDE
    ) -> tuple[SampleRef, Depiction]:
        """Returns a reference to an image, and its picture or the error that drawing it raised."""
        try:
            shown = self.picture(index, choices, confidence, side)
        except Exception as error:  # one bad file must not hide the page
            shown = Depiction(text=(error_text(error),))
        return SampleRef(index, self.source(index)), shown

    def __str__(self) -> str:
        return printable(self.title)


class DatasetGallery(GalleryContent):
    """The gallery of a `Dataset`: its images with their ground-truth boxes."""

    def __init__(self, dataset: Any) -> None:
        self.data, self.title = dataset, f"Dataset of {counted(len(dataset.classes), 'class', 'classes')}"
        self.filters = {"Class": [EVERY_CLASS, *dataset.classes]}

    def __str__(self) -> str:
        return printable(repr(self.data)[1:-1])

    def chosen(self, choices: dict[str, str], confidence: float) -> Sequence[int]:
        name = choices["Class"]
        return range(len(self.data)) if name == EVERY_CLASS else self.data._with_class(name)

    def count(self, chosen: Sequence[int], choices: dict[str, str], confidence: float) -> str:
        name = choices["Class"]
        return counted(len(self.data._images_of_boxes(None if name == EVERY_CLASS else name)), "box", "boxes")

    def source(self, index: int) -> str:
        return self.data.source(index)

    def picture(self, index: int, choices: dict[str, str], confidence: float, side: int) -> Depiction:
        sample = self.data[index]
        names = [self.data.classes[label] for label in sample.labels]
        colours = [
            drawing.colour_of(label) if weight else drawing.GREY
            for label, weight in zip(sample.labels.tolist(), weights_of(sample), strict=True)
        ]
        captions = [name if choices["Class"] in (name, EVERY_CLASS) else "" for name in names]
        image = Image.fromarray(sample.image)
        return Depiction((drawing.with_boxes(image, sample.boxes, captions, colours, side),))
