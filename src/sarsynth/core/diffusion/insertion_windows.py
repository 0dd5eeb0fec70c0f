"""Divides an insertion into small windows around its new boxes, and composites their results.

Outside those windows a slice is its scene, so the cost of sampling follows the targets.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import shapely
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from sarsynth.core.data.dataset import Window
from sarsynth.core.data.images import GrayImage
from sarsynth.core.data.slices import iter_window_boxes
from sarsynth.core.diffusion.blending import add_margin
from sarsynth.core.diffusion.conditioning import is_large_box
from sarsynth.core.diffusion.slice_request import ResolvedScene, SliceRequest
from sarsynth.core.geometry.box import Box
from sarsynth.core.geometry.masks import render_box_mask

_CONTEXT_PIXELS = 4  # the least width of real pixels between generated ones and a window's edge
_LARGE_BOX_CONTEXT_PIXELS = 24  # the coarse level, which shapes a large box, needs more
_SIDE_MULTIPLE_PIXELS = 16  # few distinct sizes, so that windows can be batched


@dataclass(frozen=True)
class InsertionWindow:
    """One part of an insertion.

    Attributes:
        window: Its position in the slice.
        request: A resolved insertion of the window's size, with the window's new boxes.
        seed: The seed to generate `request` with.
    """

    window: Window
    request: SliceRequest
    seed: int

    def paste_into(self, slice_pixels: GrayImage, window_pixels: GrayImage) -> None:
        """Copy the generated pixels of `window_pixels`, the result of `request`, into the slice."""
        _, keep_mask = self.request.get_inpainting_source()
        np.copyto(slice_pixels[_get_region(self.window)], window_pixels, where=keep_mask < 1)


def split_insertion(request: SliceRequest, seed: int, min_side: int) -> list[InsertionWindow]:
    """Return the windows of the resolved insertion `request`.

    Boxes whose generated margins touch share a window, so no pixel is generated twice. A window
    contains those margins whole, and has sides of at least `min_side` pixels if the slice has.
    The windows have at most as many pixels as the slice.
    """
    groups = _group_boxes(request.boxes)
    windows = [_fit_window(boxes, request, min_side) for boxes in groups]
    if sum(window.width * window.height for window in windows) > request.width * request.height:
        groups, windows = [request.boxes], [_fit_window(request.boxes, request, min_side)]
    # Hashed, because `seed` + 1 is the seed of the next slice.
    seeds = [seed, *np.random.SeedSequence(seed).generate_state(len(groups)).tolist()]
    return [
        InsertionWindow(window, _crop_request(request, window, boxes), window_seed)
        for window, boxes, window_seed in zip(windows, groups, seeds, strict=False)
    ]


def _group_boxes(boxes: Sequence[Box]) -> list[tuple[Box, ...]]:
    if not boxes:
        return []
    areas = shapely.polygons([_compute_generated_outline(box) for box in boxes])
    rows, columns = shapely.STRtree(areas).query(areas, "intersects")
    adjacency = coo_array((np.ones(len(rows)), (rows, columns)), shape=(len(boxes), len(boxes)))
    group_count, group_indices = connected_components(adjacency)
    return [
        tuple(boxes[index] for index in np.flatnonzero(group_indices == group_index).tolist())
        for group_index in range(group_count)
    ]


def _compute_generated_outline(box: Box) -> list[list[float]]:
    """Return the corners of a rectangle that contains every pixel generated for `box`."""
    # A mask includes the pixels that it partly covers.
    corners: list[list[float]] = add_margin(box, 1).corners.tolist()
    return corners


def _fit_window(boxes: Sequence[Box], request: SliceRequest, min_side: int) -> Window:
    x, y = np.concatenate([_compute_generated_outline(box) for box in boxes]).T
    context = _LARGE_BOX_CONTEXT_PIXELS if any(map(is_large_box, boxes)) else _CONTEXT_PIXELS
    left, width = _fit_interval(x.min() - context, x.max() + context, request.width, min_side)
    top, height = _fit_interval(y.min() - context, y.max() + context, request.height, min_side)
    return Window(left, top, width, height)


def _fit_interval(start: float, stop: float, slice_side: int, min_side: int) -> tuple[int, int]:
    """Return the offset and length of a window's side that contains `start` to `stop`."""
    start, stop = max(start, 0), min(stop, slice_side)
    multiple_count = math.ceil((stop - start) / _SIDE_MULTIPLE_PIXELS)
    side = min(max(multiple_count * _SIDE_MULTIPLE_PIXELS, min_side), slice_side)
    return min(max(round((start + stop - side) / 2), 0), slice_side - side), side


def _crop_request(request: SliceRequest, window: Window, boxes: Sequence[Box]) -> SliceRequest:
    scene = request.resolved_scene
    assert scene is not None and scene.keep_mask is not None
    region = _get_region(window)
    new_boxes = tuple(box.translate(-window.x, -window.y) for box in boxes)
    # The margins of other windows' boxes may reach into this one, where they are context.
    is_kept = render_box_mask(map(add_margin, new_boxes), window.width, window.height) == 0
    (real_boxes,) = iter_window_boxes([window], scene.boxes)
    return replace(
        request,
        width=window.width,
        height=window.height,
        boxes=new_boxes,
        clutter=0,  # It is part of the background, which an insertion takes from the scene.
        resolved_scene=ResolvedScene(
            scene.pixels[region], np.maximum(scene.keep_mask[region], is_kept), tuple(real_boxes)
        ),
    )


def _get_region(window: Window) -> tuple[slice, slice]:
    return slice(window.y, window.y + window.height), slice(window.x, window.x + window.width)
