"""False alarms and detection rate of the angle check, on whole datasets and on small subsets.

Usage: python benchmarks/angle_check.py DATASET_DIRECTORY...
"""

import random
import sys
import time
from pathlib import Path

from sarsynth.core.data.angle_conventions import (
    AngleConvention,
    apply_angle_convention,
    detect_angle_convention,
)
from sarsynth.core.data.loader import load_dataset

SUBSET_SIZES = (1, 3, 10)  # images
WRONG_CONVENTIONS: tuple[AngleConvention, ...] = ("rotated_90", "negated", "negated_rotated_90")
MAX_DETECTION_TRIALS = 20  # subsets of each size


def measure_dataset(directory: Path) -> None:
    """Print one row for each subset size. The subsets of one size partition the dataset."""
    samples = [sample for sample in load_dataset(directory) if sample.boxes]
    random.Random(0).shuffle(samples)
    for size in (*SUBSET_SIZES, len(samples)):
        subsets = [samples[start : start + size] for start in range(0, len(samples), size)]
        start_time = time.process_time()
        false_alarm_count = sum(detect_angle_convention(subset) != "standard" for subset in subsets)
        seconds = (time.process_time() - start_time) / len(subsets)
        # Each conversion is its own inverse, so it also produces labels in that convention.
        results = [
            (convention, detect_angle_convention(apply_angle_convention(subset, convention)))
            for subset in subsets[:MAX_DETECTION_TRIALS]
            for convention in WRONG_CONVENTIONS
        ]
        refused_count = sum(detected != "standard" for _, detected in results)
        correct_count = sum(detected == expected for expected, detected in results)
        print(
            f"| {directory.name} | {size} | {false_alarm_count} of {len(subsets)} "
            f"| {refused_count} of {len(results)} | {correct_count} | {seconds:.3f} |"
        )


if __name__ == "__main__":
    print(
        "| dataset | images | false alarms | wrong ones refused | named correctly | CPU seconds |"
    )
    for argument in sys.argv[1:]:
        measure_dataset(Path(argument))
