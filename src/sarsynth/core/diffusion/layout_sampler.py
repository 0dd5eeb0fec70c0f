"""Samples the size, boxes, tags and scene of synthetic slices from a dataset's training samples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import compress

import numpy as np

from sarsynth.core import limits
from sarsynth.core.data.dataset import Dataset, SceneReference, SceneUse
from sarsynth.core.data.horizontal_boxes import has_horizontal_boxes
from sarsynth.core.diffusion.box_sampler import BoxSampler, get_box_weights, sample_weighted_index
from sarsynth.core.diffusion.layout_tiles import LayoutTile, iter_layout_tiles
from sarsynth.core.diffusion.scene_cache import SceneCache
from sarsynth.core.diffusion.slice_request import CandidateSource, SliceRequest
from sarsynth.core.diffusion.target_placer import TargetPlacer
from sarsynth.core.errors import InputError
from sarsynth.core.fields import LayoutKind
from sarsynth.core.geometry.box import Box

# The boxes of unlabelled samples, by index in `Dataset.all_samples`.
PseudoLabels = Mapping[int, tuple[Box, ...]]

_MAX_FILLING_BOXES = 12
_DEFAULT_MAX_INSERTED_BOXES = 4
_MAX_CLUTTER_COUNT = 8
_MAX_PLACEMENT_ATTEMPTS = 40  # tiles tried for one `inserted` layout
_ATTEMPTS_PER_TEMPLATES = 4
_MAX_FALLBACK_ATTEMPTS = 10
_MAX_BACKGROUND_ATTEMPTS = 3  # unlabelled tiles searched for a window without targets
# Such windows have no bright structures, so the labelled tiles must supply those.
_MAX_UNLABELLED_FRACTION = 0.5
_BACKGROUND_SOURCES = "inserted", "clutter"  # these need no box in a tile
_SCENE_USE_BY_SOURCE: dict[CandidateSource, SceneUse] = {
    "inserted": "insert",
    "repainted": "repaint",
    "guided": "guide",
}


@dataclass(frozen=True)
class LayoutBounds:
    """Upper bounds on a sequence of layouts."""

    width: int  # in pixels
    height: int  # in pixels
    box_count: int  # in one layout
    total_box_count: int


class NoFreeAreaError(InputError):
    """No labelled training slice has a free area for an inserted box."""


class LayoutSampler:
    """An endless sequence of layouts, each determined by `seed` and its index.

    `kind` selects the boxes of `generated` and `guided` layouts: a training tile's own
    (`training`), new ones with the same statistics (`fresh`), or new ones that the dataset lacks
    (`filling`).

    An `inserted` layout has 1 to `max_inserted_boxes` new boxes, at positions with the surroundings
    of their class. Its scene is a labelled tile, or a window without targets of a sample that has
    an entry in `pseudo_labels`. Only sampling such a layout reads images, through `scene_cache`.

    The frequency of a class among the new boxes is its annotated frequency times its entry in
    `class_weights`, which is at least 0 and defaults to 1. `repainted` has no new boxes, and
    selects its tiles by their highest weight.

    Raises InputError if the dataset has no training box of positive weight, or no tile for a
    source.
    """

    def __init__(
        self,
        dataset: Dataset,
        dataset_id: str,
        kind: LayoutKind,
        seed: int,
        sources: Sequence[CandidateSource] = ("generated",),
        pseudo_labels: PseudoLabels | None = None,
        *,
        class_weights: Mapping[str, float] | None = None,
        max_inserted_boxes: int = _DEFAULT_MAX_INSERTED_BOXES,
        scene_cache: SceneCache | None = None,
    ) -> None:
        self._class_weights = class_weights or {}
        self._max_inserted_boxes = max_inserted_boxes
        self._dataset_id = dataset_id
        self._kind = kind
        self._seed = seed
        self._sources = sources
        self._tiles = list(iter_layout_tiles(dataset, pseudo_labels or {}))
        boxes = [box for tile in self._tiles for box in tile.boxes]
        if not boxes:
            raise InputError(
                "no training box has its centre in its image or window; check the annotations",
                "dataset_id",
            )
        if not any(get_box_weights(boxes, self._class_weights)):
            raise InputError(
                "every annotated class has the weight 0; give one a positive weight",
                "class_weights",
            )
        self._horizontal = has_horizontal_boxes(dataset)
        self._box_sampler = BoxSampler(
            boxes,
            filling=kind == "filling",
            horizontal=self._horizontal,
            class_weights=class_weights,
        )
        self._tiles_by_source = {source: self._select_tiles(source) for source in sources}
        self._cumulative_tile_weights = {
            source: np.cumsum([self._get_tile_weight(tile) for tile in tiles])
            for source, tiles in self._tiles_by_source.items()
            if class_weights and source not in _BACKGROUND_SOURCES
        }
        if "inserted" in sources:
            self._fallback_insertion = self._find_fallback_insertion()
            self._annotated_tiles = [
                tile for tile in self._tiles_by_source["inserted"] if tile.boxes
            ]
            # A detector must have searched an unlabelled image before it serves as a background.
            self._unlabelled_tiles = [
                tile
                for tile in self._tiles
                if tile.sample_index in (pseudo_labels or {}) and _is_large_enough(tile)
            ]
            self._placer = TargetPlacer(
                dataset,
                self._tiles,
                self._box_sampler,
                scene_cache or SceneCache(),
                horizontal=self._horizontal,
            )

    def sample_layout(self, index: int) -> SliceRequest:
        """Return layout `index`.

        Sources alternate. Without `class_weights`, each uses every tile once per epoch.
        """
        index_in_source, source_index = divmod(index, len(self._sources))
        source = self._sources[source_index]
        tiles = self._tiles_by_source[source]
        epoch, index_in_epoch = divmod(index_in_source, len(tiles))
        permutation = _compute_permutation(len(tiles), self._seed, source_index, epoch)
        tile = tiles[permutation[index_in_epoch]]
        rng = np.random.default_rng([self._seed, 1, index])
        if source in self._cumulative_tile_weights:
            tile = self._sample_weighted_tile(source, rng)
        if source == "inserted":
            return self._sample_insertion(tile, rng)
        request = self._build_request(tile, source)
        if source == "clutter":
            return replace(request, boxes=(), clutter=int(rng.integers(1, _MAX_CLUTTER_COUNT + 1)))
        if source == "repainted":
            return replace(request, boxes=())
        if self._kind != "training":
            return replace(request, boxes=self._sample_new_boxes(request, rng))
        if epoch % 2 and request.scene is None:
            # A left-right mirror preserves the direction of shadows.
            return replace(request, boxes=tuple(box.mirror(request.width) for box in request.boxes))
        return request

    def compute_bounds(self, count: int) -> LayoutBounds:
        """Return bounds on layouts 0 to `count` - 1 when `generated` is the only source.

        They hold only without `class_weights`. It samples no layout, so its cost does not depend
        on `count`.
        """
        tiles = self._tiles_by_source["generated"]
        epoch_count, remainder = divmod(count, len(tiles))
        last_permutation = _compute_permutation(len(tiles), self._seed, 0, epoch_count)
        use_counts = np.full(len(tiles), epoch_count)
        use_counts[list(last_permutation[:remainder])] += 1
        requests = [
            self._build_request(tiles[index], "generated") for index in np.flatnonzero(use_counts)
        ]
        box_counts = [
            _MAX_FILLING_BOXES if self._kind == "filling" else len(request.boxes)
            for request in requests
        ]
        return LayoutBounds(
            width=max(request.width for request in requests),
            height=max(request.height for request in requests),
            box_count=max(box_counts),
            total_box_count=int(use_counts[use_counts > 0] @ box_counts),
        )

    def _get_tile_weight(self, tile: LayoutTile) -> float:
        return max(get_box_weights(tile.boxes, self._class_weights), default=0)

    def _sample_weighted_tile(
        self, source: CandidateSource, rng: np.random.Generator
    ) -> LayoutTile:
        """Return a tile with a subset of its boxes, each as frequent as its class's weight."""
        index = sample_weighted_index(self._cumulative_tile_weights[source], rng)
        tile = self._tiles_by_source[source][index]
        weights = get_box_weights(tile.boxes, self._class_weights)
        is_kept = rng.random(len(weights)) * max(weights) < weights
        return replace(tile, boxes=tuple(compress(tile.boxes, is_kept)))

    def _select_tiles(self, source: CandidateSource) -> list[LayoutTile]:
        tiles = self._tiles
        requirements = []
        if source not in _BACKGROUND_SOURCES:
            tiles = [tile for tile in tiles if self._get_tile_weight(tile) > 0]
            requirements.append("a box")
        if source in ("inserted", "repainted"):
            # These keep real pixels, in which an unannotated target would be a label error.
            tiles = [tile for tile in tiles if tile.is_labeled]
            requirements.append("annotations")
        if source in _SCENE_USE_BY_SOURCE:
            tiles = list(filter(_is_large_enough, tiles))
            requirements.append(f"sides of at least {limits.MIN_SIDE} pixels")
        if not tiles:
            raise InputError(
                f"`{source}` needs a training slice with {' and '.join(requirements)}, and the "
                f"dataset has none; remove `{source}`",
                "sources",
            )
        return tiles

    def _build_request(self, tile: LayoutTile, source: CandidateSource) -> SliceRequest:
        window = tile.window
        scene = None
        if use := _SCENE_USE_BY_SOURCE.get(source):
            scene = SceneReference(self._dataset_id, tile.sample_index, use, window.x, window.y)
        return SliceRequest(
            width=max(window.width, limits.MIN_SIDE),
            height=max(window.height, limits.MIN_SIDE),
            boxes=tile.boxes,
            tags=window.tags,
            scene=scene,
        )

    def _sample_new_boxes(self, request: SliceRequest, rng: np.random.Generator) -> tuple[Box, ...]:
        templates = request.boxes
        if self._kind == "filling":
            box_count = round(_MAX_FILLING_BOXES ** rng.random())  # log-uniform
            indices = rng.integers(len(templates), size=box_count)
            templates = tuple(templates[index] for index in indices)
            if self._class_weights:
                # `box_count` is independent of the tile, which would distort the frequencies.
                templates = tuple(self._box_sampler.sample_template(rng) for _ in templates)
        return self._box_sampler.place_boxes(templates, (request.width, request.height), (), rng)

    def _sample_insertion(self, tile: LayoutTile, rng: np.random.Generator) -> SliceRequest:
        """Return a request with at least one new box: in `tile`, or in another if none fits."""
        tiles, unlabelled = self._tiles_by_source["inserted"], self._unlabelled_tiles
        unlabelled_fraction = len(unlabelled) / (len(unlabelled) + len(tiles))
        first_tiles = [tile]
        if rng.random() < min(unlabelled_fraction, _MAX_UNLABELLED_FRACTION):
            indices = rng.integers(len(unlabelled), size=_MAX_BACKGROUND_ATTEMPTS)
            first_tiles = [*(unlabelled[index] for index in indices), tile]
        box_count = rng.integers(1, self._max_inserted_boxes + 1)
        for attempt in range(_MAX_PLACEMENT_ATTEMPTS):
            # Templates outlast an attempt, so that a class that is hard to place stays frequent.
            if attempt % _ATTEMPTS_PER_TEMPLATES == 0:
                templates = [self._box_sampler.sample_template(rng) for _ in range(box_count)]
            if attempt < len(first_tiles):
                tile = first_tiles[attempt]
            else:
                # In a large scene, few tiles but the annotated ones may have the right ground.
                pool = self._annotated_tiles if attempt % 2 and self._annotated_tiles else tiles
                tile = pool[int(rng.integers(len(pool)))]
            if placed := self._placer.place_boxes(tile, templates, rng):
                return self._build_request(placed, "inserted")
        return self._fallback_insertion

    def _find_fallback_insertion(self) -> SliceRequest:
        """Insert the smallest annotated box in one of the tiles with the most free area.

        The result depends on neither the seed, the pixels nor the pseudo-labels, so a job that
        passes validation has one in the worker too.
        """
        tiles = self._tiles_by_source["inserted"]
        tiles = sorted(tiles, key=LayoutTile.estimate_free_area, reverse=True)
        boxes = [box for tile in self._tiles if tile.is_labeled for box in tile.boxes]
        weighted_boxes = compress(boxes, get_box_weights(boxes, self._class_weights))
        templates = sorted(weighted_boxes, key=lambda box: box.w * box.h)[:1]
        box_sampler = BoxSampler(boxes, filling=False, horizontal=self._horizontal)
        rng = np.random.default_rng(0)
        for tile in tiles[:_MAX_FALLBACK_ATTEMPTS]:
            size = tile.window.width, tile.window.height
            if new_boxes := box_sampler.place_boxes(templates, size, tile.build_obstacles(), rng):
                return replace(self._build_request(tile, "inserted"), boxes=new_boxes)
        raise NoFreeAreaError(
            "no labelled training slice has a free area for another box; remove `inserted`",
            "sources",
        )


def _is_large_enough(tile: LayoutTile) -> bool:
    return min(tile.window.width, tile.window.height) >= limits.MIN_SIDE


@lru_cache(maxsize=32)
def _compute_permutation(count: int, seed: int, source_index: int, epoch: int) -> tuple[int, ...]:
    rng = np.random.default_rng([seed, 0, source_index, epoch])
    return tuple(rng.permutation(count).tolist())
