"""Builds samples and detections for the tests of detection metrics."""

from pathlib import Path

import numpy as np

from sarsynth.core.data.dataset import Sample
from sarsynth.core.geometry.box import Box
from sarsynth.core.geometry.nms import Detection


def create_sample(*boxes, **fields):
    """Return a labelled 500x500 sample whose image file does not exist."""
    return Sample("s", Path("s.png"), 500, 500, boxes, **fields)


def create_noisy_detections(seed, image_count=30):
    """Return samples of two classes, and detections that are shifted, duplicated or false."""
    rng = np.random.default_rng(seed)

    def sample_box(difficult=False):
        center = rng.uniform(50, 250, 2)
        size = rng.uniform((30, 10), (70, 25))
        return Box(*center, *size, rng.uniform(-180, 180), str(rng.choice(["a", "b"])), difficult)

    def perturb_box(box):
        dx, dy, dw, dh, rotation = rng.normal(0, 1, 5) * rng.uniform(0, 3)
        size = (box.w + dw, max(box.h + dh, 2))
        return Box(box.cx + dx, box.cy + dy, *size, box.angle_deg + rotation, box.label)

    samples = []
    detections_per_sample = []
    for _ in range(image_count):
        annotations = [sample_box(rng.random() < 0.2) for _ in range(rng.integers(6))]
        boxes = [perturb_box(box) for box in annotations for _ in range(rng.integers(3))]
        boxes.append(sample_box())
        samples.append(create_sample(*annotations))
        detections_per_sample.append([Detection(box, rng.random()) for box in boxes])
    return samples, detections_per_sample
