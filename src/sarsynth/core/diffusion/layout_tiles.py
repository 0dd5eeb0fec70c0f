"""The tiles of a dataset's real training samples, from which layouts are sampled."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import shapely

from sarsynth.core.data.dataset import Dataset, Polygon, Window
from sarsynth.core.data.slices import compute_tile_windows, iter_window_boxes
from sarsynth.core.geometry.box import Box


@dataclass(frozen=True)
class LayoutTile:
    """One window of a sample with its annotations. Boxes are in the window's coordinates."""

    sample_index: int  # in `Dataset.all_samples`
    window: Window
    boxes: tuple[Box, ...]  # not difficult, and centred in the window
    nearby_boxes: tuple[Box, ...]  # all that may overlap the window
    ignore_regions: tuple[Polygon, ...]  # in the sample's coordinates
    is_labeled: bool  # False if the boxes, if any, are pseudo-labels

    def build_obstacles(self) -> list[shapely.Polygon]:
        """Return the boxes and ignore regions as polygons in the window's coordinates."""
        origin = self.window.x, self.window.y
        outlines = [box.corners for box in self.nearby_boxes]
        outlines += [np.subtract(region, origin) for region in self.ignore_regions]
        return [shapely.Polygon(outline) for outline in outlines]

    def estimate_free_area(self) -> float:
        """Return the pixel count outside the boxes and ignore regions, assuming no overlaps."""
        window = self.window
        bounds = shapely.box(window.x, window.y, window.x + window.width, window.y + window.height)
        ignored_area = sum(
            (shapely.Polygon(region).convex_hull & bounds).area for region in self.ignore_regions
        )
        box_area = sum(box.w * box.h for box in self.nearby_boxes)
        return window.width * window.height - ignored_area - box_area


def iter_layout_tiles(
    dataset: Dataset, pseudo_labels: Mapping[int, Sequence[Box]]
) -> Iterator[LayoutTile]:
    """Yield the tiles of every sample that is not held out, synthetic or dropped.

    `pseudo_labels` holds the boxes of unlabelled samples, by index in `dataset.all_samples`.
    """
    for index, sample in enumerate(dataset.all_samples):
        if sample.is_held_out or sample.origin or sample.dropped:
            continue
        sample = sample.without_pseudo_labels()
        windows = compute_tile_windows(sample)
        boxes = pseudo_labels.get(index, sample.boxes or ())
        for window, nearby_boxes in zip(windows, iter_window_boxes(windows, boxes), strict=True):
            yield LayoutTile(
                sample_index=index,
                window=window,
                boxes=tuple(
                    box
                    for box in nearby_boxes
                    if not box.difficult and box.is_centered_in(window.width, window.height)
                ),
                nearby_boxes=tuple(nearby_boxes),
                ignore_regions=sample.unresolved,
                is_labeled=sample.boxes is not None,
            )
