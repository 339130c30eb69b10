"""Where folders repeat their names, an annotation whose image has gone finds another folder's instead."""

from collections.abc import Iterable, Sequence

from .finder import ImageFinder
from .tree import folder_of

Origin = tuple[str, str, str]  # an annotation file or its folder, the folder that it names, and its subset


def without_strays(
    images: Sequence[str | None], origins: Iterable[Origin], finder: ImageFinder
) -> list[str | None]:
    """A pair is a stray if its annotation and its image each go better with another folder."""
    # A name that comes only once says which image is meant, as when a set has been split anew.
    repeats_names, found = finder.repeats_names(), list(filter(None, images))
    if not repeats_names and len(set(found)) == len(found):
        return list(images)
    pairs = [
        (origin, folder_of(image)) if image else None for origin, image in zip(origins, images, strict=True)
    ]
    nearness = {
        (origin, folder): finder.nearness(f"{folder}/", *origin)
        for origin, folder in filter(None, set(pairs))
    }
    best: dict[Origin | str, tuple[int, ...]] = {}
    for pair, near in nearness.items():
        for side in pair:
            best[side] = max(best.get(side, near), near)
    strays = {pair for pair, near in nearness.items() if all(near < best[side] for side in pair)}
    taken = {
        image for pair, image in zip(pairs, images, strict=True) if pair and nearness[pair] == best[pair[1]]
    }
    return [
        None if pair in strays and (repeats_names or image in taken) else image
        for pair, image in zip(pairs, images, strict=True)
    ]
