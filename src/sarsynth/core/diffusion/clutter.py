"""Clutter: bright spots in the coarse image, which the detail level then refines.

They have no boxes, so they become rocks, islets and glints: hard negatives for a detector.
"""

import cv2
import numpy as np

from sarsynth.core.geometry.masks import FloatImage

_MAX_SPOT_PIXELS = 7
_MIN_BRIGHTNESS = 0.15  # added root amplitude
_MAX_BRIGHTNESS = 0.45  # added root amplitude
_BLUR_SIGMA_PIXELS = 0.5


def add_clutter(coarse_image: FloatImage, count: int, rng: np.random.Generator) -> FloatImage:
    """Return `coarse_image`, in root amplitude, with `count` bright spots at random positions."""
    spots = np.zeros_like(coarse_image)
    for _ in range(count):
        # A random walk gives an irregular shape, unlike the straight sides of a target.
        start = rng.integers(coarse_image.shape)
        step_count = rng.integers(1, _MAX_SPOT_PIXELS + 1)
        path = start + rng.integers(-1, 2, (step_count, 2)).cumsum(axis=0)
        rows, columns = path.clip(0, np.subtract(coarse_image.shape, 1)).T
        spots[rows, columns] = rng.uniform(_MIN_BRIGHTNESS, _MAX_BRIGHTNESS)
    return np.minimum(coarse_image + cv2.GaussianBlur(spots, (0, 0), _BLUR_SIGMA_PIXELS), 1)
