"""Average precision and recall for rotated boxes, with the matching rules of Pascal VOC."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sarsynth.core.data.dataset import Sample
from sarsynth.core.data.slices import Slice
from sarsynth.core.geometry.box import Box
from sarsynth.core.geometry.iou import compute_iou_matrix
from sarsynth.core.geometry.nms import Detection
from sarsynth.core.geometry.regions import is_centered_in_regions

IOU_THRESHOLDS = np.arange(50, 100, 5) / 100
_IOU_50_INDEX = 0  # in IOU_THRESHOLDS
_IOU_75_INDEX = 5  # in IOU_THRESHOLDS
_MAX_BACKGROUND_IOU = 0.05  # exclusive; between a background box and any annotation


class AreaRange(NamedTuple):
    """The box areas from `start` up to but excluding `stop`, in square pixels."""

    start: float = 0
    stop: float = math.inf

    def contains_box(self, box: Box) -> bool:
        """Return whether the area of `box` is in this range."""
        return self.start <= box.w * box.h < self.stop


_ALL_AREAS = AreaRange()
COCO_AREA_RANGES = {
    "small": AreaRange(0, 32**2),
    "medium": AreaRange(32**2, 96**2),
    "large": AreaRange(96**2),
}


class DetectionMetrics(NamedTuple):
    """All-point interpolated average precision, and recall, in percent."""

    ap50: float
    ap75: float
    ap50_95: float  # mean over IOU_THRESHOLDS
    recall: float  # at IoU 0.5


class _MatchResult(NamedTuple):
    """One row for each detection. An ignored detection is neither a true nor a false positive."""

    scores: NDArray[np.float64]  # (detections,)
    true_positives: NDArray[np.bool_]  # (detections, IoU thresholds)
    false_positives: NDArray[np.bool_]  # (detections, IoU thresholds)


def select_background_boxes(boxes: Sequence[Box], source: Slice) -> list[Box]:
    """Return the `boxes` that are on the background of `source`.

    Such a box has an IoU below 0.05 with every annotation, and its center is in no annotation and
    no ignore region.
    """
    annotations = source.boxes or ()
    max_ious = compute_iou_matrix(boxes, annotations).max(axis=1, initial=0)
    regions = [*source.ignore_regions, *(box.corners for box in annotations)]
    excluded_mask = (max_ious >= _MAX_BACKGROUND_IOU) | is_centered_in_regions(boxes, regions)
    return [box for box, is_excluded in zip(boxes, excluded_mask, strict=True) if not is_excluded]


def compute_detection_metrics(
    samples: Sequence[Sample],
    detections_per_sample: Sequence[Sequence[Detection]],
    area_range: AreaRange = _ALL_AREAS,
) -> DetectionMetrics | None:
    """Return the mean of `compute_metrics_by_class`, or None if no class has a target."""
    by_class = compute_metrics_by_class(samples, detections_per_sample, area_range)
    return (
        DetectionMetrics(*np.mean(list(by_class.values()), axis=0).tolist()) if by_class else None
    )


def compute_metrics_by_class(
    samples: Sequence[Sample],
    detections_per_sample: Sequence[Sequence[Detection]],
    area_range: AreaRange = _ALL_AREAS,
) -> dict[str, DetectionMetrics]:
    """Compare detections with the annotations of `samples`. Unlabelled samples are skipped.

    A target is a non-difficult box in `area_range`. The result has the classes with a target, in
    alphabetical order. A detection is ignored if it matches a box that is not a target, or if it
    matches no box and is centered in an unresolved region or is outside `area_range`.
    """
    target_counts = Counter(
        box.label for sample in samples for box in sample.boxes or () if _is_target(box, area_range)
    )
    by_class = {}
    for class_name, target_count in sorted(target_counts.items()):
        matches = [
            _match_detections(sample, detections, class_name, area_range)
            for sample, detections in zip(samples, detections_per_sample, strict=True)
            if sample.boxes is not None
        ]
        fractions = _compute_class_metrics(matches, target_count)
        by_class[class_name] = DetectionMetrics(*(100 * float(value) for value in fractions))
    return by_class


def _is_target(box: Box, area_range: AreaRange) -> bool:
    return not box.difficult and area_range.contains_box(box)


def _compute_class_metrics(matches: Sequence[_MatchResult], target_count: int) -> list[float]:
    """Return the fields of DetectionMetrics for one class, as fractions."""
    order = np.argsort(-np.concatenate([match.scores for match in matches]), kind="stable")
    true_positives = np.concatenate([match.true_positives for match in matches])[order]
    false_positives = np.concatenate([match.false_positives for match in matches])[order]
    true_counts = true_positives.cumsum(axis=0)
    false_counts = false_positives.cumsum(axis=0)
    precision = true_counts / np.maximum(true_counts + false_counts, 1)
    # The interpolated precision at a rank is the maximum at that rank or any later one.
    interpolated_precision = np.maximum.accumulate(precision[::-1])[::-1]
    # Each true positive increases recall by 1 / target_count.
    ap = (interpolated_precision * true_positives).sum(axis=0) / target_count
    recall = true_positives[:, _IOU_50_INDEX].sum() / target_count
    return [ap[_IOU_50_INDEX], ap[_IOU_75_INDEX], ap.mean(), recall]


def _match_detections(
    sample: Sample, detections: Sequence[Detection], class_name: str, area_range: AreaRange
) -> _MatchResult:
    """Match each detection of `class_name` to the annotation with which it has the highest IoU."""
    ranked = sorted(
        (detection for detection in detections if detection.box.label == class_name),
        key=lambda detection: -detection.score,
    )
    boxes = [detection.box for detection in ranked]
    annotations = [box for box in sample.boxes or () if box.label == class_name]
    # An extra column of zeros keeps argmax defined when there are no annotations.
    ious = np.pad(compute_iou_matrix(boxes, annotations), ((0, 0), (0, 1)))
    annotation_indices = ious.argmax(axis=1)
    is_matched = ious.max(axis=1)[:, None] >= IOU_THRESHOLDS
    is_target = np.array([*(_is_target(box, area_range) for box in annotations), True])
    is_in_range = np.array([area_range.contains_box(box) for box in boxes], np.bool_)
    is_exempt = is_centered_in_regions(boxes, sample.unresolved) | ~is_in_range
    is_ignored = np.where(is_matched, ~is_target[annotation_indices, None], is_exempt[:, None])

    # For each (annotation, threshold) pair, only the highest-scoring match is a true positive.
    rows, columns = np.nonzero(is_matched & ~is_ignored)
    pair_ids = annotation_indices[rows] * len(IOU_THRESHOLDS) + columns
    _, first_indices = np.unique(pair_ids, return_index=True)
    true_positives = np.zeros_like(is_matched)
    true_positives[rows[first_indices], columns[first_indices]] = True
    return _MatchResult(
        scores=np.array([detection.score for detection in ranked]),
        true_positives=true_positives,
        false_positives=~true_positives & ~is_ignored,
    )
