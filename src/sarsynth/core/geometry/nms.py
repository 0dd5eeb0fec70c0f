"""Scored boxes and non-maximum suppression (NMS)."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from sarsynth.core.geometry.box import Box
from sarsynth.core.geometry.iou import compute_iou_matrix


class Detection(NamedTuple):
    """A predicted box and its confidence score, in [0, 1]."""

    box: Box
    score: float


def apply_nms(detections: Sequence[Detection], iou_threshold: float) -> list[Detection]:
    """Return the detections that remain after greedy, class-agnostic NMS.

    `detections` must be sorted by descending score. A detection is suppressed if its IoU with an
    earlier one that remains is at least `iou_threshold`.
    """
    boxes = [detection.box for detection in detections]
    is_overlapping = compute_iou_matrix(boxes, boxes) >= iou_threshold
    is_kept = np.ones(len(detections), np.bool_)
    for index in range(len(detections)):
        if is_kept[index]:
            is_kept[index + 1 :] &= ~is_overlapping[index, index + 1 :]
    return list(compress(detections, is_kept))
