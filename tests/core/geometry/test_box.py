"""The angle convention of `Box`, its construction from corners, and its intersection test."""

import math

import numpy as np
import pytest
import shapely
from hypothesis import assume, given
from hypothesis import strategies as st

from sarsynth.core.geometry.box import Box
from tests.core.geometry.strategies import BOXES


def to_polygon(box):
    return shapely.Polygon(box.corners)


def test_corners_rotate_clockwise_on_screen_for_a_positive_angle():
    corners = Box(10, 20, 8, 2, 90).corners
    np.testing.assert_allclose(corners, [[11, 16], [11, 24], [9, 24], [9, 16]], atol=1e-9)
    right_midpoint = Box(0, 0, 10, 1, 30).corners[1:3].mean(axis=0)
    np.testing.assert_allclose(right_midpoint, [5 * math.sqrt(3) / 2, 2.5])


@given(BOXES, st.integers(0, 3), st.permutations(range(4)))
def test_from_corners_gives_the_same_rectangle_for_any_order(box, shift, order):
    for corners in (np.roll(box.corners, shift, 0), box.corners[::-1], box.corners[list(order)]):
        assert to_polygon(Box.from_corners(corners)).hausdorff_distance(to_polygon(box)) < 0.01


@given(BOXES)
def test_from_corners_preserves_the_corner_order(box):
    np.testing.assert_allclose(Box.from_corners(box.corners).corners, box.corners, atol=1e-6)


def test_from_corners_preserves_the_mean_area_of_rounded_corners():
    rng = np.random.default_rng(0)
    boxes = [Box(*rng.uniform(40, 60, 2), 30, 10, rng.uniform(0, 180)) for _ in range(200)]
    areas = [to_polygon(Box.from_corners(np.rint(box.corners))).area for box in boxes]
    assert np.mean(areas) == pytest.approx(300, rel=0.01)


def test_from_corners_encloses_a_skewed_quadrilateral():
    corners = [[0, 0], [40, 0], [30, 12], [8, 20]]
    assert to_polygon(Box.from_corners(corners)).buffer(1e-3).contains(shapely.Polygon(corners))


@pytest.mark.parametrize(
    ("corners", "expected_message"),
    [([0, 0, 1, 1, 2, 2, 3, 3], "no area"), ([5] * 8, "no area"), ([math.nan] + [1] * 7, "finite")],
)
def test_from_corners_rejects_degenerate_corners(corners, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        Box.from_corners(corners)


@given(BOXES)
def test_intersects_image_agrees_with_shapely(box):
    image = shapely.box(0, 0, 100, 60)
    intersection_area = to_polygon(box).intersection(image).area
    assume(intersection_area > 1e-6 or to_polygon(box).distance(image) > 1e-6)
    assert box.intersects_image(100, 60) == (intersection_area > 0)
