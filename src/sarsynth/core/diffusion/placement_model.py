"""Learns, from annotated boxes, the surroundings and the neighbours that each class has."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, zip_longest

import numpy as np
from numpy.typing import NDArray

from sarsynth.core.data.dataset import Dataset
from sarsynth.core.diffusion.layout_tiles import LayoutTile
from sarsynth.core.diffusion.surroundings import LEVEL_TOLERANCE, CellMask, Ground, SurroundingsMap
from sarsynth.core.geometry.box import Box
from sarsynth.core.geometry.masks import rasterize_box

# These bound the cost of fitting. One image is always read, whatever its size.
_MAX_TILE_COUNT = 128
_MAX_DECODED_PIXELS = 2**29
_MAX_BOXES_PER_TILE = 16

_MIN_CLASS_BOX_COUNT = 10  # a rarer class shares the model of all classes
_LEVEL_QUANTILES = 0.05, 0.95
_MAX_TEXTURE_QUANTILE = 0.75
_MAX_RELATIVE_LEVEL_QUANTILE = 0.75
_MIN_AREA_QUANTILE = 0.5
_MAX_REQUIRED_AREA_FRACTION = 0.25  # of an image
_MAX_NEIGHBOR_ANGLE_DEG = 15
_BLOB_CONTRAST_QUANTILE = 0.05
_BLOB_CONTRAST_FRACTION = 0.6


@dataclass(frozen=True)
class NeighborRelation:
    """A parallel box beside another or in line with it, `gap_pixels` from it."""

    is_abreast: bool
    gap_pixels: float


@dataclass(frozen=True)
class TargetContext:
    """The surroundings of one annotated target. See `surroundings` for the units."""

    level: float
    relative_level: float  # above the darkest surfaces of the image
    texture: float
    area_fraction: float  # of the image, in the regions that the ground belongs to
    is_along_edge: bool
    relation: NeighborRelation | None  # to the nearest neighbour


class ClassPlacement:
    """Where the targets of one class are, given the `contexts` of at least one."""

    def __init__(self, contexts: Sequence[TargetContext]) -> None:
        self.contexts = contexts
        level, relative_level, texture, area_fraction = np.array(
            [(c.level, c.relative_level, c.texture, c.area_fraction) for c in contexts]
        ).T
        min_level, max_level = np.quantile(level, _LEVEL_QUANTILES)
        self._min_level = min_level - LEVEL_TOLERANCE
        self._max_level = max_level + LEVEL_TOLERANCE / 2
        self._max_relative_level = (
            np.quantile(relative_level, _MAX_RELATIVE_LEVEL_QUANTILE) + LEVEL_TOLERANCE / 2
        )
        self._max_texture = np.quantile(texture, _MAX_TEXTURE_QUANTILE)
        self._min_area_fraction = min(
            np.quantile(area_fraction, _MIN_AREA_QUANTILE), _MAX_REQUIRED_AREA_FRACTION
        )

    def find_ground(self, surroundings: SurroundingsMap, targets: Sequence[Box]) -> CellMask:
        """Return the cells of an image on which a target of this class can be.

        Annotated `targets` of the class show which surface that is: the result is the regions
        that they are on. Without any, it is the large regions that resemble the annotated grounds.
        """
        measured = map(surroundings.measure_ground, _limit_boxes(targets))
        if grounds := [ground for ground in measured if ground]:
            # The lower quartile, because a target that is enclosed by a port hides its ground.
            level = float(np.quantile([ground.level for ground in grounds], 0.25))
            return _select_regions(surroundings.label_regions(level), grounds)
        max_level = min(self._max_level, surroundings.dark_level + self._max_relative_level)
        is_typical = (surroundings.level >= self._min_level) & (surroundings.level <= max_level)
        is_typical &= surroundings.texture <= self._max_texture
        if not is_typical.any():
            return is_typical
        regions = surroundings.label_regions(float(np.median(surroundings.level[is_typical])))
        is_large = np.bincount(regions.ravel()) >= self._min_area_fraction * regions.size
        return (regions > 0) & is_large[regions]


@dataclass(frozen=True)
class PlacementModel:
    """The placement of every class.

    Attributes:
        by_class: The classes that have enough annotated boxes for a model of their own.
        shared: The model of the others. None if no annotated box has visible surroundings.
        blob_threshold: The `SurroundingsMap.blob_contrast` from which a blob may be a target. It
            is well below that of nearly every annotated target.
    """

    by_class: dict[str, ClassPlacement]
    shared: ClassPlacement | None
    blob_threshold: float

    def get_placement(self, label: str) -> ClassPlacement | None:
        """Return the model of the class `label`."""
        return self.by_class.get(label, self.shared)


def fit_placement_model(
    dataset: Dataset,
    tiles: Sequence[LayoutTile],
    read_surroundings: Callable[[LayoutTile], SurroundingsMap],
) -> PlacementModel:
    """Fit the model to a fixed selection of at most 128 of `tiles`. Pseudo-labels are not used."""
    contexts: dict[str, list[TargetContext]] = defaultdict(list)
    contrasts = []
    for tile in sorted(_select_tiles(dataset, tiles), key=lambda tile: tile.sample_index):
        surroundings = read_surroundings(tile)
        for box in _limit_boxes(tile.boxes):
            contrasts.append(_measure_peak_contrast(box, surroundings))
            if context := _measure_context(box, tile.boxes, surroundings):
                contexts[box.label].append(context)
    all_contexts = list(chain.from_iterable(contexts.values()))
    blob_contrast = np.quantile(contrasts or [0], _BLOB_CONTRAST_QUANTILE)
    return PlacementModel(
        by_class={
            label: ClassPlacement(class_contexts)
            for label, class_contexts in contexts.items()
            if len(class_contexts) >= _MIN_CLASS_BOX_COUNT
        },
        shared=ClassPlacement(all_contexts) if all_contexts else None,
        blob_threshold=_BLOB_CONTRAST_FRACTION * float(blob_contrast),
    )


def _select_tiles(dataset: Dataset, tiles: Sequence[LayoutTile]) -> Iterator[LayoutTile]:
    """Yield tiles with annotated boxes, of each class in turn."""
    tiles_by_class: dict[str, list[LayoutTile]] = defaultdict(list)
    for index in np.random.default_rng(0).permutation(len(tiles)).tolist():
        if (tile := tiles[index]).is_labeled and tile.boxes:
            tiles_by_class[tile.boxes[0].label].append(tile)
    interleaved = filter(None, chain.from_iterable(zip_longest(*tiles_by_class.values())))
    pixel_counts: dict[int, int] = {}
    for tile in islice(interleaved, _MAX_TILE_COUNT):
        sample = dataset.all_samples[tile.sample_index]
        pixel_count = sample.width * sample.height
        if not pixel_counts or sum(pixel_counts.values()) + pixel_count <= _MAX_DECODED_PIXELS:
            pixel_counts[tile.sample_index] = pixel_count
        if tile.sample_index in pixel_counts:
            yield tile


def _limit_boxes(boxes: Sequence[Box]) -> Sequence[Box]:
    return boxes[:: math.ceil(len(boxes) / _MAX_BOXES_PER_TILE) or 1]


def _measure_context(
    box: Box, others: Sequence[Box], surroundings: SurroundingsMap
) -> TargetContext | None:
    if (ground := surroundings.measure_ground(box)) is None:
        return None
    is_ground = _select_regions(surroundings.label_regions(ground.level), [ground])
    return TargetContext(
        level=ground.level,
        relative_level=ground.level - surroundings.dark_level,
        texture=ground.texture,
        area_fraction=float(is_ground.mean()),
        is_along_edge=surroundings.is_along_edge(box, ground),
        relation=_find_neighbor_relation(box, others),
    )


def _select_regions(regions: NDArray[np.int32], grounds: Sequence[Ground]) -> CellMask:
    """Return the cells of the region that has most of each ground."""
    selected = []
    for ground in grounds:
        labels = regions[ground.rows, ground.columns]
        if labels.any():
            selected.append(np.bincount(labels[labels > 0]).argmax())
    return np.isin(regions, selected)


def _find_neighbor_relation(box: Box, others: Sequence[Box]) -> NeighborRelation | None:
    """Return the relation to the nearest parallel box that is at most `box`'s width away."""
    box = box.to_long_edge()
    axes = box.axes
    relations = []
    for other in map(Box.to_long_edge, others):
        angle_deg = abs(math.remainder(other.angle_deg - box.angle_deg, 180))
        if other == box or angle_deg > _MAX_NEIGHBOR_ANGLE_DEG:
            continue
        along, across = np.abs(axes @ (other.cx - box.cx, other.cy - box.cy)).tolist()
        if along < box.w / 2:
            relations.append(NeighborRelation(True, across - (box.h + other.h) / 2))
        elif across < box.h / 2:
            relations.append(NeighborRelation(False, along - (box.w + other.w) / 2))
    near = [relation for relation in relations if relation.gap_pixels <= box.h]
    return min(near, key=lambda relation: relation.gap_pixels, default=None)


def _measure_peak_contrast(box: Box, surroundings: SurroundingsMap) -> float:
    region, coverage, _, _ = rasterize_box(box, surroundings.width, surroundings.height)
    return float(surroundings.blob_contrast[region][coverage > 0].max(initial=0))
