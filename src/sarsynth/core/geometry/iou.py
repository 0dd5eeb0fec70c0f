"""Vectorized intersection over union (IoU) of rotated boxes."""

from collections.abc import Sequence

import numpy as np
import shapely
from numpy.typing import NDArray

from sarsynth.core.geometry.box import Box

FloatArray = NDArray[np.float64]
IndexArray = NDArray[np.intp]

# The corners of the square [-1, 1]^2 as complex numbers, with the first one repeated at the end.
_CLOSED_SQUARE = np.array([-1 - 1j, 1 - 1j, 1 + 1j, -1 + 1j, -1 - 1j])[:, None]
# Up to this many pairs, comparing all bounding boxes is faster than building an R-tree.
_MAX_BRUTE_FORCE_PAIRS = 2**16
# An edge whose x changes by less than this counts as vertical.
_VERTICAL_TOLERANCE_PIXELS = 1e-5


def compute_iou_matrix(first: Sequence[Box], second: Sequence[Box]) -> FloatArray:
    """Return the IoU of every pair of boxes, shape `(len(first), len(second))`."""
    rows, columns, sparse_ious = compute_sparse_ious(first, second)
    ious = np.zeros((len(first), len(second)))
    ious[rows, columns] = sparse_ious
    return ious


def compute_sparse_ious(
    first: Sequence[Box], second: Sequence[Box]
) -> tuple[IndexArray, IndexArray, FloatArray]:
    """Return the IoU of each pair of boxes whose axis-aligned bounds intersect.

    Returns:
        Indices into `first`, indices into `second`, and IoUs, each of shape `(pair_count,)`.
        Every other pair has an IoU of 0.
    """
    a, b = _stack_parameters(first), _stack_parameters(second)
    rows, columns = _find_candidate_pairs(a, b)
    a_x, a_y, a_half_w, a_half_h, a_angle = a[:, rows]
    b_x, b_y, b_half_w, b_half_h, b_angle = b[:, columns]
    # The corners of box a in the coordinate frame of box b, where b is axis-aligned.
    corners = _CLOSED_SQUARE.real * a_half_w + 1j * _CLOSED_SQUARE.imag * a_half_h
    corners *= np.exp(1j * (a_angle - b_angle))
    corners += (a_x - b_x + 1j * (a_y - b_y)) * np.exp(-1j * b_angle)
    # A product of half sides is a quarter of the area, so the intersection is quartered too.
    intersection = _compute_clipped_area(corners.real, corners.imag, b_half_w, b_half_h).clip(0) / 4
    union = a_half_w * a_half_h + b_half_w * b_half_h - intersection
    return rows, columns, intersection / union


def _stack_parameters(boxes: Sequence[Box]) -> FloatArray:
    """Return the rows cx, cy, w / 2, h / 2 and angle in radians, shape `(5, len(boxes))`."""
    parameters = np.array([(b.cx, b.cy, b.w, b.h, b.angle_deg) for b in boxes], np.float64)
    return (parameters.reshape(-1, 5) * (1, 1, 0.5, 0.5, np.pi / 180)).T


def _find_candidate_pairs(a: FloatArray, b: FloatArray) -> tuple[IndexArray, IndexArray]:
    """Return the column indices into `a` and `b` of the pairs whose bounds intersect."""
    a_min, a_max = _compute_bounds(a)
    b_min, b_max = _compute_bounds(b)
    if a.shape[1] * b.shape[1] <= _MAX_BRUTE_FORCE_PAIRS:
        overlaps = (a_min[:, :, None] < b_max[:, None]) & (b_min[:, None] < a_max[:, :, None])
        rows, columns = np.nonzero(overlaps[0] & overlaps[1])
    else:
        tree = shapely.STRtree(np.asarray(shapely.box(*b_min, *b_max)))
        rows, columns = tree.query(shapely.box(*a_min, *a_max))
    return rows, columns


def _compute_bounds(parameters: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the minimum and the maximum (x, y) of each box, each of shape `(2, box_count)`."""
    center, half_sides, angle = parameters[:2], parameters[2:4], parameters[4]
    half_extent = half_sides * np.abs(np.cos(angle)) + half_sides[::-1] * np.abs(np.sin(angle))
    return center - half_extent, center + half_extent


def _compute_clipped_area(
    x: FloatArray, y: FloatArray, half_w: FloatArray, half_h: FloatArray
) -> FloatArray:
    """Return the area of each closed polygon inside `|x| <= half_w`, `|y| <= half_h`.

    `x` and `y` have one column for each polygon. By Green's theorem the area is the line integral
    of clip(x) d clip(y) around the polygon. Unlike polygon clipping, it has no special case where
    two edges coincide.
    """
    clipped_y = y.clip(-half_h, half_h)
    dy = np.diff(y, axis=0)
    slope = np.diff(x, axis=0) / np.where(dy == 0, 1, dy)
    # The x at both ends of the part of each edge that has |y| <= half_h.
    start_x = x[:-1] + slope * (clipped_y[:-1] - y[:-1])
    end_x = x[:-1] + slope * (clipped_y[1:] - y[:-1])

    is_vertical = np.abs(end_x - start_x) < _VERTICAL_TOLERANCE_PIXELS
    integral = _integrate_clip(end_x, half_w) - _integrate_clip(start_x, half_w)
    mean_x = np.where(
        is_vertical,
        ((start_x + end_x) / 2).clip(-half_w, half_w),
        integral / np.where(is_vertical, 1, end_x - start_x),
    )
    return (mean_x * np.diff(clipped_y, axis=0)).sum(axis=0)


def _integrate_clip(x: FloatArray, limit: FloatArray) -> FloatArray:
    """Return the integral of clip(t, -limit, limit) dt from 0 to `x`."""
    clipped = x.clip(-limit, limit)
    return clipped * (x - clipped / 2)
