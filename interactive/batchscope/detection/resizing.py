"""The one way in which images are scaled, for training and for predicting alike."""

from .samples import Pixels


def fitting(size: tuple[int, int], width: int, height: int) -> tuple[int, int]:
    """The largest width and height of that shape that fit."""
    scale = min(width / size[0], height / size[1])
    return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)


def resized(image: Pixels, width: int, height: int) -> Pixels:
    import cv2

    # Linear interpolation is the faster, but below half size it skips pixels.
    across, down = 2 * width / image.shape[1], 2 * height / image.shape[0]
    if across >= 1:
        return cv2.resize(image, (width, height))
    if not (across >= 0.5 and 0.5 <= down < 1):
        return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
    # Halving first is several times faster than areas. By its scales, an odd side keeps its exact place.
    rows, columns = image.shape[0] // 2, image.shape[1] // 2
    return cv2.resize(cv2.resize(image[: 2 * rows, : 2 * columns], (columns, rows)), None, fx=across, fy=down)
