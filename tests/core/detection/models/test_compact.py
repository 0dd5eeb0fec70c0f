"""Tests of the compact detector."""

import torch

from sarsynth.core.data.loader import load_dataset
from sarsynth.core.detection.card import DetectorCard
from sarsynth.core.detection.models.compact import CompactDetector
from sarsynth.core.geometry.iou import compute_iou_matrix
from tests.support.contexts import load_toy_detector
from tests.support.factories import create_speckle_image


def test_trained_detector_finds_held_out_targets_without_false_positives(ships, ship_detector):
    detector = load_toy_detector(ship_detector)
    for sample in load_dataset(ships).select_split("test"):
        (detection,) = detector.predict(sample.read_pixels(), 0.3)
        assert compute_iou_matrix([detection.box], sample.boxes)[0, 0] > 0.6
    assert detector.predict(create_speckle_image(), 0.3) == []
    card = DetectorCard.read(ship_detector)
    assert card.quality["val_ap50"] > 95
    assert card.quality["val_images"] == 8


def test_predict_keeps_highest_scores_of_more_than_2000_peaks():
    torch.manual_seed(0)
    detector = CompactDetector([f"class-{index}" for index in range(16)]).eval()
    pixels = create_speckle_image(width=256, height=256)
    detections = detector.predict(pixels, 0)
    assert 1 < len(detections) <= 2000
    threshold = detections[1].score
    assert detector.predict(pixels, threshold)[:2] == detections[:2]
