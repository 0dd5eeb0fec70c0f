"""Measures how fast this machine trains a compact generator."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch

from sarsynth.core.data.slices import Slice
from sarsynth.core.diffusion.config import GeneratorTrainingConfig
from sarsynth.core.diffusion.models.base import Stage
from sarsynth.core.diffusion.models.compact import CompactDiffusionModel
from sarsynth.core.diffusion.trainer import GeneratorTrainer
from sarsynth.core.training.distributed import DistributedGroup
from sarsynth.core.training.optimizers import compute_constant_factor
from sarsynth.core.training.trainer import StageConfig

_STEP_COUNT = 6  # the first is a warm-up, and is not timed


def measure_step_seconds(
    config: GeneratorTrainingConfig,
    slices: Sequence[Slice],
    device: torch.device,
    on_step: Callable[[], None],
) -> float:
    """Return the median duration of a training step of a throwaway model on `slices`."""
    stage = StageConfig[Stage](
        stage="boxes",
        slices=slices,
        steps=_STEP_COUNT,
        seconds=math.inf,
        fraction=1,
        batch_size=config.preset.box_batch_size,
        learning_rate=0,
        schedule=compute_constant_factor,
    )
    trainer = GeneratorTrainer(CompactDiffusionModel(config.generator).to(device), [stage], seed=0)
    timestamps = []
    for _ in trainer.run(DistributedGroup()):
        timestamps.append(time.monotonic())
        on_step()
    return statistics.median(stop - start for start, stop in pairwise(timestamps))
