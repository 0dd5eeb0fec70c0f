"""Pseudo-labels: a detector's boxes on unlabelled training images.

A generator that is trained on few annotations produces few kinds of target. With pseudo-labels it
learns every kind that the unlabelled images show, and its own slices still have exact boxes.
"""

import random
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter

from sarsynth.core.data.dataset import Dataset
from sarsynth.core.data.horizontal_boxes import convert_to_horizontal, has_horizontal_boxes
from sarsynth.core.data.images import GrayImage
from sarsynth.core.data.target_classes import list_target_classes
from sarsynth.core.detection.box_refinement import (
    AnnotationBias,
    estimate_annotation_bias,
    refine_box,
)
from sarsynth.core.detection.models.base import Detector
from sarsynth.core.detection.test_time_augmentation import (
    ALL_SCALE_FACTORS,
    compute_relative_cost,
    predict_multiscale,
    select_scale_factors,
)
from sarsynth.core.detection.validation import can_pseudo_label
from sarsynth.core.geometry.box import Box
from sarsynth.core.training.time_budget import TimeBudget

# A detection with a score between these thresholds becomes an ignore region.
_IGNORE_SCORE_THRESHOLD = 0.15
_POSITIVE_SCORE_THRESHOLD = 0.4
_PLANNED_TIME_FRACTION = 0.85  # of the remaining time; the rest absorbs estimation errors

BoxesByIndex = Mapping[int, tuple[Box, ...]]  # keyed by index into `Dataset.all_samples`

_PSEUDO_LABELS_ADAPTER = TypeAdapter[BoxesByIndex](BoxesByIndex)


def find_unlabelled_indices(dataset: Dataset) -> list[int]:
    """Return the indices into `dataset.all_samples` of the real, unlabelled training samples."""
    return [index for index, sample in enumerate(dataset.all_samples) if can_pseudo_label(sample)]


def predict_pseudo_labels(
    detector: Detector,
    pixels: GrayImage,
    biases: Mapping[str, AnnotationBias],
    scale_factors: Sequence[float] = ALL_SCALE_FACTORS,
) -> tuple[Box, ...]:
    """Return the pseudo-labels of one image. Low-confidence ones are marked difficult.

    Confident boxes of the classes in `biases` are refined to their targets' bright regions.
    """
    return tuple(
        refine_box(box, pixels, biases)
        if score >= _POSITIVE_SCORE_THRESHOLD
        else replace(box, difficult=True)
        for box, score in predict_multiscale(
            detector, pixels, _IGNORE_SCORE_THRESHOLD, scale_factors
        )
    )


def generate_pseudo_labels(
    detector: Detector, dataset: Dataset, budget: TimeBudget
) -> BoxesByIndex:
    """Pseudo-label the unlabelled training samples in random order.

    Each image gets as many scales as leave time for all the remaining images. Images stay
    unlabelled only if `budget` is too short for one scale each; `budget.was_truncated` is then set.
    """
    deadline = time.monotonic() + budget.seconds
    indices = find_unlabelled_indices(dataset)
    random.Random(0).shuffle(indices)
    # Refinement fits a rotated rectangle, whose sides are not those of a horizontal box.
    training = dataset.select_real().select_training()
    biases = {} if has_horizontal_boxes(dataset) else estimate_annotation_bias(training.samples)
    samples = dataset.all_samples
    remaining_pixel_count = sum(samples[index].width * samples[index].height for index in indices)
    processed_pixel_count = 0.0  # over all scales
    scale_factors: Sequence[float] = ALL_SCALE_FACTORS
    pseudo_labels: dict[int, tuple[Box, ...]] = {}
    start_time = time.monotonic()
    for index in budget.iterate(indices, 0, 1):
        if pseudo_labels:
            now = time.monotonic()
            pixels_per_second = processed_pixel_count / (now - start_time)
            affordable_pixel_count = _PLANNED_TIME_FRACTION * (deadline - now) * pixels_per_second
            scale_factors = select_scale_factors(affordable_pixel_count / remaining_pixel_count)
        pixels = samples[index].read_pixels()
        pseudo_labels[index] = predict_pseudo_labels(detector, pixels, biases, scale_factors)
        processed_pixel_count += pixels.size * compute_relative_cost(scale_factors)
        remaining_pixel_count -= pixels.size
    return pseudo_labels


def write_pseudo_labels(pseudo_labels: BoxesByIndex, path: Path) -> None:
    """Write `pseudo_labels` to the JSON file `path`."""
    path.write_bytes(_PSEUDO_LABELS_ADAPTER.dump_json(pseudo_labels))


def read_pseudo_labels(path: Path) -> BoxesByIndex:
    """Read the file that `write_pseudo_labels` wrote."""
    return _PSEUDO_LABELS_ADAPTER.validate_json(path.read_bytes())


def conform_pseudo_labels(pseudo_labels: BoxesByIndex, dataset: Dataset) -> BoxesByIndex:
    """Limit `pseudo_labels` to the classes and the box type of the annotations in `dataset`."""
    classes = list_target_classes(dataset.select_real().select_training())
    is_horizontal = has_horizontal_boxes(dataset)
    return {
        index: tuple(_conform_box(box, classes, is_horizontal) for box in boxes)
        for index, boxes in pseudo_labels.items()
    }


def _conform_box(box: Box, classes: Sequence[str], is_horizontal: bool) -> Box:
    if box.label not in classes:
        # It may be a misclassified target, so it becomes an ignore region and not background.
        box = replace(box, label=classes[0], difficult=True)
    return convert_to_horizontal(box) if is_horizontal else box


def apply_pseudo_labels(dataset: Dataset, pseudo_labels: BoxesByIndex) -> Dataset:
    """Return `dataset` with `pseudo_labels` as the boxes of their samples."""
    return dataset.with_samples(
        replace(sample, boxes=pseudo_labels[index]) if index in pseudo_labels else sample
        for index, sample in enumerate(dataset.all_samples)
    )
