"""Refines pseudo-label boxes by segmenting the bright blob of their target.

A detector that is trained on few annotations has good recall but poor localization. Thresholding
gives the extent of an isolated target, and the dataset's annotations give the offset and padding
of a box relative to that extent.
"""

import math
import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import cv2
import numpy as np

from sarsynth.core.data.dataset import Sample
from sarsynth.core.data.images import GrayImage
from sarsynth.core.geometry.box import Box
from sarsynth.core.geometry.iou import compute_iou_matrix
from sarsynth.core.geometry.masks import rasterize_box

# The blob is segmented in a search region around the box. A ring surrounds that region.
_SEARCH_LENGTH_RATIO = 1.3  # search region length / box length
_SEARCH_WIDTH_RATIO = 1.8  # search region width / box width
_RING_SIZE_RATIO = 1.4  # outer size of the ring / size of the search region
_MAX_RING_FOREGROUND_FRACTION = 0.05  # above this, the target is not isolated
_MIN_REGION_PIXELS = 4

_BLUR_SIGMA_RATIO = 0.15  # Gaussian sigma / box width
_MIN_BLUR_SIGMA_PIXELS = 0.5
_TARGET_LEVEL_PERCENTILE = 85  # of the gray levels inside the box
_THRESHOLD_FRACTION = 0.4  # 0 is the background's gray level, and 1 is the target's

_MAX_CALIBRATION_IMAGES = 100
_MAX_CALIBRATION_BOXES_PER_IMAGE = 20
_MIN_CALIBRATION_BOXES_PER_CLASS = 5
_MIN_CALIBRATION_MEDIAN_IOU = 0.65  # SSDD's ships reach 0.74, and vehicles in urban scenes 0.56


class _Blob(NamedTuple):
    box: Box
    ring_foreground_fraction: float


def fit_box_to_blob(pixels: GrayImage, initial_box: Box) -> Box | None:
    """Return the rectangle with the centroid and second moments of the blob at `initial_box`.

    The result has `w >= h` and the label of `initial_box`. It is None if there is no bright blob,
    or if the blob is not isolated, such as a ship at a quay.
    """
    coarse = _segment_blob(pixels, initial_box.to_long_edge())
    if coarse is None:
        return None
    # The first search region may have truncated the target, so segment again in a larger box.
    enlarged_box = replace(coarse.box, w=1.1 * coarse.box.w + 1, h=1.4 * coarse.box.h + 1)
    fine = _segment_blob(pixels, enlarged_box)
    if fine is None or fine.ring_foreground_fraction >= _MAX_RING_FOREGROUND_FRACTION:
        return None
    return fine.box


def _segment_blob(pixels: GrayImage, box: Box) -> _Blob | None:
    """Threshold the search region around `box`. Return None if it has no bright blob."""
    height, width = pixels.shape
    margin = 0.45 * box.w + box.h + 4  # pixels; covers the ring on both axes
    (rows, columns), _, along, across = rasterize_box(box, width, height, margin)
    # Normalize the distances from the center, so that the edges of the box are at 1.
    along = 2 * along / box.w
    across = 2 * across / box.h
    box_mask = np.maximum(along, across) < 1
    search_distance = np.maximum(along / _SEARCH_LENGTH_RATIO, across / _SEARCH_WIDTH_RATIO)
    search_mask = search_distance < 1
    ring_mask = ~search_mask & (search_distance < _RING_SIZE_RATIO)
    if min(box_mask.sum(), ring_mask.sum()) < _MIN_REGION_PIXELS:
        return None

    sigma = max(_BLUR_SIGMA_RATIO * box.h, _MIN_BLUR_SIGMA_PIXELS)
    blurred = cv2.GaussianBlur(pixels[rows, columns].astype(np.float32), (0, 0), sigma)
    background_level = np.median(blurred[~search_mask])
    target_level = np.percentile(blurred[box_mask], _TARGET_LEVEL_PERCENTILE)
    threshold = background_level + _THRESHOLD_FRACTION * (target_level - background_level)
    foreground_mask = blurred > threshold
    first_pixel_center = (columns.start + 0.5, rows.start + 0.5)
    points_xy = np.argwhere(foreground_mask & search_mask)[:, ::-1] + first_pixel_center
    if target_level <= background_level or len(points_xy) < _MIN_REGION_PIXELS:
        return None

    # A uniform distribution of length s has variance s² / 12, so each pixel adds 1 / 12.
    variances, axes = np.linalg.eigh(np.cov(points_xy.T) + np.eye(2) / 12)
    cx, cy = points_xy.mean(axis=0).tolist()
    short_side, long_side = np.sqrt(12 * variances).tolist()
    angle_deg = math.degrees(math.atan2(axes[1, 1], axes[0, 1]))
    return _Blob(
        box=replace(box, cx=cx, cy=cy, w=long_side, h=short_side, angle_deg=angle_deg),
        ring_foreground_fraction=float(foreground_mask[ring_mask].mean()),
    )


@dataclass(frozen=True)
class AnnotationBias:
    """The median difference between the annotations of one class and their blob boxes."""

    dx: float  # pixels from the blob's center to the annotation's, along the image's x axis
    dy: float  # the same along the image's y axis
    length_ratio: float  # annotation length / blob length
    width_ratio: float  # annotation width / blob width

    @classmethod
    def from_pairs(cls, pairs: Sequence[tuple[Box, Box]]) -> Self:
        """Estimate the bias from `(annotation, blob_box)` pairs, in which every `w >= h`."""
        differences = [
            (box.cx - blob.cx, box.cy - blob.cy, box.w / blob.w, box.h / blob.h)
            for box, blob in pairs
        ]
        dx, dy, length_ratio, width_ratio = np.median(differences, axis=0).tolist()
        return cls(dx=dx, dy=dy, length_ratio=length_ratio, width_ratio=width_ratio)

    def apply(self, blob_box: Box) -> Box:
        """Return the annotation that this bias predicts for `blob_box`."""
        return replace(
            blob_box.translate(self.dx, self.dy),
            w=blob_box.w * self.length_ratio,
            h=blob_box.h * self.width_ratio,
        )


def estimate_annotation_bias(samples: Sequence[Sample]) -> dict[str, AnnotationBias]:
    """Return the annotation bias by class name, estimated on at most 100 labelled `samples`.

    A class is omitted if it has fewer than 5 isolated targets, or if its corrected blob boxes
    match its annotations with a median IoU below 0.65.
    """
    biases = {}
    for class_name, pairs in _collect_calibration_pairs(samples).items():
        if len(pairs) < _MIN_CALIBRATION_BOXES_PER_CLASS:
            continue
        bias = AnnotationBias.from_pairs(pairs)
        ious = [compute_iou_matrix([box], [bias.apply(blob_box)]) for box, blob_box in pairs]
        if np.median(ious) >= _MIN_CALIBRATION_MEDIAN_IOU:
            biases[class_name] = bias
    return biases


def _collect_calibration_pairs(samples: Sequence[Sample]) -> dict[str, list[tuple[Box, Box]]]:
    """Return the `(annotation, blob_box)` pairs of isolated targets, by class name."""
    labelled_samples = [sample for sample in samples if sample.boxes]
    image_count = min(len(labelled_samples), _MAX_CALIBRATION_IMAGES)
    pairs_by_class: dict[str, list[tuple[Box, Box]]] = defaultdict(list)
    for sample in random.Random(0).sample(labelled_samples, image_count):
        pixels = sample.read_pixels()
        boxes = [box for box in sample.boxes or () if not box.difficult]
        for box in boxes[:_MAX_CALIBRATION_BOXES_PER_IMAGE]:
            if blob_box := fit_box_to_blob(pixels, box):
                pairs_by_class[box.label].append((box.to_long_edge(), blob_box))
    return pairs_by_class


def refine_box(box: Box, pixels: GrayImage, biases: Mapping[str, AnnotationBias]) -> Box:
    """Return the detected `box`, refined with the blob of its target.

    The center and angle are those of the bias-corrected blob box. Each side is the geometric mean
    of that box's side and the detected one. `box` is returned unchanged if its class is not in
    `biases`, or if its target is not an isolated blob.
    """
    if box.label not in biases:
        return box
    blob_box = fit_box_to_blob(pixels, box)
    if blob_box is None:
        return box
    corrected = biases[box.label].apply(blob_box)
    detected = box.to_long_edge()
    return replace(
        corrected, w=math.sqrt(corrected.w * detected.w), h=math.sqrt(corrected.h * detected.h)
    )
