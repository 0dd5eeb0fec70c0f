"""Train the `ships` starter detector, which `augment` fine-tunes for pseudo-labels and the audit.

Usage: python recipes/starter_detector.py SSDD OUT
"""

import math
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import torch

from sarsynth.core.data.crops import RandomCropSampler
from sarsynth.core.data.dataset import Dataset
from sarsynth.core.data.fingerprints import Fingerprints
from sarsynth.core.data.loader import load_dataset
from sarsynth.core.data.slices import Slice, iter_slices
from sarsynth.core.detection.card import DetectorCard
from sarsynth.core.detection.config import BUILT_IN_ARCHITECTURES, resolve_detector_training_config
from sarsynth.core.detection.factory import save_detector
from sarsynth.core.detection.models.compact import CompactDetector
from sarsynth.core.detection.training import DetectorRunConfig, fit_detector
from sarsynth.core.training.progress import Progress
from sarsynth.core.training.runner import TrainingEnvironment

ARCHITECTURE = BUILT_IN_ARCHITECTURES["compact"]
CONFIG = DetectorRunConfig(
    architecture=ARCHITECTURE,
    hyperparameters=resolve_detector_training_config(ARCHITECTURE, "default", None, None),
    steps=5000,
)
DESCRIPTION = (
    "Ships. Trained on a scene-disjoint training split of the SAR Ship Detection Dataset "
    "(T. Zhang et al., Remote Sensing 13(18):3690, 2021; Apache-2.0), with its authors' boxes."
)


class StarterDetector(CompactDetector):
    """Trains at every heading and a wide range of scales, so that it transfers to other sensors."""

    def create_crop_sampler(self, slices: Sequence[Slice]) -> RandomCropSampler:
        return RandomCropSampler(
            slices,
            size=192,
            scale=1,
            on_target_fraction=0.6,
            warp_fraction=0.9,
            max_log_scale=0.6,
            max_rotation_rad=math.pi,
        )


def write_starter(detector: CompactDetector, training: Dataset, output_directory: Path) -> None:
    """Write the model directory of the trained `detector`, with its weights in fp16."""
    output_directory.mkdir(parents=True, exist_ok=True)
    save_detector(detector.half(), output_directory)
    Fingerprints.from_images(sample.read_pixels() for sample in training).write(output_directory)
    DetectorCard(
        architecture=ARCHITECTURE.name,
        classes=detector.classes,
        description=DESCRIPTION,
        data={"images": len(training), "boxes": training.non_difficult_box_count},
        training={"preset": asdict(CONFIG.hyperparameters), "steps": CONFIG.steps},
    ).write(output_directory)


def main(ssdd_directory: Path, output_directory: Path) -> None:
    """Train on the training split, and write the model to `output_directory`."""
    training = load_dataset(ssdd_directory).select_training()
    torch.manual_seed(CONFIG.seed)
    detector = StarterDetector(training.classes)
    fit_detector(detector, list(iter_slices(training)), CONFIG, TrainingEnvironment(), Progress())
    write_starter(detector, training, output_directory)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
