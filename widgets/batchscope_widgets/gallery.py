"""An album as a cell's value: the kernel's end of `static/gallery.js`."""

import traitlets

from batchscope.detection.albums import Album

from .pages import Pages
from .widget import Widget, scripts


class Gallery(Widget):
    _esm = scripts("confusion.js", "gallery.js")

    # The first page comes with the widget, so that it shows though the kernel is busy.
    opening = traitlets.Dict().tag(sync=True)

    def __init__(self, album: Album) -> None:
        super().__init__()
        self._pages = Pages(self, album)
        self.listen(self._pages.serve)
        first = self._pages.answer(
            "album",
            {
                "choices": {name: each[0] for name, each in album.filters.items()},
                "confidence": album.confidence,
            },
        )
        settings = {name: getattr(album, name) for name in ("title", "filters", "confidence")}
        self.opening = {**settings, "opens": album.data is not None, **first}
