"""Runs the training job, and the trainings inside other jobs."""

import math
from dataclasses import replace
from pathlib import Path

from sarsynth.core.data.dataset import Dataset
from sarsynth.core.detection.card import DetectorCard
from sarsynth.core.detection.config import resolve_detector_training_config
from sarsynth.core.detection.training import DetectorRunConfig, train_detector
from sarsynth.core.diffusion.card import GeneratorCard
from sarsynth.core.diffusion.config import GeneratorTrainingConfig
from sarsynth.core.diffusion.training import train_generator
from sarsynth.core.jobs.context import JobContext, JobOutput
from sarsynth.core.jobs.shared.environment import create_training_environment
from sarsynth.core.jobs.training.result import TrainingSummary
from sarsynth.core.jobs.training.spec import TrainingSpec
from sarsynth.core.jobs.training.validation import (
    DEFAULT_ARCHITECTURE,
    resolve_generator_training_config,
)
from sarsynth.core.training.progress import Progress


def run_training(spec: TrainingSpec, context: JobContext) -> JobOutput[TrainingSummary]:
    """Return the trained model."""
    directory = context.work_directory / "model"
    directory.mkdir()
    dataset = context.fetch_dataset(spec.dataset_id)
    card = train_model(spec, dataset, context, Progress(context.report_progress), None, directory)
    summary = TrainingSummary(
        name=spec.name,
        steps=card.training["steps"],
        loss=card.training["loss"],
        quality=_summarize_quality(card.quality) if spec.kind == "detector" else None,
        unused_image_count=card.data.get("unused_images"),
    )
    return JobOutput(summary, models={"model_id": (spec.name, directory)})


def train_model(
    spec: TrainingSpec,
    dataset: Dataset,
    context: JobContext,
    progress: Progress,
    stage: str | None,
    output_directory: Path,
    parent_detector: Path | None = None,
) -> GeneratorCard | DetectorCard:
    """Train the model of `spec` on `dataset`, write it to `output_directory`, and return its card.

    `stage` separates the checkpoints of a job's several trainings. It is None if there is only one.
    `parent_detector` is the directory of a detector to fine-tune.
    """
    progress.report(0, "reading the dataset")
    environment = create_training_environment(context, stage)
    if spec.kind == "detector":
        run_config = replace(
            _build_detector_config(spec, context), parent_directory=parent_detector
        )
        return train_detector(run_config, dataset, output_directory, environment, progress)
    config = _build_generator_config(spec, dataset, context)
    return train_generator(
        config, dataset, output_directory, environment, progress, context.save_preview
    )


def _summarize_quality(quality: dict[str, float]) -> dict[str, int | float]:
    """Return a detector card's metrics, with the image count as an integer."""
    return {name: int(value) if name == "val_images" else value for name, value in quality.items()}


def _build_detector_config(spec: TrainingSpec, context: JobContext) -> DetectorRunConfig:
    architecture = context.architectures.get(spec.detector or DEFAULT_ARCHITECTURE)
    return DetectorRunConfig(
        architecture=architecture,
        hyperparameters=resolve_detector_training_config(
            architecture, spec.preset, spec.batch_size, spec.learning_rate
        ),
        seed=spec.seed,
        steps=spec.steps,
        seconds=spec.minutes * 60 if spec.minutes else math.inf,
        description=spec.description,
        settings=spec.get_card_settings(),
    )


def _build_generator_config(
    spec: TrainingSpec, dataset: Dataset, context: JobContext
) -> GeneratorTrainingConfig:
    parent_directory = context.fetch_model_directory(spec.from_model) if spec.from_model else None
    parent = GeneratorCard.read(parent_directory) if parent_directory else None
    checkpoint: Path | str | None = spec.checkpoint
    if spec.checkpoint is not None:
        checkpoint = context.find_pretrained_checkpoint(spec.checkpoint) or spec.checkpoint
    return replace(
        resolve_generator_training_config(spec, dataset.select_training(), parent),
        parent_directory=parent_directory,
        checkpoint=checkpoint,
        statistics_slice_count=context.work_sizes.statistics_slice_count,
    )
