"""Anti-aliased box masks."""

import numpy as np
import pytest
import shapely
from hypothesis import given

from sarsynth.core.geometry.box import Box
from sarsynth.core.geometry.masks import render_box_mask
from tests.core.geometry.strategies import BOXES


@given(BOXES)
def test_box_mask_sums_to_the_area_inside_the_image(box):
    expected = shapely.Polygon(box.corners).intersection(shapely.box(0, 0, 100, 60)).area
    assert render_box_mask([box], 100, 60).sum() == pytest.approx(expected, rel=0.07, abs=1.5)


def test_box_mask_has_fractional_coverage_at_edges():
    mask = render_box_mask([Box(2.25, 1.5, 2, 1)], 5, 3)
    np.testing.assert_allclose(mask, [[0] * 5, [0, 0.75, 1, 0.25, 0], [0] * 5])
