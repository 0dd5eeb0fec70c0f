"""Tests of blob-based box refinement."""

from dataclasses import replace

import numpy as np
import pytest

from sarsynth.core.data.dataset import Sample
from sarsynth.core.detection.box_refinement import (
    AnnotationBias,
    estimate_annotation_bias,
    fit_box_to_blob,
    refine_box,
)
from sarsynth.core.geometry.box import Box
from sarsynth.core.geometry.iou import compute_iou_matrix
from tests.support.factories import create_random_box, create_speckle_image, write_image

SHIP = Box(48, 40, 30, 12, 20, "ship")
ZERO_BIASES = {"ship": AnnotationBias(dx=0, dy=0, length_ratio=1, width_ratio=1)}


def compute_iou(first, second):
    return compute_iou_matrix([first], [second]).item()


def write_samples(directory, annotate, count=12):
    """Write images with one target each, whose annotation is `annotate(target, rng)`."""
    rng = np.random.default_rng(0)
    samples = []
    for seed in range(count):
        target = create_random_box(rng)
        image_path = directory / f"{seed}.png"
        write_image(image_path, create_speckle_image([target], seed=seed))
        samples.append(Sample(str(seed), image_path, 96, 80, (annotate(target, rng),)))
    return samples


def annotate_with_padding(target, rng=None):
    return replace(target, w=1.2 * target.w, h=1.4 * target.h).translate(-1, -2)


def annotate_with_wrong_angle(target, rng):
    return replace(target, angle_deg=target.angle_deg + 40).translate(*rng.uniform(-2, 2, 2))


def fit_random_boxes(pixels):
    """Fit 200 boxes of any size and position, including outside the image."""
    rng = np.random.default_rng(0)
    results = []
    for _ in range(200):
        size = np.exp(rng.uniform(-1, 6, 2))
        box = Box(*rng.uniform(-30, 130, 2), *size, rng.uniform(0, 360))
        results.append(fit_box_to_blob(pixels, box))
    return results


@pytest.fixture(scope="module")
def padding_biases(tmp_path_factory):
    samples = write_samples(tmp_path_factory.mktemp("padded"), annotate_with_padding)
    return estimate_annotation_bias(samples)


@pytest.mark.parametrize("seed", range(10))
def test_refine_box_moves_detection_towards_annotation(padding_biases, seed):
    target = replace(SHIP, angle_deg=np.random.default_rng(seed).uniform(0, 360))
    expected = annotate_with_padding(target)
    # The detection has w < h, with the angle rotated by 90° to match, plus an error of 15°.
    detected = Box(expected.cx + 3, expected.cy - 2, 13, 32, expected.angle_deg + 105, "ship")
    refined = refine_box(detected, create_speckle_image([target], seed=100 + seed), padding_biases)
    assert compute_iou(detected, expected) < 0.65
    assert compute_iou(refined, expected) > 0.72
    assert (refined.cx, refined.cy) == pytest.approx((expected.cx, expected.cy), abs=1.5)


def test_refine_box_keeps_target_that_is_not_isolated():
    quay = replace(SHIP, w=200, h=30).translate(*SHIP.axes[1] * 21)
    assert refine_box(SHIP, create_speckle_image([SHIP, quay]), ZERO_BIASES) == SHIP


def test_refine_box_keeps_class_without_bias():
    buoy = replace(SHIP, cx=50, label="buoy")
    assert refine_box(buoy, create_speckle_image([SHIP]), ZERO_BIASES) == buoy


def test_estimate_annotation_bias_omits_class_whose_boxes_do_not_match_blobs(tmp_path):
    assert estimate_annotation_bias(write_samples(tmp_path, annotate_with_wrong_angle)) == {}


def test_estimate_annotation_bias_omits_class_with_too_few_boxes(tmp_path):
    assert estimate_annotation_bias(write_samples(tmp_path, annotate_with_padding, count=4)) == {}


def test_fit_box_to_blob_returns_only_boxes_centered_in_image():
    blob_boxes = [box for box in fit_random_boxes(create_speckle_image([SHIP])) if box]
    assert blob_boxes
    assert all(box.is_centered_in(96, 80) for box in blob_boxes)


@pytest.mark.parametrize("pixels", [np.zeros((80, 96), np.uint8), np.full((1, 1), 9, np.uint8)])
def test_fit_box_to_blob_returns_none_for_constant_image(pixels):
    assert not any(fit_random_boxes(pixels))
