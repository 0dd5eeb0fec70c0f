"""Anti-aliased rasterization of rotated boxes."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sarsynth.core.geometry.box import Box

FloatImage = NDArray[np.float32]  # shape (height, width)


class RasterizedBox(NamedTuple):
    """A box on the pixel grid. The three arrays have the shape of `image[region]`.

    Attributes:
        region: The rows and columns that bound the box, clipped to the image.
        coverage: The fraction of each pixel that the box covers, in [0, 1].
        along: Each pixel's absolute distance from the box center along `w`, in pixels.
        across: The same along `h`.
    """

    region: tuple[slice, slice]
    coverage: FloatImage
    along: FloatImage
    across: FloatImage


def rasterize_box(box: Box, width: int, height: int, margin: float = 0.0) -> RasterizedBox:
    """Rasterize `box`, grown by `margin` pixels on each side, in a `width` x `height` image."""
    angle_rad = math.radians(box.angle_deg)
    cos, sin = math.cos(angle_rad), math.sin(angle_rad)
    half_w, half_h = box.w / 2 + margin, box.h / 2 + margin
    columns = _compute_pixel_range(box.cx, half_w * abs(cos) + half_h * abs(sin), width)
    rows = _compute_pixel_range(box.cy, half_w * abs(sin) + half_h * abs(cos), height)
    # Pixel centers relative to the box center.
    x = np.arange(columns.start, columns.stop, dtype=np.float32) + (0.5 - box.cx)
    y = np.arange(rows.start, rows.stop, dtype=np.float32)[:, None] + (0.5 - box.cy)
    along = np.abs(x * cos + y * sin)
    across = np.abs(y * cos - x * sin)
    coverage = _compute_coverage(along, half_w) * _compute_coverage(across, half_h)
    return RasterizedBox((rows, columns), coverage, along, across)


def render_box_mask(
    boxes: Iterable[Box], width: int, height: int, margin: float = 0.0
) -> FloatImage:
    """Return the fraction of each pixel that `boxes` cover, in [0, 1], shape `(height, width)`.

    Each box is first grown by `margin` pixels on each side.
    """
    mask = np.zeros((height, width), np.float32)
    for box in boxes:
        rasterized = rasterize_box(box, width, height, margin)
        mask[rasterized.region] += rasterized.coverage
    return np.minimum(mask, 1, out=mask)


def _compute_pixel_range(center: float, half_extent: float, size: int) -> slice:
    """Return the pixels within `half_extent` of `center` and one more, clipped to [0, size]."""
    start = math.floor(center - half_extent) - 1
    stop = math.ceil(center + half_extent) + 1
    return slice(min(max(start, 0), size), min(max(stop, 0), size))


def _compute_coverage(distance: FloatImage, half_side: float) -> FloatImage:
    """Return the overlap of [-half_side, half_side] with a unit interval centered at `distance`."""
    return np.maximum(np.minimum(half_side + 0.5 - distance, min(1.0, 2 * half_side)), 0)
