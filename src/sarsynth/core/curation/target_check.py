"""Measures whether the targets of a set of slices appear in their boxes, with the right class."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sarsynth.core.data.images import GrayImage
from sarsynth.core.detection.models.base import Detector
from sarsynth.core.geometry.box import Box
from sarsynth.core.geometry.iou import compute_iou_matrix

# Lenient, because the question is whether a target is there, and not how well it is localized.
_MIN_DETECTION_SCORE = 0.15
_MIN_MATCH_IOU = 0.3


class TargetRates(NamedTuple):
    """How a detector responds to a set of boxes.

    Attributes:
        box_count: The number of boxes.
        recall: The fraction that a detection of any class overlaps. None without boxes.
        class_accuracy: The fraction of those whose detection has the box's class.
    """

    box_count: int
    recall: float | None
    class_accuracy: float | None


def measure_target_rates(
    detector: Detector, examples: Iterable[tuple[GrayImage, Sequence[Box]]]
) -> TargetRates:
    """Run `detector` on each image of `examples`, and match its detections to the boxes."""
    box_count = detected_count = correct_count = 0
    for pixels, boxes in examples:
        if not boxes:
            continue
        detections = detector.predict(pixels, _MIN_DETECTION_SCORE)
        ious = compute_iou_matrix(boxes, [detection.box for detection in detections])
        box_count += len(boxes)
        for box, row in zip(boxes, ious, strict=True):
            if row.max(initial=0) >= _MIN_MATCH_IOU:
                detected_count += 1
                correct_count += detections[int(row.argmax())].box.label == box.label
    return TargetRates(
        box_count=box_count,
        recall=detected_count / box_count if box_count else None,
        class_accuracy=correct_count / detected_count if detected_count else None,
    )
