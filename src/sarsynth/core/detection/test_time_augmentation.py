"""Multi-scale test-time augmentation with weighted box fusion.

A detector that is trained on few annotations covers a narrow range of target sizes. Running it at
several scales brings most targets into that range. A view is the image at one scale.
"""

import math
from collections.abc import Sequence

import numpy as np

from sarsynth.core.data.images import GrayImage
from sarsynth.core.data.slices import Slice
from sarsynth.core.detection.models.base import Detector
from sarsynth.core.geometry.box import Box
from sarsynth.core.geometry.iou import compute_iou_matrix
from sarsynth.core.geometry.nms import Detection
from sarsynth.core.geometry.regions import is_centered_in_regions

# In descending order of accuracy and cost. The cost of a view is proportional to its area.
_SCALE_FACTOR_SETS = ((0.35, 0.5, 0.71, 1, 1.41), (0.35, 0.5, 0.71, 1), (0.71, 1), (1,))
ALL_SCALE_FACTORS = _SCALE_FACTOR_SETS[0]
_MIN_DOWNSCALED_SIDE_PIXELS = 32
_CLUSTER_IOU_THRESHOLD = 0.4
_MAX_SCORED_VIEWS = 3


def compute_relative_cost(scale_factors: Sequence[float]) -> float:
    """Return the time of a prediction at all `scale_factors`, relative to one at scale 1."""
    return sum(scale_factor**2 for scale_factor in scale_factors)


def select_scale_factors(max_relative_cost: float) -> Sequence[float]:
    """Return the most accurate scale factors within `max_relative_cost`, and at least scale 1."""
    for scale_factors in _SCALE_FACTOR_SETS:
        if compute_relative_cost(scale_factors) <= max_relative_cost:
            return scale_factors
    return _SCALE_FACTOR_SETS[-1]


def predict_multiscale(
    detector: Detector,
    pixels: GrayImage,
    min_score: float,
    scale_factors: Sequence[float] = ALL_SCALE_FACTORS,
) -> list[Detection]:
    """Run `detector` on `pixels` resized by each of `scale_factors`, and fuse the results.

    Returns the detections with a fused `score >= min_score`, in descending order of score and in
    the coordinates of `pixels`.
    """
    source = Slice(pixels=pixels, boxes=None, tags=(), ignore_regions=())
    views = []
    for scale_factor in scale_factors:
        if scale_factor < 1 and min(pixels.shape) * scale_factor < _MIN_DOWNSCALED_SIDE_PIXELS:
            continue
        # A detection below `min_score` can still contribute to a fused score above it.
        detections = detector.predict(source.rescale(scale_factor).pixels, min_score / 2)
        view_to_image = np.eye(2, 3) / scale_factor
        views.append([Detection(box.transform(view_to_image), score) for box, score in detections])
    return [detection for detection in fuse_detections(views) if detection.score >= min_score]


def fuse_detections(views: Sequence[Sequence[Detection]]) -> list[Detection]:
    """Merge the detections of all `views` into one per target, in descending order of score.

    The fused score is the mean over the target's three highest-scoring views, or over all views
    if there are fewer. A view that misses the target scores 0.
    """
    scored_view_count = min(_MAX_SCORED_VIEWS, len(views))
    fused = []
    for cluster in _cluster_detections(views):
        score = sum(member.score for member in cluster[:scored_view_count]) / scored_view_count
        fused.append(Detection(_average_boxes(cluster), score))
    return _suppress_nested_detections(sorted(fused, key=lambda detection: -detection.score))


def _cluster_detections(views: Sequence[Sequence[Detection]]) -> list[list[Detection]]:
    """Cluster greedily by IoU. A cluster has each view's best detection, highest score first."""
    candidates = [
        (detection, view_index) for view_index, view in enumerate(views) for detection in view
    ]
    candidates.sort(key=lambda candidate: -candidate[0].score)
    boxes = [detection.box for detection, _ in candidates]
    overlaps = compute_iou_matrix(boxes, boxes) > _CLUSTER_IOU_THRESHOLD
    is_unassigned = np.ones(len(candidates), np.bool_)
    clusters = []
    for index in range(len(candidates)):
        if not is_unassigned[index]:
            continue
        best_by_view: dict[int, Detection] = {}
        for member_index in np.flatnonzero(overlaps[index] & is_unassigned):
            detection, view_index = candidates[member_index]
            best_by_view.setdefault(view_index, detection)
        is_unassigned &= ~overlaps[index]
        clusters.append(list(best_by_view.values()))
    return clusters


def _average_boxes(cluster: Sequence[Detection]) -> Box:
    """Return the mean box, weighted by squared score, with the label of the first detection."""
    # Headings are equal modulo 180°, so they are averaged as the unit vectors exp(2i * heading).
    parameters = [
        (box.cx, box.cy, *np.log(sorted((box.w, box.h))), np.exp(2j * box.heading_rad))
        for box, _ in cluster
    ]
    mean = np.average(parameters, axis=0, weights=[score**2 for _, score in cluster])
    cx, cy, log_short_side, log_long_side = np.real(mean[:4]).tolist()
    return Box(
        cx=cx,
        cy=cy,
        w=math.exp(log_long_side),
        h=math.exp(log_short_side),
        angle_deg=math.degrees(np.angle(mean[4])) / 2,
        label=cluster[0].box.label,
    )


def _suppress_nested_detections(ranked: Sequence[Detection]) -> list[Detection]:
    """Of two boxes where one contains the other's center, keep the one that is ranked first.

    In an upscaled view, a part of a large target is often detected as a small target.
    """
    boxes = [detection.box for detection in ranked]
    contains = np.array([is_centered_in_regions(boxes, [box.corners]) for box in boxes], np.bool_)
    conflicts = contains | contains.T
    kept_indices: list[int] = []
    for index in range(len(ranked)):
        if not conflicts[index, kept_indices].any():
            kept_indices.append(index)
    return [ranked[index] for index in kept_indices]
