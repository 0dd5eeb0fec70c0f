"""Tests of average precision and recall."""

import math
from dataclasses import replace
from multiprocessing import dummy
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sarsynth.core.data.dataset import Sample
from sarsynth.core.detection.metrics import IOU_THRESHOLDS, compute_detection_metrics
from sarsynth.core.geometry.box import Box
from sarsynth.core.geometry.nms import Detection
from tests.core.detection.factories import create_noisy_detections, create_sample

LEFT = Box(50, 50, 40, 10, 0, "ship")
MIDDLE = LEFT.translate(100, 0)
RIGHT = LEFT.translate(250, 0)


@pytest.mark.parametrize(
    ("annotations", "ranked_boxes", "expected"),
    [
        pytest.param([LEFT, MIDDLE], [LEFT, MIDDLE], (100, 100, 100), id="exact"),
        pytest.param(
            [LEFT, MIDDLE], [LEFT, RIGHT, MIDDLE], (250 / 3, 250 / 3, 100), id="false-positive"
        ),
        pytest.param([LEFT, MIDDLE], [LEFT, LEFT], (50, 50, 50), id="duplicate"),
        pytest.param([LEFT], [LEFT.translate(10, 0)], (100, 0, 100), id="iou-0.6"),
        pytest.param([LEFT], [], (0, 0, 0), id="no-detections"),
        pytest.param(
            [LEFT, replace(MIDDLE, difficult=True)], [MIDDLE, LEFT], (100, 100, 100), id="difficult"
        ),
        pytest.param(
            [LEFT, replace(MIDDLE, label="buoy")], [LEFT, MIDDLE], (50, 50, 50), id="wrong-class"
        ),
    ],
)
def test_metrics_use_all_point_interpolation(annotations, ranked_boxes, expected):
    detections = [Detection(box, 1 - rank / 10) for rank, box in enumerate(ranked_boxes)]
    metrics = compute_detection_metrics([create_sample(*annotations)], [detections])
    assert (metrics.ap50, metrics.ap75, metrics.recall) == pytest.approx(expected)


def test_metrics_ignore_detections_in_unresolved_regions_and_unlabelled_samples():
    regions = (((250, 0), (350, 0), (350, 100), (250, 100)),)
    samples = [create_sample(LEFT, unresolved=regions), Sample("u", Path("u.png"), 500, 500)]
    detections = [[Detection(RIGHT, 0.9), Detection(LEFT, 0.5)], [Detection(LEFT, 1)]]
    assert compute_detection_metrics(samples, detections).ap50_95 == 100


def test_metrics_are_none_without_annotations():
    assert compute_detection_metrics([create_sample()], [[Detection(LEFT, 1)]]) is None


@given(st.integers(0, 2**32))
def test_metrics_are_independent_of_input_order(seed):
    samples, detections_per_sample = create_noisy_detections(seed, image_count=3)
    expected = compute_detection_metrics(samples, detections_per_sample)
    reversed_detections = [detections[::-1] for detections in detections_per_sample[::-1]]
    assert compute_detection_metrics(samples[::-1], reversed_detections) == pytest.approx(expected)
    if expected is not None:
        assert 0 <= expected.ap50_95 <= 100
        assert expected.ap50 <= expected.recall + 1e-9


def convert_boxes_to_mmrotate(boxes):
    rows = [(box.cx, box.cy, box.w, box.h, math.radians(box.angle_deg)) for box in boxes]
    return np.reshape(rows, (-1, 5))


def convert_detections_to_mmrotate(detections, class_name):
    selected = [detection for detection in detections if detection.box.label == class_name]
    boxes = convert_boxes_to_mmrotate([detection.box for detection in selected])
    return np.column_stack([boxes, [detection.score for detection in selected]])


def convert_annotations_to_mmrotate(sample, classes):
    annotations = {}
    for suffix, difficult in (("", False), ("_ignore", True)):
        boxes = [box for box in sample.boxes if box.difficult == difficult]
        annotations[f"bboxes{suffix}"] = convert_boxes_to_mmrotate(boxes)
        annotations[f"labels{suffix}"] = np.array([classes.index(box.label) for box in boxes])
    return annotations


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_metrics_match_mmrotate(seed, monkeypatch):
    from mmrotate.evaluation import eval_rbbox_map

    # Use threads: mmrotate starts a process pool for each threshold, which takes eight seconds.
    monkeypatch.setattr("mmrotate.evaluation.functional.mean_ap.get_context", lambda _: dummy)
    samples, detections_per_sample = create_noisy_detections(seed)
    # mmrotate drops the difficult boxes of an image that has no other box, so add one to each.
    extra_box = Box(400, 400, 30, 10, 0, "a")
    samples = [replace(sample, boxes=(*sample.boxes, extra_box)) for sample in samples]

    classes = ["a", "b"]
    predictions = [
        [convert_detections_to_mmrotate(detections, class_name) for class_name in classes]
        for detections in detections_per_sample
    ]
    annotations = [convert_annotations_to_mmrotate(sample, classes) for sample in samples]
    results = [
        eval_rbbox_map(
            predictions, annotations, iou_thr=iou, use_07_metric=False, logger="silent", nproc=1
        )
        for iou in IOU_THRESHOLDS
    ]
    aps = [100 * mean_ap for mean_ap, _ in results]
    _, class_results_at_50 = results[0]
    recall = 100 * np.mean([result["recall"][-1] for result in class_results_at_50])
    assert 5 < aps[5] < aps[0] < 90
    expected = pytest.approx((aps[0], aps[5], np.mean(aps), recall), rel=1e-4)
    assert compute_detection_metrics(samples, detections_per_sample) == expected
