"""Trains a detector on a dataset, and writes its model directory."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from sarsynth.core.data.dataset import Dataset
from sarsynth.core.data.fingerprints import Fingerprints
from sarsynth.core.data.horizontal_boxes import has_horizontal_boxes
from sarsynth.core.data.slices import Slice, iter_slices
from sarsynth.core.detection.card import DetectorCard
from sarsynth.core.detection.config import Architecture, DetectorTrainingConfig
from sarsynth.core.detection.factory import build_detector, save_detector
from sarsynth.core.detection.metrics import compute_detection_metrics
from sarsynth.core.detection.models.base import Detector
from sarsynth.core.detection.trainer import DetectorTrainer
from sarsynth.core.detection.validation import (
    check_classes,
    select_detector_classes,
    select_labelled_training,
)
from sarsynth.core.model_card import WEIGHTS_FILE
from sarsynth.core.training.progress import Progress
from sarsynth.core.training.runner import TRAINING_FRACTION, TrainingEnvironment, run_trainer
from sarsynth.core.training.time_budget import TimeBudget

MIN_EVALUATION_SCORE = 0.05  # of the detections that count towards AP, as in mmrotate


@dataclass(frozen=True, kw_only=True)
class DetectorRunConfig:
    """One training run of a detector.

    Attributes:
        steps: The number of steps. None means that `seconds`, or else `hyperparameters`, decides.
            0 stores the architecture's checkpoint unchanged.
        seconds: The time budget of training and measuring.
        augment: Whether crops are mirrored, rotated and rescaled.
        parent_directory: A detector of the same architecture to fine-tune.
        description: Copied to the model card.
        settings: The request that led to this run. Copied to the model card.
    """

    architecture: Architecture
    hyperparameters: DetectorTrainingConfig
    seed: int = 0
    steps: int | None = None
    seconds: float = math.inf
    augment: bool = True
    parent_directory: Path | None = None
    description: str = ""
    settings: dict[str, Any] = field(default_factory=dict)


def train_detector(
    config: DetectorRunConfig,
    dataset: Dataset,
    output_directory: Path,
    environment: TrainingEnvironment,
    progress: Progress,
) -> DetectorCard:
    """Train on the labelled training samples of `dataset`, and measure on its `val` split.

    Writes the weights, fingerprints and card to `output_directory`, and returns the card. Raises
    `InputError` if there is no training box, or if a checkpoint lacks one of the classes.
    """
    training = select_labelled_training(dataset, "dataset_id")
    detector = initialize_detector(config, training, environment.device)
    statistics: dict[str, Any] = {"steps": 0, "loss": None}
    if config.steps != 0:
        trainer = fit_detector(detector, list(iter_slices(training)), config, environment, progress)
        statistics = {"steps": trainer.state.total_steps, "loss": round(trainer.state.loss, 4)}
    save_detector(detector.eval(), output_directory)
    if config.architecture.checkpoint is None:  # A checkpoint's training images are unknown.
        inherited = Fingerprints.read(config.parent_directory) if config.parent_directory else None
        images = (sample.read_pixels() for sample in training)
        Fingerprints.from_images(images, inherited).write(output_directory)
    measuring = progress.select_range(TRAINING_FRACTION, 1)
    budget = TimeBudget(
        lambda fraction: measuring.report(fraction, "measuring"),
        config.seconds * (1 - TRAINING_FRACTION),
    )
    card = DetectorCard(
        architecture=config.architecture.name,
        classes=detector.classes,
        horizontal_boxes=detector.horizontal_boxes,
        description=config.description,
        data={"images": len(training), "boxes": training.non_difficult_box_count},
        training={"spec": config.settings, "preset": asdict(config.hyperparameters), **statistics},
        quality=_measure_validation_metrics(detector, dataset.select_split("val"), budget),
    )
    card.write(output_directory)
    return card


def initialize_detector(
    config: DetectorRunConfig, training: Dataset, device: torch.device
) -> Detector:
    """Build a detector for the classes of `training`. Its initial weights depend on the seed."""
    torch.manual_seed(config.seed)
    classes = select_detector_classes(training, config.architecture)
    detector = build_detector(config.architecture, classes, device)
    check_classes(training, detector.classes, "dataset_id")
    if config.parent_directory is not None:
        detector.load_parent_weights(load_file(config.parent_directory / WEIGHTS_FILE))
    # With 0 steps, the boxes of `training` do not affect the checkpoint.
    detector.horizontal_boxes = config.steps != 0 and has_horizontal_boxes(training)
    return detector


def fit_detector(
    detector: Detector,
    slices: Sequence[Slice],
    config: DetectorRunConfig,
    environment: TrainingEnvironment,
    progress: Progress,
) -> DetectorTrainer:
    """Train `detector` in place on `slices`, and return the finished trainer."""
    trainer = DetectorTrainer(
        detector,
        slices,
        config.hyperparameters,
        config.seed,
        config.steps,
        config.seconds * TRAINING_FRACTION,
        disable_augmentation=not config.augment,
    )
    run_trainer(trainer, environment, progress.select_range(0, TRAINING_FRACTION), "training")
    return trainer


def _measure_validation_metrics(
    detector: Detector, validation: Dataset, budget: TimeBudget
) -> dict[str, float]:
    """Return the metrics on as many labelled samples of `validation` as `budget` allows."""
    samples = [sample for sample in validation if sample.boxes is not None]
    detections = [
        detector.predict(sample.read_pixels(), MIN_EVALUATION_SCORE)
        for sample in budget.iterate(samples, 0, 1)
    ]
    if (metrics := compute_detection_metrics(samples[: len(detections)], detections)) is None:
        return {}
    rounded = {f"val_{name}": round(value, 2) for name, value in metrics._asdict().items()}
    return rounded | {"val_images": len(detections)}
