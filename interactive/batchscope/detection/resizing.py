"""The one way in which images are scaled, for training and for predicting alike."""

import cv2

from .samples import Pixels


def resized(image: Pixels, width: int, height: int) -> Pixels:
    # Linear interpolation is the faster, but below half size it skips pixels.
    method = cv2.INTER_LINEAR if 2 * width >= image.shape[1] else cv2.INTER_AREA
    return cv2.resize(image, (width, height), interpolation=method)
