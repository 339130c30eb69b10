"""Answers the questions of a gallery of detection images, at either widget level."""

from functools import cache

from ipywidgets import Widget

from batchscope.detection.galleries import GalleryContent
from batchscope.replay.standalone import replay_of
from batchscope.utils.messages import counted
from batchscope.utils.sample_ref import SampleRef, short_names
from batchscope.values.depiction import Depiction

from . import payloads
from .assets import Json
from .inspector_backend import InspectorBackend

_IMAGES_PER_PAGE = 12
_ENLARGED_SIDE = 640  # pixels


class GalleryBackend(InspectorBackend):
    """Serves a gallery's pages, and opens its samples in the reader debugger."""

    def __init__(self, widget: Widget, gallery: GalleryContent) -> None:
        super().__init__(widget, cache(lambda: replay_of(gallery.data, batch_size=1, seed=0)))
        self._gallery = gallery

    def _on_gallery(self, choices: dict[str, str], confidence: float | None, page: int = 0) -> Json:
        gallery, confidence = self._gallery, confidence or 0.0
        chosen = gallery.chosen(choices, confidence)
        indices, paging = payloads.paginate(chosen, page, _IMAGES_PER_PAGE)
        cards = (gallery.card(index, choices, confidence) for index in indices)
        names = short_names([gallery.source(index) for index in indices])
        summary = gallery.summary(confidence)
        return {
            "cards": [_card(sample, shown, name) for (sample, shown), name in zip(cards, names, strict=True)],
            "about": f"{gallery.count(chosen, choices, confidence)} in {counted(len(chosen), 'image')}",
            **paging,
            "summary": {**summary, "picture": payloads.data_url(summary["picture"])} if summary else None,
        }

    def _on_enlarged(self, index: int, choices: dict[str, str], confidence: float | None) -> Json:
        sample, shown = self._gallery.card(index, choices, confidence or 0.0, _ENLARGED_SIDE)
        return _card(sample, shown, sample.source)

    def _on_reader(self, step: int | None, sample: Json | None = None, stage: str | None = None) -> Json:
        """Opens a sample as one of "train": a gallery has one dataset, whichever split that is."""
        return super()._on_reader(step, sample and {**sample, "split": "train"}, stage)


def _card(sample: SampleRef, shown: Depiction, name: str) -> Json:
    return {"sample": vars(sample), "name": name, **payloads.depiction(shown)}
