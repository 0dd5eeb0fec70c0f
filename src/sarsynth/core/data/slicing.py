"""Cuts a large scene into overlapping slices."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import shapely

from sarsynth.core.data.dataset import Sample, Window
from sarsynth.core.data.images import GrayImage
from sarsynth.core.data.slices import compute_tile_offsets

_AREA_FRACTION_TOLERANCE = 1e-9
_NO_DATA_CELL_PIXELS = 16


@dataclass(frozen=True, kw_only=True)
class SlicingConfig:
    """The grid on which scenes are cut.

    Attributes:
        size: Side of a slice, in pixels.
        step: Distance between adjacent slices, in pixels.
        min_visible_fraction: A box with less of its area in a slice is marked difficult there.
    """

    size: int
    step: int
    min_visible_fraction: float

    def count_slices(self, scene: Sample) -> int:
        """Return the number of slices that `scene` gives."""
        return len(self._compute_offsets(scene.height)) * len(self._compute_offsets(scene.width))

    def iter_windows(self, scene: Sample) -> Iterator[Window]:
        """Yield the window of each slice of `scene`, row by row."""
        width, height = min(self.size, scene.width), min(self.size, scene.height)
        rows, columns = self._compute_offsets(scene.height), self._compute_offsets(scene.width)
        return (Window(x, y, width, height) for y, x in product(rows, columns))

    def _compute_offsets(self, length: int) -> list[int]:
        return compute_tile_offsets(length, self.size, self.step)


def slice_scene(scene: Sample, config: SlicingConfig) -> Iterator[tuple[Window, Sample]]:
    """Yield each window of `scene`, with a sample that holds its annotations and tags.

    The sample's `image` is still the scene's: the caller crops and stores the pixels. A box that
    crosses the window's edge is not clipped.
    """
    boxes = scene.boxes or ()
    polygons = shapely.polygons(np.reshape([box.corners for box in boxes], (-1, 4, 2)))
    # The part of a box outside the scene does not count as cut off by a slice.
    polygons = np.asarray(shapely.clip_by_rect(polygons, 0, 0, scene.width, scene.height))
    box_tree = shapely.STRtree(polygons)
    region_tree = shapely.STRtree([shapely.Polygon(region) for region in scene.unresolved])
    threshold = config.min_visible_fraction - _AREA_FRACTION_TOLERANCE
    for window in config.iter_windows(scene):
        x, y = window.x, window.y
        bounds = x, y, x + window.width, y + window.height
        indices = np.sort(box_tree.query(shapely.box(*bounds)))
        visible_areas = shapely.area(shapely.clip_by_rect(polygons[indices], *bounds))
        fractions = (visible_areas / shapely.area(polygons[indices])).tolist()
        visible_boxes = tuple(
            replace(box.translate(-x, -y), difficult=box.difficult or fraction < threshold)
            for box, fraction in zip((boxes[index] for index in indices), fractions, strict=True)
            if fraction > 0
        )
        ignore_regions = tuple(
            tuple((point_x - x, point_y - y) for point_x, point_y in scene.unresolved[index])
            for index in sorted(region_tree.query(shapely.box(*bounds)))
        )
        sample = Sample(
            name=f"{scene.name}__{x}_{y}",
            image=scene.image,
            width=window.width,
            height=window.height,
            boxes=None if scene.boxes is None else visible_boxes,
            tags=_select_tags(scene, window),
            unresolved=ignore_regions,
            origin=scene.origin,
            pseudo_labelled=scene.pseudo_labelled,
        )
        yield window, sample


def compute_no_data_fraction(pixels: GrayImage) -> float:
    """Return the fraction of an image's cells of 16 x 16 pixels that are entirely black.

    Missing data is read as black. Calm water has black pixels too, but between brighter speckle.
    """
    row_starts, column_starts = (np.arange(0, side, _NO_DATA_CELL_PIXELS) for side in pixels.shape)
    row_maxima = np.maximum.reduceat(pixels, column_starts, axis=1)
    return float(np.mean(np.maximum.reduceat(row_maxima, row_starts, axis=0) == 0))


def _select_tags(scene: Sample, window: Window) -> tuple[str, ...]:
    """Return the tags of the scene's window that covers most of `window`, if at least half."""
    if not scene.windows:
        return scene.tags
    best = max(scene.windows, key=lambda tagged: _compute_shared_area(tagged, window))
    return (
        best.tags if 2 * _compute_shared_area(best, window) >= window.width * window.height else ()
    )


def _compute_shared_area(first: Window, second: Window) -> int:
    width = min(first.x + first.width, second.x + second.width) - max(first.x, second.x)
    height = min(first.y + first.height, second.y + second.height) - max(first.y, second.y)
    return max(width, 0) * max(height, 0)
