"""Trains a generator on a dataset, and writes its model directory."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np
import torch

from sarsynth.core.data.class_table import ClassTable
from sarsynth.core.data.dataset import Dataset
from sarsynth.core.data.histograms import save_histograms
from sarsynth.core.data.slices import Slice
from sarsynth.core.diffusion.card import GeneratorCard
from sarsynth.core.diffusion.config import GeneratorTrainingConfig
from sarsynth.core.diffusion.models.base import Stage
from sarsynth.core.diffusion.models.compact import CompactDiffusionModel
from sarsynth.core.diffusion.pipeline import DiffusionPipeline
from sarsynth.core.diffusion.trainer import GeneratorTrainer
from sarsynth.core.diffusion.training_data import TrainingData, load_training_data
from sarsynth.core.diffusion.training_monitor import TrainingMonitor, compute_output_statistics
from sarsynth.core.training.optimizers import compute_constant_factor, compute_wsd_factor
from sarsynth.core.training.progress import Progress
from sarsynth.core.training.runner import TRAINING_FRACTION, TrainingEnvironment, run_trainer
from sarsynth.core.training.trainer import StageConfig

_MAX_PREVIEW_COUNT = 10
_MAX_STORED_HISTOGRAMS = 1024
_READING_FRACTION = 0.01  # of the progress
_MIN_MEASURING_SECONDS = 6  # a core generates the four slices of the last preview in about 4 s
_MAX_MEASURING_FRACTION = 0.15  # of the time budget
_MIN_TRAINING_FRACTION = 0.5  # of the time budget, however long the reading took


def train_generator(
    config: GeneratorTrainingConfig,
    dataset: Dataset,
    output_directory: Path,
    environment: TrainingEnvironment,
    progress: Progress,
    save_preview: Callable[[bytes], None] = lambda png: None,
) -> GeneratorCard:
    """Train on the training split of `dataset`, write the model, and return its card.

    The time budget includes reading the data and measuring the output. A large dataset is reduced
    to a subset; the card's `data` then has `unused_images`.
    `save_preview` receives a PNG contact sheet at most once for each tenth of the training.
    Raises `ModelError` if the loss or the output is not finite, and `InputError` if an `sd` model
    cannot fit in the device's memory.
    """
    start_time = time.monotonic()
    training = dataset.select_training()
    data = load_training_data(training, config, progress.select_range(0, _READING_FRACTION))
    slices = data.slices
    if data.fingerprints is not None:
        data.fingerprints.write(output_directory)
    references = _sample_by_area(slices, min(_MAX_STORED_HISTOGRAMS, len(slices)))
    save_histograms((source.pixels for source in references), output_directory)

    training_seconds, measuring_seconds = _divide_budget(config, time.monotonic() - start_time)
    torch.manual_seed(config.seed)
    stages = _build_stages(config, data, training_seconds)
    trainer = _create_trainer(config, stages, environment.device)
    pipeline = DiffusionPipeline(trainer.model, data.speckle_table)
    monitored = _sample_by_area(slices, config.statistics_slice_count, with_replacement=True)
    monitor = TrainingMonitor(pipeline, monitored, config)
    training_progress = progress.select_range(_READING_FRACTION, TRAINING_FRACTION)
    _run_with_previews(trainer, monitor, environment, training_progress, save_preview)

    # The last slice overruns its limit, and the model is still to be written.
    images = monitor.generate_all(
        measuring_seconds / 2, progress.select_range(TRAINING_FRACTION, 1)
    )
    save_preview(monitor.render_preview(images))

    pipeline.save(output_directory)
    class_table = _select_class_table(dataset, config)
    unused_image_count = len(training) - len(data.samples)
    card = GeneratorCard(
        **config.generator.model_dump(),
        description=config.description,
        steps=config.preset.steps,
        guidance=config.preset.guidance,
        data={
            "images": len(data.samples),
            "slices": len(slices),
            "boxes": data.samples.non_difficult_box_count,
            **({"unused_images": unused_image_count} if unused_image_count else {}),
        },
        training={
            "spec": config.settings,
            "preset": asdict(config.preset),
            "steps": trainer.state.total_steps,
            "loss": round(trainer.state.loss, 4),
            **trainer.get_card_fields(),
        },
        output=compute_output_statistics(images),
        class_table=class_table.with_names(config.generator.classes),
    )
    card.write(output_directory)
    return card


def _create_trainer(
    config: GeneratorTrainingConfig, stages: Sequence[StageConfig[Stage]], device: torch.device
) -> GeneratorTrainer:
    parent_directory = config.parent_directory
    if config.generator.base == "compact":
        if parent_directory is None:
            compact_model = CompactDiffusionModel(config.generator)
        else:
            compact_model = CompactDiffusionModel.load(parent_directory, config.generator)
        return GeneratorTrainer(compact_model.to(device), stages, config.seed)
    # diffusers takes seconds to import.
    from sarsynth.core.diffusion.models.stable_diffusion import StableDiffusion
    from sarsynth.core.diffusion.sd_trainer import StableDiffusionTrainer

    if parent_directory is not None:
        model = StableDiffusion.load(parent_directory, config.generator)
    else:
        assert config.checkpoint is not None
        model = StableDiffusion.from_checkpoint(config.checkpoint, config.generator)
    return StableDiffusionTrainer(model, stages, config, device)


def _divide_budget(config: GeneratorTrainingConfig, reading_seconds: float) -> tuple[float, float]:
    """Return the seconds for the training steps, and for the work after them."""
    if not config.seconds:
        return math.inf, math.inf
    measuring_seconds = max(
        config.seconds * (1 - TRAINING_FRACTION),
        min(_MIN_MEASURING_SECONDS, config.seconds * _MAX_MEASURING_FRACTION),
    )
    remaining_seconds = config.seconds - reading_seconds - measuring_seconds
    return max(remaining_seconds, config.seconds * _MIN_TRAINING_FRACTION), measuring_seconds


def _build_stages(
    config: GeneratorTrainingConfig, data: TrainingData, seconds: float
) -> list[StageConfig[Stage]]:
    preset = config.preset
    # Only the full conditioning can mark boxes as unknown, and so use unlabelled slices in stage 2.
    uses_unlabelled = config.generator.inputs == "all"
    box_slices = [
        source for source in data.box_slices if source.boxes is not None or uses_unlabelled
    ]
    rows: list[tuple[Stage, list[Slice], int, int, float]] = [
        ("scenes", data.slices, preset.scene_steps, preset.scene_batch_size, preset.scene_rate),
        ("boxes", box_slices, preset.box_steps, preset.box_batch_size, preset.box_rate),
    ]
    schedule = partial(compute_wsd_factor, warmup_step_count=preset.warmup_steps)
    total_steps = preset.scene_steps + preset.box_steps
    return [
        StageConfig(
            stage=stage,
            slices=stage_slices,
            steps=math.inf if config.seconds and stage not in config.fixed_step_stages else steps,
            seconds=seconds * steps / total_steps,
            fraction=steps / total_steps,
            batch_size=batch_size,
            learning_rate=learning_rate,
            schedule=compute_constant_factor if preset.constant_rate else schedule,
        )
        for stage, stage_slices, steps, batch_size, learning_rate in rows
        if steps > 0
    ]


def _run_with_previews(
    trainer: GeneratorTrainer,
    monitor: TrainingMonitor,
    environment: TrainingEnvironment,
    progress: Progress,
    save_preview: Callable[[bytes], None],
) -> None:
    last_preview_index = 0

    def report_progress() -> None:
        progress.report(trainer.progress, trainer.current_stage.stage, trainer.state.loss)

    preview_task = environment.create_periodic_task(
        lambda: save_preview(monitor.render_preview(monitor.generate_previews(report_progress))), 0
    )

    def save_preview_if_due() -> None:
        nonlocal last_preview_index
        index = int(trainer.progress * _MAX_PREVIEW_COUNT)
        if last_preview_index < index < _MAX_PREVIEW_COUNT and preview_task.run_if_due():
            last_preview_index = index

    run_trainer(trainer, environment, progress, on_step=save_preview_if_due)


def _select_class_table(dataset: Dataset, config: GeneratorTrainingConfig) -> ClassTable:
    """Return the dataset's class ids, unless it declares none and a parent's classes are kept."""
    if config.parent_directory and config.inherit_labels and not dataset.class_table.names:
        return GeneratorCard.read(config.parent_directory).get_class_table()
    return dataset.get_complete_class_table()


def _sample_by_area(
    slices: Sequence[Slice], count: int, with_replacement: bool = False
) -> list[Slice]:
    areas = np.array([source.pixels.size for source in slices], np.float64)
    rng = np.random.default_rng(0)
    indices = rng.choice(len(slices), count, with_replacement, areas / areas.sum())
    return [slices[index] for index in indices.tolist()]
