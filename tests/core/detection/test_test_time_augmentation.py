"""Tests of the fusion of detections from several views."""

from dataclasses import replace

import pytest

from sarsynth.core.detection.test_time_augmentation import fuse_detections
from sarsynth.core.geometry.box import Box
from sarsynth.core.geometry.nms import Detection

SHIP = Box(100, 80, 60, 12, 88, "ship")


def test_fusion_averages_boxes_with_swapped_width_and_height():
    swapped = Box(102, 80, 12, 60, 2, "ship")
    ((box, score),) = fuse_detections([[Detection(SHIP, 0.6)], [Detection(swapped, 0.6)]])
    assert (box.cx, box.w, box.h, abs(box.angle_deg)) == pytest.approx((101, 60, 12, 90))
    assert score == pytest.approx(0.6)


def test_fusion_lowers_score_of_target_in_single_view():
    single_view_box = replace(SHIP, cx=300)
    first_view = [Detection(single_view_box, 0.9), Detection(SHIP, 0.5)]
    other_views = [[Detection(SHIP, 0.5)]] * 3
    fused = fuse_detections([first_view, *other_views])
    assert [(box.cx, score) for box, score in fused] == [(100, 0.5), (300, pytest.approx(0.3))]


def test_fusion_suppresses_nested_box_and_keeps_adjacent_box():
    nested = replace(SHIP, cy=62, w=15)
    adjacent = replace(SHIP, cx=113)
    view = [Detection(SHIP, 0.9), Detection(nested, 0.5), Detection(adjacent, 0.4)]
    assert [round(box.cx) for box, _ in fuse_detections([view])] == [100, 113]


def test_fusion_of_empty_views_is_empty():
    assert fuse_detections([[], []]) == []
