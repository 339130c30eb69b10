"""The one way in which images are scaled, for training and for predicting alike."""

from .samples import Pixels


def fitting(size: tuple[int, int], width: int, height: int) -> tuple[int, int]:
    """The largest width and height of that shape that fit."""
    scale = min(width / size[0], height / size[1])
    return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)


def resized(image: Pixels, width: int, height: int) -> Pixels:
    import cv2

    # Below half size, linear interpolation skips pixels. Halving first is several times faster than areas.
    while 2 * width < image.shape[1]:
        image = cv2.resize(image, (-(-image.shape[1] // 2), max(-(-image.shape[0] // 2), height)))
    return cv2.resize(image, (width, height))
