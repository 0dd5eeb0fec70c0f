"""Cheap features of an image's surfaces, and of the ground around a box.

The ground is the surface that a target stands or floats on, such as water or an apron. A level is
the logarithm of the root amplitude, so a difference of 0.1 is 1.7 dB.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from sarsynth.core.data.crops import downsample_image, to_sqrt_amplitude
from sarsynth.core.data.images import GrayImage
from sarsynth.core.geometry.box import Box
from sarsynth.core.geometry.masks import FloatImage, render_box_mask

CellMask = NDArray[np.bool_]  # one value for each cell of an image

CELL_SIDE_PIXELS = 4
LEVEL_TOLERANCE = 0.12  # within one surface

_SPECKLE_BLUR_SIGMA_PIXELS = 2
_LOG_OFFSET = 0.02  # root amplitude; keeps a level finite
_TEXTURE_SIDE_CELLS = 5
_TEXTURE_WEIGHT = 2  # against the level, in the choice of the darkest and most uniform cells
_DARK_LEVEL_PERCENTILE = 2
_GROUND_DISTANCE_PIXELS = 48  # from a box, within which its ground is searched
_GROUND_CELL_FRACTION = 0.2  # of the cells within that distance
_SIDE_DISTANCES_PIXELS = (6, 10, 14)  # from a long side, at which an edge is looked for
_MIN_EDGE_CONTRAST = 0.3  # level above the ground
_EDGE_BLUR_SIGMA_CELLS = 3
_BACKGROUND_MEDIAN_CELLS = 31


class Ground(NamedTuple):
    """The ground around one target.

    Attributes:
        level: Its median level.
        texture: Its median `SurroundingsMap.texture`.
        rows, columns: The cells that were measured.
    """

    level: float
    texture: float
    rows: NDArray[np.intp]
    columns: NDArray[np.intp]


def dilate_cells(mask: CellMask) -> CellMask:
    """Return `mask` grown by one cell in every direction."""
    return np.asarray(cv2.dilate(mask.astype(np.uint8), np.ones((3, 3), np.uint8)) > 0)


class SurroundingsMap:
    """The maps of one image whose annotated boxes are `targets`. A cell is 4 x 4 pixels.

    Attributes:
        width, height: The image's size in pixels.
        level: Each cell's level, without speckle.
        texture: The standard deviation of the level around each cell.
        dark_level: The level of the image's darkest surfaces.
    """

    def __init__(self, pixels: GrayImage, targets: Sequence[Box]) -> None:
        self.height, self.width = pixels.shape
        blurred = cv2.GaussianBlur(to_sqrt_amplitude(pixels), (0, 0), _SPECKLE_BLUR_SIGMA_PIXELS)
        self._smooth = np.asarray(blurred, np.float32)
        self._cells = downsample_image(self._smooth, CELL_SIDE_PIXELS)
        self.level = np.log(cv2.GaussianBlur(self._cells, (3, 3), 0) + _LOG_OFFSET)
        kernel_size = _TEXTURE_SIDE_CELLS, _TEXTURE_SIDE_CELLS
        variance = cv2.blur(self.level**2, kernel_size) - cv2.blur(self.level, kernel_size) ** 2
        self.texture = np.sqrt(np.maximum(variance, 0))
        self._is_target = self._render_cells(targets, CELL_SIDE_PIXELS)
        # Pixels without data are black, and are no surface.
        self._is_surface = ~self._is_target & (self._cells > 0)
        levels = self.level[self._is_surface]
        self.dark_level = float(np.percentile(levels, _DARK_LEVEL_PERCENTILE)) if levels.size else 0

    def measure_ground(self, box: Box) -> Ground | None:
        """Return the darkest and most uniform part of the area around `box`, or None if hidden.

        The rest of that area is a quay, a building or the target's own sidelobes.
        """
        is_near = self._render_cells([box], _GROUND_DISTANCE_PIXELS)
        rows, columns = np.nonzero(is_near & self._is_surface)
        if not len(rows):
            return None
        levels, textures = self.level[rows, columns], self.texture[rows, columns]
        count = math.ceil(len(rows) * _GROUND_CELL_FRACTION)
        best = np.argsort(levels + _TEXTURE_WEIGHT * textures, kind="stable")[:count]
        level, texture = float(np.median(levels[best])), float(np.median(textures[best]))
        return Ground(level, texture, rows[best], columns[best])

    def label_regions(self, level: float) -> NDArray[np.int32]:
        """Return each cell's connected region of about `level`, numbered from 1, or else 0."""
        is_similar = self._is_surface & (np.abs(self.level - level) <= LEVEL_TOLERANCE)
        # The opening cuts the thin links between water and the dark streets of a town.
        kernel = np.ones((3, 3), np.uint8)
        opened = cv2.morphologyEx(is_similar.astype(np.uint8), cv2.MORPH_OPEN, kernel)
        return np.asarray(cv2.connectedComponents(opened, connectivity=4)[1], np.int32)

    def compute_coverage(self, boxes: Sequence[Box], is_ground: CellMask) -> NDArray[np.float64]:
        """Return the fraction of each box that is on `is_ground` or on the rim of a target."""
        along, across = np.meshgrid(np.linspace(-0.5, 0.5, 24), np.linspace(-0.5, 0.5, 5))
        fractions = np.stack([along.ravel(), across.ravel()], 1)
        points = [
            (fractions * (box.w, box.h)) @ box.axes + (box.cx, box.cy)
            for box in map(Box.to_long_edge, boxes)
        ]
        cells = self._get_cell_indices(np.array(points))
        # A box that is wholly on a target's rim has no known ground.
        is_covered = is_ground[cells] | self._is_target[cells]
        return np.asarray(is_covered.mean(axis=1) * is_ground[cells].any(axis=1))

    def is_along_edge(self, box: Box, ground: Ground) -> bool:
        """Return whether a bright surface, other than a target, borders a long side of `box`."""
        box = box.to_long_edge()
        along, across = np.meshgrid(np.linspace(-0.5, 0.5, 12) * box.w, _SIDE_DISTANCES_PIXELS)
        for sign in (-1, 1):
            offsets = np.stack([along, sign * (across + box.h / 2)], -1)
            cells = self._get_cell_indices(offsets @ box.axes + (box.cx, box.cy))
            is_bright = self.level[cells] > ground.level + _MIN_EDGE_CONTRAST
            if (is_bright & self._is_surface[cells]).mean() > 2 / 3:
                return True
        return False

    def sample_edges(
        self, is_ground: CellMask, count: int, rng: np.random.Generator
    ) -> NDArray[np.float64]:
        """Return up to `count` rows of (x, y, direction in degrees) on the border of `is_ground`.

        Straight borders of bright surfaces are the most likely.
        """
        # The structure tensor, as the cosine and sine of twice the gradient's angle.
        dx, dy = (cv2.Sobel(self.level, cv2.CV_64F, *order) for order in ((1, 0), (0, 1)))
        cos, sin = (
            cv2.GaussianBlur(product, (0, 0), _EDGE_BLUR_SIGMA_CELLS)
            for product in (dx * dx - dy * dy, 2 * dx * dy)
        )
        rows, columns = np.nonzero(dilate_cells(is_ground) & ~is_ground & self._is_surface)
        cos, sin = cos[rows, columns], sin[rows, columns]
        strength = np.hypot(cos, sin)
        if not strength.any():
            return np.empty((0, 3))
        x, y = (np.stack([columns, rows]) + 0.5) * CELL_SIDE_PIXELS
        edges = np.stack([x, y, np.degrees(np.arctan2(sin, cos)) / 2 + 90], 1)
        return rng.choice(edges, count, p=strength / strength.sum())

    @cached_property
    def blob_contrast(self) -> FloatImage:
        """Each pixel's root amplitude above the median of its surroundings, without speckle."""
        cells = np.rint(self._cells * 255).astype(np.uint8)
        median = cv2.medianBlur(cells, _BACKGROUND_MEDIAN_CELLS).astype(np.float32) / 255
        return np.asarray(self._smooth - cv2.resize(median, (self.width, self.height)), np.float32)

    def _render_cells(self, boxes: Sequence[Box], margin_pixels: float) -> CellMask:
        row_count, column_count = self._cells.shape
        scaled = [box.transform(np.eye(2, 3) / CELL_SIDE_PIXELS) for box in boxes]
        margin = margin_pixels / CELL_SIDE_PIXELS
        return render_box_mask(scaled, column_count, row_count, margin) > 0

    def _get_cell_indices(
        self, points: NDArray[np.float64]
    ) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Return the rows and columns of the cells nearest to `points`, whose last axis is x, y."""
        row_count, column_count = self._cells.shape
        indices = (points // CELL_SIDE_PIXELS).astype(np.intp)
        return indices[..., 1].clip(0, row_count - 1), indices[..., 0].clip(0, column_count - 1)
