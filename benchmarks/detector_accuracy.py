"""Prints a detector's AP50, AP75, AP50:95 and recall on the val and test splits, and by tag.

Usage: python benchmarks/detector_accuracy.py DATASET DETECTOR
DETECTOR is a directory from `sarsynth models export`, with a built-in architecture.
"""

import sys
from pathlib import Path

from sarsynth.core.data.loader import load_dataset
from sarsynth.core.detection.config import ArchitectureRegistry
from sarsynth.core.detection.factory import load_detector
from sarsynth.core.evaluation.detector_metrics import evaluate_detector
from sarsynth.core.training.device import select_device


def main(dataset_path: Path, model_directory: Path) -> None:
    """Print one line for each split and tag."""
    built_in_architectures = ArchitectureRegistry(Path("none"))
    detector = load_detector(model_directory, built_in_architectures, select_device(None))
    dataset = load_dataset(dataset_path)
    for split in ("val", "test"):
        result = evaluate_detector(detector, dataset.select_split(split), lambda: None)
        for tag, metrics in {"all": result["all"], **result["by_tag"]}.items():
            print(split, tag, *(f"{value:.1f}" for value in metrics.values()))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
