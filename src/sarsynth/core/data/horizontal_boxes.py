"""Horizontal (axis-aligned) boxes: whether a dataset uses them, and conversion to them."""

import math
from dataclasses import replace

from sarsynth.core.data.dataset import Dataset
from sarsynth.core.geometry.box import Box

_ANGLE_TOLERANCE_DEG = 0.01


def is_horizontal(box: Box) -> bool:
    """Return whether the sides of `box` are parallel to those of the image."""
    return abs(math.remainder(box.angle_deg, 90)) <= _ANGLE_TOLERANCE_DEG


def has_horizontal_boxes(dataset: Dataset) -> bool:
    """Return whether every box of the real training samples is axis-aligned."""
    return all(
        is_horizontal(box)
        for sample in dataset.select_real().select_training()
        for box in sample.boxes or ()
    )


def convert_to_horizontal(box: Box) -> Box:
    """Return the horizontal box around the ellipse inscribed in `box`, with `angle_deg` 0.

    An axis-aligned box keeps its extent. A target does not reach the corners of a rotated box, so
    the horizontal box around those corners would be too large.
    """
    cos, sin = box.axes[0].tolist()
    width = math.hypot(box.w * cos, box.h * sin)
    height = math.hypot(box.w * sin, box.h * cos)
    return replace(box, w=width, h=height, angle_deg=0.0)
