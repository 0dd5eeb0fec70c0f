"""Exports a dataset's unlabelled images with a detector's pseudo-labels, in DOTA format.

The export is the self-training control for `augment`: the same pseudo-labels, and no generator.
The script also prints the detections' AP on the val split, before and after box refinement.

Usage: python benchmarks/pseudo_labels.py DATASET DETECTOR OUT.zip
DETECTOR is a directory from `sarsynth models export`, with a built-in architecture.
"""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from sarsynth.core.data.archive import write_zip
from sarsynth.core.data.dataset import Dataset, Sample
from sarsynth.core.data.formats import WRITERS
from sarsynth.core.data.loader import load_dataset
from sarsynth.core.detection.box_refinement import (
    AnnotationBias,
    estimate_annotation_bias,
    refine_box,
)
from sarsynth.core.detection.config import ArchitectureRegistry
from sarsynth.core.detection.factory import load_detector
from sarsynth.core.detection.metrics import compute_detection_metrics
from sarsynth.core.detection.models.base import Detector
from sarsynth.core.detection.pseudo_labels import find_unlabelled_indices, predict_pseudo_labels
from sarsynth.core.detection.test_time_augmentation import predict_multiscale
from sarsynth.core.geometry.nms import Detection
from sarsynth.core.training.device import select_device

_MIN_SCORE = 0.1  # of the detections that count towards AP


def print_refinement_metrics(
    detector: Detector, samples: Sequence[Sample], biases: Mapping[str, AnnotationBias]
) -> None:
    """Print the metrics of multi-scale detections on `samples`, before and after refinement."""
    unrefined = []
    refined = []
    for sample in samples:
        pixels = sample.read_pixels()
        detections = predict_multiscale(detector, pixels, _MIN_SCORE)
        unrefined.append(detections)
        refined.append(
            [Detection(refine_box(box, pixels, biases), score) for box, score in detections]
        )
    print(f"unrefined: {compute_detection_metrics(samples, unrefined)}")
    print(f"refined: {compute_detection_metrics(samples, refined)}")


def main(dataset_path: Path, model_directory: Path, output_path: Path) -> None:
    """Print the metrics, and write the pseudo-labelled images to the zip file `output_path`."""
    dataset = load_dataset(dataset_path)
    built_in_architectures = ArchitectureRegistry(Path("none"))
    detector = load_detector(model_directory, built_in_architectures, select_device(None))
    biases = estimate_annotation_bias(dataset.select_training().samples)
    print_refinement_metrics(detector, dataset.select_split("val").samples, biases)

    unlabelled = [dataset.all_samples[index] for index in find_unlabelled_indices(dataset)]
    pseudo_labelled = Dataset(
        replace(sample, boxes=predict_pseudo_labels(detector, sample.read_pixels(), biases))
        for sample in unlabelled
    )
    write_zip(WRITERS["dota"](pseudo_labelled), output_path)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
