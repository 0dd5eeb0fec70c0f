"""Stable Diffusion 1.5 and its ControlNet at full size, with random weights."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from diffusers import (
    ControlNetModel,
    DPMSolverMultistepScheduler,
)

from benchmarks.speed.timing import DEVICE
from sarsynth.core.data.slices import Slice
from sarsynth.core.diffusion.card import GeneratorConfig
from sarsynth.core.diffusion.config import (
    GENERATOR_PRESETS,
    FineTuneOption,
    GeneratorTrainingConfig,
)
from sarsynth.core.diffusion.models.base import Stage
from sarsynth.core.geometry.box import Box
from sarsynth.core.training.optimizers import compute_constant_factor
from sarsynth.core.training.trainer import StageConfig
from tests.support.tiny_sd import create_full_size_networks, create_tiny_pipeline

BOXES = (Box(200, 140, 46, 19, 60, "ship"),)
GENERATOR_CONFIG = GeneratorConfig(
    base="sd", classes=["ship"], tags=["sea"], prompt="tags", inputs="masks"
)


def build_training_config(fine_tune: FineTuneOption) -> GeneratorTrainingConfig:
    """Return the default training with the method `fine_tune`."""
    preset = replace(GENERATOR_PRESETS["sd", "default"], fine_tune=fine_tune)
    return GeneratorTrainingConfig(generator=GENERATOR_CONFIG, preset=preset)


def build_stage(
    stage: Stage, batch_size: int, steps: float = math.inf, slice_count: int = 4
) -> StageConfig[Stage]:
    """Return a training stage on 512² slices of random pixels."""
    images = np.random.default_rng(0).integers(255, size=(slice_count, 512, 512), dtype=np.uint8)
    return StageConfig(
        stage=stage,
        slices=[Slice(pixels, BOXES, ("sea",), ()) for pixels in images],
        steps=steps,
        seconds=math.inf,
        fraction=1,
        batch_size=batch_size,
        learning_rate=1e-5,
        schedule=compute_constant_factor,
    )


def build_full_size_components() -> dict[str, Any]:
    """Return the components of a diffusers ControlNet pipeline by name, on `DEVICE`."""
    tiny_pipeline = create_tiny_pipeline()
    with DEVICE:
        networks = create_full_size_networks()
        controlnet = ControlNetModel.from_unet(networks["unet"])
    scheduler = DPMSolverMultistepScheduler.from_config(
        tiny_pipeline.scheduler.config, timestep_spacing="trailing"
    )
    return {
        "controlnet": controlnet,
        **networks,
        "tokenizer": tiny_pipeline.tokenizer,
        "scheduler": scheduler,
    }
