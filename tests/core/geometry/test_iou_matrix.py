"""Tests of the pairwise IoU of rotated boxes."""

import numpy as np
import shapely
from hypothesis import given
from hypothesis import strategies as st

from sarsynth.core.geometry.box import Box
from sarsynth.core.geometry.iou import compute_iou_matrix


@given(st.integers(0, 2**32), st.booleans())
def test_iou_matrix_matches_shapely(seed, snap_to_grid):
    parameters = np.random.default_rng(seed).uniform((0, 0, 1, 1, -4), (9, 9, 9, 9, 4), (12, 5))
    if snap_to_grid:  # Edges and corners then coincide.
        parameters = parameters.round()
    boxes = [Box(*row) for row in parameters * (1, 1, 1, 1, 45)]
    polygons = shapely.polygons([box.corners for box in boxes])
    areas = shapely.area(polygons)
    intersections = shapely.area(shapely.intersection(polygons[:, None], polygons, grid_size=1e-9))
    expected = intersections / (areas[:, None] + areas - intersections)
    np.testing.assert_allclose(compute_iou_matrix(boxes, boxes), expected, atol=1e-5)


def test_iou_matrix_of_many_boxes_matches_row_by_row_computation():
    rng = np.random.default_rng(0)
    parameters = rng.uniform((50, 50, 30, 10, -180), (250, 250, 70, 25, 180), (400, 5))
    boxes = [Box(*row) for row in parameters]
    expected = np.vstack([compute_iou_matrix([box], boxes) for box in boxes])
    np.testing.assert_allclose(compute_iou_matrix(boxes, boxes), expected, atol=1e-12)
