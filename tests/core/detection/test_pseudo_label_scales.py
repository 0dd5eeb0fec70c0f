"""Tests of how pseudo-labelling fits its scales to a time budget."""

import math
import time

import pytest

from sarsynth.core.data.loader import load_dataset
from sarsynth.core.detection.pseudo_labels import generate_pseudo_labels
from sarsynth.core.training.time_budget import TimeBudget
from tests.support.factories import write_dataset

IMAGE_COUNT = 40
IMAGE_PIXEL_COUNT = 96 * 80


class SimulatedDetector:
    """Finds nothing, and advances a simulated clock by one second for each image at scale 1."""

    def __init__(self):
        self.elapsed_seconds = 0.0

    def predict(self, pixels, min_score):
        self.elapsed_seconds += pixels.size / IMAGE_PIXEL_COUNT
        return []


@pytest.mark.parametrize(
    ("seconds", "is_truncated", "min_elapsed_seconds"),
    [(math.inf, False, 145), (100, False, 80), (50, False, 42), (20, True, 20)],
)
def test_scales_are_dropped_before_images(
    tmp_path, monkeypatch, seconds, is_truncated, min_elapsed_seconds
):
    dataset = load_dataset(write_dataset(tmp_path, IMAGE_COUNT, labels=()))
    detector = SimulatedDetector()
    monkeypatch.setattr(time, "monotonic", lambda: detector.elapsed_seconds)
    budget = TimeBudget(seconds=seconds)
    pseudo_labels = generate_pseudo_labels(detector, dataset, budget)
    assert (len(pseudo_labels) < IMAGE_COUNT) == budget.was_truncated == is_truncated
    assert min_elapsed_seconds <= detector.elapsed_seconds <= seconds + 1
