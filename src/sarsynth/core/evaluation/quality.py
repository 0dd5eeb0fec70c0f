"""Measures a set of slices itself, against the real training slices."""

import random
from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from sarsynth.core.data.dataset import Dataset
from sarsynth.core.data.fingerprints import Fingerprints
from sarsynth.core.data.slices import Slice, iter_tiles
from sarsynth.core.detection.metrics import select_background_boxes
from sarsynth.core.detection.models.compact import CompactDetector
from sarsynth.core.evaluation.image_metrics import (
    NearestPatchIndex,
    compute_diversity,
    compute_enl,
    compute_frechet_distance,
    compute_power_spectrum,
    extract_homogeneous_patches,
)
from sarsynth.core.evaluation.results import SetQuality
from sarsynth.core.geometry.iou import compute_iou_matrix

_MAX_MEASURED_SLICES = 300
_MAX_TRAINING_SLICES = 1000
# Nearest-neighbour distances fall as a set grows, so they use this many slices of every set.
_NEIGHBOR_SLICE_COUNT = 48
_MIN_DETECTION_SCORE = 0.3
_MATCH_IOU = 0.5


class QualityEvaluator:
    """Computes `SetQuality` with a `detector` that was trained on `training`.

    `on_slice` is called for each slice, so that the caller can cancel.
    """

    def __init__(
        self, detector: CompactDetector, training: Dataset, on_slice: Callable[[], None]
    ) -> None:
        self._detector = detector
        self._on_slice = on_slice
        slices = _sample_slices(training, _MAX_TRAINING_SLICES)
        self._training_features = np.concatenate(
            [self._extract_features(source) for source in slices[:_MAX_MEASURED_SLICES]]
        )
        self._patch_index = NearestPatchIndex([source.pixels for source in slices])
        self._fingerprints = Fingerprints.from_images(sample.read_pixels() for sample in training)

    def measure(self, dataset: Dataset) -> SetQuality:
        """Return the quality of a random sample of up to 300 slices of `dataset`."""
        slices = _sample_slices(dataset, _MAX_MEASURED_SLICES)
        images = [source.pixels for source in slices]
        recall, false_positive_count = self._compare_detections(slices)
        slice_features = [self._extract_features(source) for source in slices]
        features = np.concatenate(slice_features)
        mean_features = np.array(
            [rows.mean(axis=0) for rows in slice_features[:_NEIGHBOR_SLICE_COUNT]]
        )
        feature_distance = None
        if min(len(features), len(self._training_features)) > 1:
            feature_distance = compute_frechet_distance(features, self._training_features)
        patches = extract_homogeneous_patches(images)
        distances = list(map(self._patch_index.compute_distance, images[:_NEIGHBOR_SLICE_COUNT]))
        return SetQuality(
            slices=len(dataset),
            boxes_found=recall,
            false_alarms=false_positive_count / len(slices),
            feature_distance=feature_distance,
            equivalent_looks=compute_enl(patches) if len(patches) else None,
            spectrum=compute_power_spectrum(patches) if len(patches) else None,
            variety=compute_diversity(mean_features) if len(mean_features) > 1 else None,
            training_copies=float(np.mean(self._fingerprints.match_images(images))),
            nearest_training=float(np.median(distances)),
        )

    def _compare_detections(self, slices: Sequence[Slice]) -> tuple[float | None, int]:
        """Return the detector's recall, and the number of its detections on background."""
        is_detected: list[bool] = []
        false_positive_count = 0
        for source in slices:
            detections = self._detector.predict(source.pixels, _MIN_DETECTION_SCORE)
            boxes = [detection.box for detection in detections]
            ious = compute_iou_matrix(source.centered_boxes, boxes)
            is_detected += (ious.max(axis=1, initial=0) >= _MATCH_IOU).tolist()
            false_positive_count += len(select_background_boxes(boxes, source))
        return float(np.mean(is_detected)) if is_detected else None, false_positive_count

    @torch.no_grad()
    def _extract_features(self, source: Slice) -> NDArray[np.float64]:
        """Return one row of backbone features for each cell of 64 x 64 pixels."""
        self._on_slice()
        cells = functional.avg_pool2d(self._detector.extract_features(source), 4, ceil_mode=True)
        return cells.flatten(1).T.double().cpu().numpy()


def _sample_slices(dataset: Dataset, max_count: int) -> Sequence[Slice]:
    rng = random.Random(0)
    slices: list[Slice] = []
    for sample in rng.sample(dataset.samples, len(dataset)):
        if len(slices) < max_count:
            slices += iter_tiles([sample])
    return rng.sample(slices, min(max_count, len(slices)))
