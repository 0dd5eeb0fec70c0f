"""Measures a detector on held-out images, overall and by scene tag, class and target size."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from sarsynth.core.data.dataset import Dataset, Sample
from sarsynth.core.detection.metrics import (
    COCO_AREA_RANGES,
    compute_detection_metrics,
    compute_metrics_by_class,
)
from sarsynth.core.detection.models.base import Detector
from sarsynth.core.detection.training import MIN_EVALUATION_SCORE

_MAX_REPORTED_TAGS = 12


def evaluate_detector(
    detector: Detector, held_out: Dataset, on_sample: Callable[[], None]
) -> dict[str, Any]:
    """Return the fields of a `RunMetrics` for the labelled samples of `held_out`.

    `on_sample` is called before each prediction.
    """
    samples = [sample for sample in held_out if sample.boxes is not None]
    detections = []
    for sample in samples:
        on_sample()
        detections.append(detector.predict(sample.read_pixels(), MIN_EVALUATION_SCORE))

    def measure_subset(tag: str | None) -> dict[str, float] | None:
        indices = [i for i, sample in enumerate(samples) if tag is None or tag in sample.tags]
        metrics = compute_detection_metrics(
            [samples[index] for index in indices], [detections[index] for index in indices]
        )
        return metrics._asdict() if metrics else None

    by_tag = {tag: measure_subset(tag) for tag in _select_reported_tags(samples)}
    by_class = compute_metrics_by_class(samples, detections)
    by_size = {
        size: compute_detection_metrics(samples, detections, area_range)
        for size, area_range in COCO_AREA_RANGES.items()
    }
    return {
        "image_count": len(samples),
        "horizontal_boxes": detector.horizontal_boxes,
        "all": measure_subset(None),
        "by_tag": {tag: metrics for tag, metrics in by_tag.items() if metrics},
        "by_class": {name: metrics._asdict() for name, metrics in by_class.items()},
        "by_size": {size: metrics._asdict() for size, metrics in by_size.items() if metrics},
    }


def _select_reported_tags(samples: Sequence[Sample]) -> list[str]:
    """Return the most frequent tags, without those that every sample has."""
    counts = Counter(tag for sample in samples for tag in sample.tags)
    return [tag for tag, count in counts.most_common() if count < len(samples)][:_MAX_REPORTED_TAGS]
