"""Trains one detector, and prints its accuracy on the val split as a line of JSON.

`detections` are its single-scale predictions. `pseudo_labels` are the confident boxes that
`augment` would take from it, at five scales and at one, with their precision at IoU 0.5.

Usage: python benchmarks/detector_training.py DATASET ARCHITECTURE STEPS [--learning-rate RATE]
"""

import argparse
import json
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from sarsynth.core.data.dataset import Sample
from sarsynth.core.data.loader import load_dataset
from sarsynth.core.data.slices import iter_slices
from sarsynth.core.detection.box_refinement import AnnotationBias, estimate_annotation_bias
from sarsynth.core.detection.config import BUILT_IN_ARCHITECTURES, resolve_detector_training_config
from sarsynth.core.detection.metrics import compute_detection_metrics
from sarsynth.core.detection.models.base import Detector
from sarsynth.core.detection.pseudo_labels import predict_pseudo_labels
from sarsynth.core.detection.test_time_augmentation import ALL_SCALE_FACTORS
from sarsynth.core.detection.training import DetectorRunConfig, fit_detector, initialize_detector
from sarsynth.core.detection.validation import select_labelled_training
from sarsynth.core.evaluation.detector_metrics import evaluate_detector
from sarsynth.core.geometry.nms import Detection
from sarsynth.core.training.device import select_device
from sarsynth.core.training.progress import Progress
from sarsynth.core.training.runner import TrainingEnvironment


def measure_pseudo_labels(
    detector: Detector,
    samples: Sequence[Sample],
    biases: Mapping[str, AnnotationBias],
    scale_factors: Sequence[float],
) -> dict[str, float]:
    """Return the recall and precision of the confident pseudo-labels, in percent, for one class."""
    detections = []
    for sample in samples:
        boxes = predict_pseudo_labels(detector, sample.read_pixels(), biases, scale_factors)
        detections.append([Detection(box, 1) for box in boxes if not box.difficult])
    metrics = compute_detection_metrics(samples, detections)
    assert metrics is not None, "the val split has no box"
    target_count = sum(not box.difficult for sample in samples for box in sample.boxes or ())
    precision = metrics.recall * target_count / max(sum(map(len, detections)), 1)
    return {"recall": metrics.recall, "precision": precision}


def main() -> None:
    """Run the training that the command line describes."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("architecture", choices=BUILT_IN_ARCHITECTURES)
    parser.add_argument("steps", type=int)
    parser.add_argument("--learning-rate", type=float)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--pseudo-labels", action="store_true", help="also measure pseudo-labels")
    arguments = parser.parse_args()

    dataset = load_dataset(arguments.dataset)
    training = select_labelled_training(dataset, "dataset")
    architecture = BUILT_IN_ARCHITECTURES[arguments.architecture]
    config = DetectorRunConfig(
        architecture=architecture,
        hyperparameters=resolve_detector_training_config(
            architecture, "default", None, arguments.learning_rate
        ),
        seed=arguments.seed,
        steps=arguments.steps,
    )
    environment = TrainingEnvironment(device=select_device(None))
    detector = initialize_detector(config, training, environment.device)
    start_time = time.process_time()
    fit_detector(detector, list(iter_slices(training)), config, environment, Progress())
    validation = dataset.select_split("val")
    result = {
        "dataset": arguments.dataset.name,
        "architecture": architecture.name,
        "steps": arguments.steps,
        "learning_rate": config.hyperparameters.learning_rate,
        "seed": arguments.seed,
        "cpu_seconds": time.process_time() - start_time,
        "detections": evaluate_detector(detector.eval(), validation, lambda: None)["all"],
    }
    if arguments.pseudo_labels:
        biases = estimate_annotation_bias(training.samples)
        result["pseudo_labels"] = {
            f"{len(scale_factors)} scales": measure_pseudo_labels(
                detector, validation.samples, biases, scale_factors
            )
            for scale_factors in (ALL_SCALE_FACTORS, (1,))
        }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
