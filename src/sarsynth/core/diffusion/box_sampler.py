"""Samples new, non-overlapping boxes from the statistics of real ones."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import shapely
from numpy.typing import NDArray

from sarsynth.core.data.horizontal_boxes import convert_to_horizontal
from sarsynth.core.geometry.box import Box

_MAX_PLACEMENT_ATTEMPTS = 30  # for each box
MIN_GAP_PIXELS = 4
_HEADING_BIN_COUNT = 12  # over 180 degrees
_HEADING_JITTER_STD_DEG = 5
_LOG_SIZE_JITTER_STD = 0.1
_MAX_FILLING_LOG_ZOOM = 0.4
_SIDE_BY_SIDE_PROBABILITY = 0.3  # in a `filling` layout


def get_box_weights(boxes: Sequence[Box], class_weights: Mapping[str, float]) -> list[float]:
    """Return the weight of each box's class. A class that `class_weights` omits has weight 1."""
    return [class_weights.get(box.label, 1.0) for box in boxes]


def sample_weighted_index(cumulative_weights: NDArray[np.float64], rng: np.random.Generator) -> int:
    """Sample an index in proportion to its weight, given the cumulative sums of the weights."""
    return int(np.searchsorted(cumulative_weights, rng.random() * cumulative_weights[-1], "right"))


class BoxSampler:
    """Samples boxes that resemble `real_boxes`, which must not be empty.

    With `filling`, it favours what the real boxes lack: rare headings, a wider range of sizes, and
    boxes side by side. With `horizontal`, every box is axis-aligned and has `angle_deg` 0.
    `class_weights` multiplies the frequency of a class among the templates; the default is 1.
    """

    def __init__(
        self,
        real_boxes: Sequence[Box],
        *,
        filling: bool,
        horizontal: bool,
        class_weights: Mapping[str, float] | None = None,
    ) -> None:
        self._real_boxes = real_boxes
        self._cumulative_weights = np.cumsum(get_box_weights(real_boxes, class_weights or {}))
        self._filling = filling
        self._horizontal = horizontal
        headings_deg = np.degrees([box.heading_rad for box in real_boxes]) % 180
        bins = (headings_deg / 180 * _HEADING_BIN_COUNT).astype(int) % _HEADING_BIN_COUNT
        counts = np.bincount(bins, minlength=_HEADING_BIN_COUNT)
        # Half of the mean count is added, so that the most common heading stays possible.
        deficits = counts.max() - counts + len(real_boxes) / _HEADING_BIN_COUNT / 2
        self._filling_bin_probabilities = deficits / deficits.sum()

    def sample_template(self, rng: np.random.Generator) -> Box:
        """Return one of the real boxes, sampled in proportion to the weight of its class."""
        return self._real_boxes[sample_weighted_index(self._cumulative_weights, rng)]

    def place_boxes(
        self,
        templates: Sequence[Box],
        size: tuple[int, int],
        obstacles: Sequence[shapely.Polygon],
        rng: np.random.Generator,
    ) -> tuple[Box, ...]:
        """Return a variation of each template, in a slice of `size` (width, height) pixels.

        The boxes are more than 4 pixels from each other and from `obstacles`. A template is omitted
        if no free position is found for it.
        """
        boxes: list[Box] = []
        occupied = list(obstacles)
        for template in templates:
            for _ in range(_MAX_PLACEMENT_ATTEMPTS):
                box = self._sample_candidate(template, size, boxes[-1] if boxes else None, rng)
                polygon = shapely.Polygon(box.corners)
                if not shapely.dwithin(polygon, np.array(occupied, object), MIN_GAP_PIXELS).any():
                    boxes.append(box)
                    occupied.append(polygon)
                    break
        return tuple(map(convert_to_horizontal, boxes) if self._horizontal else boxes)

    def _sample_candidate(
        self, template: Box, size: tuple[int, int], previous: Box | None, rng: np.random.Generator
    ) -> Box:
        """Return a variation of `template` at a random position, or beside the `previous` box."""
        box = self.sample_shape(template, rng)
        neighbor = None
        if self._filling and previous is not None and rng.random() < _SIDE_BY_SIDE_PROBABILITY:
            neighbor = previous
            box = replace(box, angle_deg=neighbor.angle_deg)
        min_center = np.minimum(box.corners.max(axis=0), np.array(size) / 2)
        max_center = np.array(size) - min_center
        center = rng.uniform(min_center, max_center)
        if neighbor is not None:
            distance = (neighbor.h + box.h) / 2 + MIN_GAP_PIXELS + 1
            center = neighbor.axes[1] * distance + (neighbor.cx, neighbor.cy)
            center = np.clip(center, min_center, max_center)
        return box.translate(*center.tolist())

    def sample_shape(self, template: Box, rng: np.random.Generator) -> Box:
        """Return a box at the origin, like `template` in label and size, with a new heading."""
        zoom = 1.0
        heading_rad = self._real_boxes[int(rng.integers(len(self._real_boxes)))].heading_rad
        angle_deg = np.degrees(heading_rad) * rng.choice((-1, 1))
        if self._filling:
            zoom = np.exp(rng.uniform(-_MAX_FILLING_LOG_ZOOM, _MAX_FILLING_LOG_ZOOM))
            heading_bin = rng.choice(_HEADING_BIN_COUNT, p=self._filling_bin_probabilities)
            angle_deg = (heading_bin + rng.random()) * 180 / _HEADING_BIN_COUNT
        jitter = np.exp(rng.normal(0, _LOG_SIZE_JITTER_STD, 2))
        short_side, long_side = (zoom * jitter * sorted((template.w, template.h))).tolist()
        if self._horizontal:
            angle_deg = 90 * round(angle_deg / 90)
        else:
            angle_deg += rng.normal(0, _HEADING_JITTER_STD_DEG)
        return Box(0, 0, max(long_side, 1), max(short_side, 1), float(angle_deg), template.label)
