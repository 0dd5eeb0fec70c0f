"""Tests of the tiled inference that all detectors share."""

from sarsynth.core.geometry.box import Box
from sarsynth.core.geometry.iou import compute_iou_matrix
from tests.support.contexts import load_toy_detector
from tests.support.factories import create_speckle_image


def test_predict_detects_each_target_once_across_tile_borders(ship_detector):
    centers = [(30, 40), (772, 60), (900, 100), (1028, 40), (1500, 100), (1770, 60)]
    expected = [Box(x, y, 30, 12, x % 180, "ship") for x, y in centers]
    scene = create_speckle_image(expected, 1800, 140)
    detected = [box for box, _ in load_toy_detector(ship_detector).predict(scene, 0.3)]
    assert len(detected) == len(expected)
    assert (compute_iou_matrix(expected, detected).max(axis=1) > 0.5).all()
