"""Control arms: augmentations without a generator, which a synthetic set is compared with."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import cv2
import numpy as np

from sarsynth.core.data.images import GrayImage
from sarsynth.core.data.slices import Slice
from sarsynth.core.detection.metrics import select_background_boxes
from sarsynth.core.geometry.box import Box
from sarsynth.core.geometry.masks import render_box_mask

_MAX_PASTED_TARGETS = 4  # per slice
_MAX_PLACEMENT_ATTEMPTS = 20  # per target
_PASTE_MARGIN_PIXELS = 3  # copied around each side of the box
_FEATHER_SIGMA_PIXELS = 1


def cycle_slices(slices: Sequence[Slice], count: int, rng: np.random.Generator) -> Iterator[Slice]:
    """Iterate over `count` slices, repeating one random permutation of `slices` as needed."""
    order = rng.permutation(len(slices)).tolist()
    return (slices[order[index % len(slices)]] for index in range(count))


def create_flipped_slices(
    slices: Sequence[Slice], count: int, rng: np.random.Generator
) -> list[Slice]:
    """Return `count` horizontally flipped copies of `slices`, with their boxes."""
    return [source.mirror() for source in cycle_slices(slices, count, rng)]


def create_copy_paste_slices(
    slices: Sequence[Slice], count: int, rng: np.random.Generator
) -> list[Slice]:
    """Return `count` copies of `slices`, each with up to four targets pasted on its background.

    The targets are drawn from all of `slices`, and half are flipped horizontally.
    """
    targets = [(source.pixels, box) for source in slices for box in source.centered_boxes]
    augmented_slices = []
    for destination in cycle_slices(slices, count, rng):
        paste_count = rng.integers(1, _MAX_PASTED_TARGETS + 1) if targets else 0
        for _ in range(paste_count):
            source_pixels, source_box = targets[rng.integers(len(targets))]
            destination = _paste_target(destination, source_pixels, source_box, rng)
        augmented_slices.append(destination)
    return augmented_slices


def _paste_target(
    destination: Slice, source_pixels: GrayImage, source_box: Box, rng: np.random.Generator
) -> Slice:
    """Blend a target in at a random background position. Skip it if no such position is found."""
    size = (destination.width, destination.height)
    for _ in range(_MAX_PLACEMENT_ATTEMPTS):
        flip_sign = rng.choice((-1, 1))
        x, y = rng.integers(size)
        # The translation is an integer, because interpolation would smooth the speckle.
        shift_x = x - flip_sign * round(source_box.cx)
        shift_y = y - round(source_box.cy)
        transform = np.array([[flip_sign, 0, shift_x], [0, 1, shift_y]], float)
        box = source_box.transform(transform)
        if not select_background_boxes([box], destination):
            continue
        # OpenCV's origin is the center of the first pixel, and a box's origin is its corner.
        transform[0, 2] += (flip_sign - 1) / 2
        warped = cv2.warpAffine(source_pixels, transform, size, borderMode=cv2.BORDER_REFLECT)
        mask = render_box_mask([box], *size, _PASTE_MARGIN_PIXELS)
        alpha = cv2.GaussianBlur(mask, (0, 0), _FEATHER_SIGMA_PIXELS)
        blended = np.rint(alpha * warped + (1 - alpha) * destination.pixels).astype(np.uint8)
        return replace(destination, pixels=blended, boxes=(*(destination.boxes or ()), box))
    return destination
