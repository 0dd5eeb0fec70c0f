"""Tests of detection metrics by class and by target size."""

import pytest

from sarsynth.core.detection.metrics import (
    COCO_AREA_RANGES,
    compute_detection_metrics,
    compute_metrics_by_class,
)
from sarsynth.core.geometry.box import Box
from sarsynth.core.geometry.nms import Detection
from tests.core.detection.factories import create_sample

SMALL_BOAT = Box(50, 50, 20, 10, 0, "boat")
MEDIUM_SHIP = Box(200, 200, 80, 30, 0, "ship")


def test_metrics_by_class_separates_found_and_missed_classes():
    by_class = compute_metrics_by_class(
        [create_sample(SMALL_BOAT, MEDIUM_SHIP)], [[Detection(MEDIUM_SHIP, 0.9)]]
    )
    assert {name: metrics.ap50 for name, metrics in by_class.items()} == {"boat": 0, "ship": 100}


@pytest.mark.parametrize(("size", "expected_ap50"), [("small", 50), ("medium", 100)])
def test_area_range_ignores_targets_and_false_positives_of_other_sizes(size, expected_ap50):
    small_ship = Box(50, 50, 20, 10, 0, "ship")
    detections = [
        Detection(small_ship.translate(300, 0), 0.9),
        Detection(MEDIUM_SHIP, 0.8),
        Detection(small_ship, 0.7),
    ]
    samples = [create_sample(small_ship, MEDIUM_SHIP)]
    metrics = compute_detection_metrics(samples, [detections], COCO_AREA_RANGES[size])
    assert (metrics.ap50, metrics.recall) == (expected_ap50, 100)
    assert compute_detection_metrics(samples, [detections], COCO_AREA_RANGES["large"]) is None
