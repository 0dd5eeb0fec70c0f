"""The label audit, which scores how likely a slice's annotations are to be wrong.

Hard examples are the most useful training data, so a detector's error alone never rejects a slice.
A box scores as empty only if the box classifier also finds no target in it. A detection outside
all boxes scores as an unannotated target only if the classifier confirms it.
A class scores as wrong by the margin with which the detector prefers another one.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sarsynth.core.curation.box_classifier import BoxClassifier
from sarsynth.core.data.crops import to_sqrt_amplitude
from sarsynth.core.data.slices import Slice
from sarsynth.core.detection.metrics import select_background_boxes
from sarsynth.core.detection.models.base import Detector
from sarsynth.core.geometry.box import Box
from sarsynth.core.geometry.iou import compute_iou_matrix
from sarsynth.core.training.time_budget import TimeBudget

DEFAULT_CLASSIFIER_STEP_COUNT = 1000

_MIN_DETECTION_SCORE = 0.05
_MAX_CANDIDATES_PER_SLICE = 30
_MIN_MATCH_IOU = 0.25


class LabelErrorScore(NamedTuple):
    """The score of a label error, from 0 (unlikely) to 1, and its box. None if no box qualified."""

    score: float = 0.0
    box: Box | None = None


class AuditResult(NamedTuple):
    """The highest-scoring label error of each type in one slice.

    Attributes:
        empty_box: An annotation that contains no target.
        unboxed_target: A target that has no annotation.
        wrong_class: An annotation that the detector assigns to another class.
    """

    empty_box: LabelErrorScore
    unboxed_target: LabelErrorScore
    wrong_class: LabelErrorScore


class LabelAuditor:
    """Audits slices with `detector` and the `state` that `train_box_classifier` returned for it."""

    def __init__(self, detector: Detector, state: Mapping[str, Tensor]) -> None:
        self._detector = detector
        self._classifier = BoxClassifier().eval()
        self._classifier.load_state_dict(state)

    def audit_slice(self, source: Slice) -> AuditResult:
        """Return the most likely error of each type in `source`."""
        sqrt_amplitude = to_sqrt_amplitude(source.pixels)
        scores_by_box = dict(self._detector.predict(source.pixels, _MIN_DETECTION_SCORE))
        detected_boxes = list(scores_by_box)

        # A target that the image border truncates may be unrecognizable.
        annotations = [box for box in source.boxes or () if _is_clear_of_border(box, source)]
        is_match = compute_iou_matrix(annotations, detected_boxes) >= _MIN_MATCH_IOU
        match_scores = is_match * list(scores_by_box.values())
        best_match_scores = match_scores.max(axis=1, initial=0)
        probabilities = self._classifier.predict_probabilities(sqrt_amplitude, annotations)
        empty_box_scores = (1 - probabilities) * (1 - best_match_scores) ** 2

        is_same_class = np.reshape(
            [[box.label == other.label for other in detected_boxes] for box in annotations],
            is_match.shape,
        )
        same_class_scores = (match_scores * is_same_class).max(axis=1, initial=0)
        wrong_class_scores = best_match_scores - same_class_scores

        candidates = select_background_boxes(detected_boxes, source)[:_MAX_CANDIDATES_PER_SLICE]
        probabilities = self._classifier.predict_probabilities(sqrt_amplitude, candidates)
        unboxed_target_scores = probabilities * [scores_by_box[box] for box in candidates]

        return AuditResult(
            empty_box=_select_highest_score(empty_box_scores, annotations),
            unboxed_target=_select_highest_score(unboxed_target_scores, candidates),
            wrong_class=_select_highest_score(wrong_class_scores, annotations),
        )


def train_box_classifier(
    detector: Detector,
    training_slices: Sequence[Slice],
    time_budget: TimeBudget,
    *,
    step_count: int = DEFAULT_CLASSIFIER_STEP_COUNT,
) -> dict[str, Tensor]:
    """Train a `BoxClassifier` on real slices, and return its state dict.

    The first half of `time_budget` runs `detector`, whose false positives become hard negatives.
    The second half trains for at most `step_count` steps. Raises `InputError` if
    `training_slices` has no boxes.
    """
    detected_boxes = []
    for source in time_budget.iterate(training_slices, 0, 0.5):
        detections = detector.predict(source.pixels, _MIN_DETECTION_SCORE)
        detected_boxes.append([item.box for item in detections[:_MAX_CANDIDATES_PER_SLICE]])
    torch.manual_seed(0)
    classifier = BoxClassifier()
    classifier.fit(training_slices, detected_boxes, time_budget, step_count)
    return classifier.state_dict()


def _is_clear_of_border(box: Box, source: Slice) -> bool:
    margin = min(box.w, box.h) / 4
    return margin < box.cx < source.width - margin and margin < box.cy < source.height - margin


def _select_highest_score(scores: NDArray[np.floating], boxes: Sequence[Box]) -> LabelErrorScore:
    if not boxes:
        return LabelErrorScore()
    index = int(np.argmax(scores))
    return LabelErrorScore(score=float(scores[index]), box=boxes[index])
