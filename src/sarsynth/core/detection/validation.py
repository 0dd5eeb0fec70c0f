"""Validates the datasets that a detector trains on or scores. This module imports no torch."""

from collections.abc import Iterable, Sequence

from sarsynth.core import limits
from sarsynth.core.data.dataset import Dataset, Sample
from sarsynth.core.detection.config import Architecture
from sarsynth.core.errors import InputError


def select_labelled_training(dataset: Dataset, field: str) -> Dataset:
    """Return the labelled training samples of `dataset`, including those with zero boxes.

    Raises InputError for the request field `field` if they have no non-difficult box, or more
    than `limits.MAX_CLASSES` classes.
    """
    training = dataset.with_samples(
        sample for sample in dataset.select_training() if sample.boxes is not None
    )
    if not training.non_difficult_box_count:
        raise InputError(
            "has no box outside the val and test splits that is not marked difficult; "
            "annotate at least one target in the train split to train a detector",
            field,
        )
    class_count = len(training.used_classes)
    if class_count > limits.MAX_CLASSES:
        raise InputError(
            f"has {class_count} classes, but a detector supports at most {limits.MAX_CLASSES}; "
            "merge or remove classes",
            field,
        )
    return training


def can_pseudo_label(sample: Sample) -> bool:
    """Return whether `sample` is a real, unlabelled training sample that curation kept."""
    return sample.boxes is None and not (sample.is_held_out or sample.origin or sample.dropped)


def select_detector_classes(training: Dataset, architecture: Architecture) -> list[str]:
    """Return the classes to build a detector with, in the order of `training.classes`.

    Declared classes without a box keep their index. They are omitted only if the list would
    exceed `limits.MAX_CLASSES`, or if the architecture's checkpoint determines the classes.
    """
    classes = training.classes
    if architecture.checkpoint is None and len(classes) <= limits.MAX_CLASSES:
        return classes
    used_classes = set(training.used_classes)
    return [name for name in classes if name in used_classes]


def check_classes(samples: Iterable[Sample], detector_classes: Sequence[str], field: str) -> None:
    """Raise InputError for `field` if a non-difficult box is not of one of `detector_classes`."""
    labels = {box.label for sample in samples for box in sample.boxes or () if not box.difficult}
    if unknown_classes := sorted(labels - set(detector_classes)):
        raise InputError(
            f"has boxes of {', '.join(map(repr, unknown_classes))}, but the detector's classes are "
            f"{', '.join(map(repr, detector_classes))}; rename the classes or use another detector",
            field,
        )
