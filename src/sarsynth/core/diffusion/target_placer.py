"""Places new boxes in a real image, where the annotated targets of their class are."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from sarsynth.core.data.dataset import Dataset, Window
from sarsynth.core.data.horizontal_boxes import convert_to_horizontal
from sarsynth.core.data.slices import compute_tile_offsets
from sarsynth.core.diffusion.box_sampler import MIN_GAP_PIXELS, BoxSampler
from sarsynth.core.diffusion.layout_tiles import LayoutTile
from sarsynth.core.diffusion.placement_model import (
    NeighborRelation,
    PlacementModel,
    TargetContext,
    fit_placement_model,
)
from sarsynth.core.diffusion.scene_cache import SceneCache
from sarsynth.core.diffusion.surroundings import (
    CELL_SIDE_PIXELS,
    CellMask,
    SurroundingsMap,
    dilate_cells,
)
from sarsynth.core.geometry.box import Box

_CANDIDATE_COUNT = 48  # positions that are tried for one box
_MIN_GROUND_COVERAGE = 0.9  # of a box
_MIN_NEIGHBOR_GAP_PIXELS = 1
_EDGE_GAP_PIXELS = 1, 4  # the range between a box and the edge that it lies along
_BACKGROUND_SIDES_PIXELS = (512, 384, 256)  # tried after the whole tile
_BACKGROUND_STEP_PIXELS = 32
_BACKGROUND_MARGIN_PIXELS = 16  # between a background window and any possible target


class TargetPlacer:
    """Chooses the positions of inserted boxes from the pixels of `tiles`.

    The constructor reads no image. The first call of a method fits the placement model. With
    `horizontal`, every box is axis-aligned and has `angle_deg` 0.
    """

    def __init__(
        self,
        dataset: Dataset,
        tiles: Sequence[LayoutTile],
        box_sampler: BoxSampler,
        scene_cache: SceneCache,
        *,
        horizontal: bool,
    ) -> None:
        self._dataset = dataset
        self._tiles = tiles
        self._box_sampler = box_sampler
        self._scene_cache = scene_cache
        self._horizontal = horizontal

    def place_boxes(
        self, tile: LayoutTile, templates: Sequence[Box], rng: np.random.Generator
    ) -> LayoutTile | None:
        """Return the background of an insertion, with the new boxes as its `boxes`.

        The background is `tile` if it is labelled. Otherwise it is a window of `tile` without a
        pseudo-label, an ignore region or a target-like bright blob.

        Each box is a variation of a template, on the ground of its class and clear of other boxes.
        It lies beside a neighbour, or along an edge, about as often as the annotated ones do. A
        template that fits nowhere is omitted. The result is None if it would have no box.
        """
        surroundings = self._read_surroundings(tile)
        bounds = Window(0, 0, surroundings.width, surroundings.height)
        if not tile.is_labeled:
            if (safe_window := self._find_safe_window(tile, surroundings, rng)) is None:
                return None
            bounds = safe_window
        targets = tile.boxes if tile.is_labeled else ()
        sites: dict[str, _Site] = {}
        occupied = tile.build_obstacles()
        boxes: list[Box] = []
        for template in templates:
            label = template.label
            if (placement := self._model.get_placement(label)) is None:
                return None
            if label not in sites:
                class_targets = [box for box in targets if box.label == label]
                is_ground = placement.find_ground(surroundings, class_targets)
                sites[label] = _Site(surroundings, is_ground, bounds, self._horizontal)
            context = placement.contexts[int(rng.integers(len(placement.contexts)))]
            shape = self._box_sampler.sample_shape(template, rng).to_long_edge()
            if box := sites[label].place_box(shape, context, [*targets, *boxes], occupied, rng):
                boxes.append(convert_to_horizontal(box) if self._horizontal else box)
                occupied.append(shapely.Polygon(box.corners))
        if not boxes:
            return None
        origin = tile.window
        return replace(
            tile,
            window=replace(bounds, x=origin.x + bounds.x, y=origin.y + bounds.y, tags=origin.tags),
            boxes=tuple(box.translate(-bounds.x, -bounds.y) for box in boxes),
            nearby_boxes=tile.nearby_boxes if tile.is_labeled else (),
        )

    @cached_property
    def _model(self) -> PlacementModel:
        return fit_placement_model(self._dataset, self._tiles, self._read_surroundings)

    def _read_surroundings(self, tile: LayoutTile) -> SurroundingsMap:
        window = tile.window
        pixels = self._scene_cache.read_pixels(self._dataset.all_samples[tile.sample_index])
        pixels = pixels[window.y : window.y + window.height, window.x : window.x + window.width]
        return SurroundingsMap(pixels, tile.nearby_boxes)

    def _find_safe_window(
        self, tile: LayoutTile, surroundings: SurroundingsMap, rng: np.random.Generator
    ) -> Window | None:
        """Return one of the largest windows that can have no target, in the tile's coordinates."""
        is_unsafe = (surroundings.blob_contrast >= self._model.blob_threshold).astype(np.uint8)
        for obstacle in tile.build_obstacles():
            cv2.fillPoly(is_unsafe, [shapely.get_coordinates(obstacle).astype(np.int32)], (1,))
        kernel = np.ones((2 * _BACKGROUND_MARGIN_PIXELS + 1,) * 2, np.uint8)
        sums = cv2.integral(cv2.dilate(is_unsafe, kernel))
        for side in (max(is_unsafe.shape), *_BACKGROUND_SIDES_PIXELS):
            width, height = min(side, surroundings.width), min(side, surroundings.height)
            x, y = np.meshgrid(
                compute_tile_offsets(surroundings.width, width, _BACKGROUND_STEP_PIXELS),
                compute_tile_offsets(surroundings.height, height, _BACKGROUND_STEP_PIXELS),
            )
            right, bottom = x + width, y + height
            is_safe = sums[bottom, right] - sums[y, right] - sums[bottom, x] + sums[y, x] == 0
            if is_safe.any():
                left, top = rng.choice(np.stack([x[is_safe], y[is_safe]], 1)).tolist()
                return Window(left, top, width, height)
        return None


@dataclass(frozen=True)
class _Site:
    """The ground of one class in an image, and the `bounds` that a new box must stay in."""

    surroundings: SurroundingsMap
    is_ground: CellMask
    bounds: Window
    horizontal: bool

    def place_box(
        self,
        shape: Box,
        context: TargetContext,
        neighbors: Sequence[Box],
        occupied: Sequence[shapely.Polygon],
        rng: np.random.Generator,
    ) -> Box | None:
        """Return `shape`, which is at the origin, placed as in `context` or else anywhere."""
        # Blurring takes about one cell from the ground beside a bright quay or neighbour.
        grown = replace(self, is_ground=dilate_cells(self.is_ground))
        box = None
        if context.relation and neighbors:
            candidates = [
                _move_beside(shape, neighbors[index // 2], context.relation, (-1) ** (index % 2))
                for index in rng.permutation(2 * len(neighbors))[:_CANDIDATE_COUNT].tolist()
            ]
            box = grown._select_box(candidates, occupied, _MIN_NEIGHBOR_GAP_PIXELS / 2)
        if box is None and context.is_along_edge:
            box = grown._select_box(
                grown._propose_along_edges(shape, rng), occupied, MIN_GAP_PIXELS
            )
        return box or self._select_box(self._propose_anywhere(shape, rng), occupied, MIN_GAP_PIXELS)

    def _propose_along_edges(self, shape: Box, rng: np.random.Generator) -> list[Box]:
        edges = self.surroundings.sample_edges(self.is_ground, _CANDIDATE_COUNT, rng)
        candidates = []
        for x, y, angle_deg in edges.tolist():
            if self.horizontal:
                angle_deg = 90 * round(angle_deg / 90)
            box = replace(shape, cx=x, cy=y, angle_deg=angle_deg)
            offset = box.axes[1] * (box.h / 2 + rng.uniform(*_EDGE_GAP_PIXELS))
            candidates += [box.translate(*(sign * offset).tolist()) for sign in (-1, 1)]
        return candidates

    def _propose_anywhere(self, shape: Box, rng: np.random.Generator) -> list[Box]:
        centers = (np.argwhere(self.is_ground)[:, ::-1] + 0.5) * CELL_SIDE_PIXELS
        centers = centers[self._is_in_bounds(centers)]
        if not len(centers):
            return []
        centers = rng.choice(centers, _CANDIDATE_COUNT)
        centers += rng.uniform(-0.5, 0.5, centers.shape) * CELL_SIDE_PIXELS
        return [shape.translate(x, y) for x, y in centers.tolist()]

    def _select_box(
        self, candidates: Sequence[Box], occupied: Sequence[shapely.Polygon], gap_pixels: float
    ) -> Box | None:
        """Return the first candidate that is on the ground, and `gap_pixels` from `occupied`."""
        if not candidates:
            return None
        corners = np.array([box.corners for box in candidates])
        coverage = self.surroundings.compute_coverage(candidates, self.is_ground)
        is_valid = (coverage >= _MIN_GROUND_COVERAGE) & self._is_in_bounds(corners).all(axis=1)
        collisions = shapely.STRtree(occupied).query(
            shapely.polygons(corners), "dwithin", gap_pixels
        )
        is_valid[collisions[0]] = False
        return next(compress(candidates, is_valid), None)

    def _is_in_bounds(self, points: NDArray[np.float64]) -> NDArray[np.bool_]:
        offsets = points - (self.bounds.x, self.bounds.y)
        size = self.bounds.width, self.bounds.height
        return np.asarray(((offsets >= 0) & (offsets <= size)).all(axis=-1))


def _move_beside(shape: Box, neighbor: Box, relation: NeighborRelation, sign: int) -> Box:
    """Return `shape`, which is at the origin, parallel to `neighbor` on the side `sign`."""
    neighbor = neighbor.to_long_edge()
    sides = shape.h + neighbor.h if relation.is_abreast else shape.w + neighbor.w
    distance = sides / 2 + max(relation.gap_pixels, _MIN_NEIGHBOR_GAP_PIXELS)
    x, y = (sign * distance * neighbor.axes[int(relation.is_abreast)]).tolist()
    return replace(shape, cx=neighbor.cx + x, cy=neighbor.cy + y, angle_deg=neighbor.angle_deg)
