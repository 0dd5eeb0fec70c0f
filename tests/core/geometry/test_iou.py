"""The IoU of rotated boxes."""

import math

import pytest

from sarsynth.core.geometry.box import Box
from sarsynth.core.geometry.iou import compute_iou_matrix


@pytest.mark.parametrize(
    ("box", "expected"),
    [
        (Box(0, 0, 4, 4, 1), 1),
        (Box(0, 0, 1, 4, 1), 1 / 4),
        (Box(0, 0, 4, 4, 46), 1 / math.sqrt(2)),  # the intersection is a regular octagon
        (Box(9, 0, 4, 4, 0), 0),
    ],
)
def test_iou_matrix_matches_analytic_values(box, expected):
    assert compute_iou_matrix([Box(0, 0, 4, 4, 1)], [box])[0, 0] == pytest.approx(
        expected, abs=1e-5
    )


def test_iou_matrix_accepts_an_empty_list():
    assert compute_iou_matrix([Box(0, 0, 4, 4)], []).shape == (1, 0)
