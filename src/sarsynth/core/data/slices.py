"""Slices in memory: a whole sample, or one window of a scene, with its boxes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from sarsynth.core.data.dataset import Sample, Window
from sarsynth.core.data.images import GrayImage
from sarsynth.core.geometry.box import Box

MAX_SLICE_SIDE = 1024  # pixels; an image with a longer side is a scene
# The tiling of the SVDDD dataset.
_TILE_SIDE_PIXELS = 512
_TILE_STEP_PIXELS = 400


@dataclass(frozen=True)
class Slice:
    """An image in memory, with annotations in its own coordinates.

    Attributes:
        pixels: The image.
        boxes: The boxes that intersect it and are not `difficult`. None if it is unlabeled.
        tags: Words that describe the scene.
        ignore_regions: The outlines of difficult boxes and of `Sample.unresolved` regions, each
            of shape `(point_count, 2)`.
    """

    pixels: GrayImage
    boxes: tuple[Box, ...] | None
    tags: tuple[str, ...]
    ignore_regions: tuple[NDArray[np.float64], ...]

    @property
    def width(self) -> int:
        """The image width in pixels."""
        return int(self.pixels.shape[1])

    @property
    def height(self) -> int:
        """The image height in pixels."""
        return int(self.pixels.shape[0])

    @property
    def centered_boxes(self) -> list[Box]:
        """The boxes whose center is inside the image."""
        return [box for box in self.boxes or () if box.is_centered_in(self.width, self.height)]

    def mirror(self) -> Slice:
        """Return the slice flipped horizontally, which preserves the direction of shadows."""
        return Slice(
            pixels=np.ascontiguousarray(self.pixels[:, ::-1]),
            boxes=self.boxes and tuple(box.mirror(self.width) for box in self.boxes),
            tags=self.tags,
            ignore_regions=tuple(
                outline * (-1, 1) + (self.width, 0) for outline in self.ignore_regions
            ),
        )

    def rescale(self, scale_factor: float) -> Slice:
        """Return the slice resized by `scale_factor`, with bilinear interpolation."""
        if scale_factor == 1:
            return self
        pixels = cv2.resize(self.pixels, None, fx=scale_factor, fy=scale_factor)
        matrix = np.eye(2, 3) * scale_factor
        return Slice(
            pixels=np.asarray(pixels, np.uint8),
            boxes=self.boxes and tuple(box.transform(matrix) for box in self.boxes),
            tags=self.tags,
            ignore_regions=tuple(outline * scale_factor for outline in self.ignore_regions),
        )


def iter_slices(samples: Iterable[Sample]) -> Iterator[Slice]:
    """Yield each window of each sample, or the whole sample if it has no windows."""
    for sample in samples:
        yield from crop_windows(sample, _get_windows(sample))


def iter_tiles(samples: Iterable[Sample]) -> Iterator[Slice]:
    """Yield the slices of `iter_slices`, with those over `MAX_SLICE_SIDE` split into tiles."""
    for sample in samples:
        yield from crop_windows(sample, compute_tile_windows(sample))


def count_tiles(samples: Iterable[Sample]) -> int:
    """Return the number of slices that `iter_tiles` yields, without reading an image."""
    return sum(len(compute_tile_windows(sample)) for sample in samples)


def compute_tile_windows(sample: Sample) -> list[Window]:
    """Return the sample's windows, with those over `MAX_SLICE_SIDE` split into tiles.

    Tiles are 512 pixels wide and 400 apart. A sample without windows counts as one window.
    """
    tiles = []
    for window in _get_windows(sample):
        is_scene = max(window.width, window.height) > MAX_SLICE_SIDE
        max_side = _TILE_SIDE_PIXELS if is_scene else MAX_SLICE_SIDE
        width, height = min(window.width, max_side), min(window.height, max_side)
        tiles += [
            Window(window.x + x, window.y + y, width, height, window.tags)
            for y in compute_tile_offsets(window.height, height, _TILE_STEP_PIXELS)
            for x in compute_tile_offsets(window.width, width, _TILE_STEP_PIXELS)
        ]
    return tiles


def compute_tile_offsets(length: int, side: int, step: int) -> list[int]:
    """Return the offsets of tiles of `side` pixels, `step` apart, along `length` pixels.

    The last tile is moved back so that it ends at the edge.
    """
    return [*range(0, length - side, step), max(length - side, 0)]


def iter_window_boxes(windows: Iterable[Window], boxes: Sequence[Box]) -> Iterator[list[Box]]:
    """Yield, for each window, the boxes that intersect it, in the window's coordinates."""
    # (w + h) / 2 bounds a box's half extent at any angle, which gives a vectorized first test.
    x, y, half_extent = np.reshape([(b.cx, b.cy, (b.w + b.h) / 2) for b in boxes], (-1, 3)).T
    for window in windows:
        is_near = np.abs(x - window.x - window.width / 2) < half_extent + window.width / 2
        is_near &= np.abs(y - window.y - window.height / 2) < half_extent + window.height / 2
        candidates = (
            boxes[index].translate(-window.x, -window.y)
            for index in np.flatnonzero(is_near).tolist()
        )
        yield [box for box in candidates if box.intersects_image(window.width, window.height)]


def crop_windows(sample: Sample, windows: Sequence[Window]) -> Iterator[Slice]:
    """Yield the slice of `sample` under each window. Their pixels are views of one array."""
    pixels = sample.read_pixels()
    for window, boxes in zip(windows, iter_window_boxes(windows, sample.boxes or ()), strict=True):
        yield _crop_window(sample, pixels, window, boxes)


def _get_windows(sample: Sample) -> tuple[Window, ...]:
    return sample.windows or (Window(0, 0, sample.width, sample.height, sample.tags),)


def _crop_window(sample: Sample, pixels: GrayImage, window: Window, boxes: Sequence[Box]) -> Slice:
    ignore_regions = [box.corners for box in boxes if box.difficult]
    size = (window.width, window.height)
    for polygon in sample.unresolved:
        outline = np.array(polygon, np.float64) - (window.x, window.y)
        if (outline.max(axis=0) > 0).all() and (outline.min(axis=0) < size).all():
            ignore_regions.append(outline)
    return Slice(
        pixels=pixels[window.y : window.y + window.height, window.x : window.x + window.width],
        boxes=None if sample.boxes is None else tuple(box for box in boxes if not box.difficult),
        tags=window.tags,
        ignore_regions=tuple(ignore_regions),
    )
