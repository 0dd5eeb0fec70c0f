"""Sampling and training of the compact base, compared with the device's matmul throughput."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.speed.timing import (
    DEVICE,
    ON_GPU,
    measure_seconds,
    measure_step_seconds,
    print_comparison,
)
from sarsynth.core.data.slices import Slice
from sarsynth.core.diffusion.card import STARTERS_DIRECTORY, GeneratorCard
from sarsynth.core.diffusion.config import GENERATOR_PRESETS
from sarsynth.core.diffusion.models.compact import CompactDiffusionModel
from sarsynth.core.diffusion.pipeline import DiffusionPipeline
from sarsynth.core.diffusion.slice_request import SliceRequest
from sarsynth.core.diffusion.trainer import GeneratorTrainer
from sarsynth.core.geometry.box import Box
from sarsynth.core.training.device import get_sampling_dtype
from sarsynth.core.training.distributed import DistributedGroup
from sarsynth.core.training.optimizers import compute_constant_factor
from sarsynth.core.training.trainer import StageConfig

BOXES = tuple(Box(60 * i + 40, 50 * i + 60, 48, 20, 20 * i, "vehicle") for i in range(8))
MODEL_DIRECTORY = STARTERS_DIRECTORY / "vehicles"


def count_flops(function: Callable[[], object]) -> int:
    """Return the number of floating-point operations in one call of `function`."""
    with FlopCounterMode(display=False) as counter:
        function()
    return counter.get_total_flops()


def measure_matmul_throughput() -> float:
    """Return the FLOP/s of one large matrix product in the sampling dtype."""
    size = 8192 if ON_GPU else 2048
    matrix = torch.randn(size, size, device=DEVICE, dtype=get_sampling_dtype(DEVICE))
    return 2 * size**3 / measure_seconds(lambda: matrix @ matrix, repeat_count=9, warm_up=True)


def measure_sampling(card: GeneratorCard) -> tuple[float, int]:
    """Return the seconds and the FLOP count of one 512 x 512 slice."""
    request = SliceRequest(512, 512, BOXES, ("road",))
    # FlopCounterMode does not observe the kernels of a CUDA graph.
    cpu_pipeline = DiffusionPipeline.load(MODEL_DIRECTORY, torch.device("cpu"))
    flop_count = count_flops(lambda: cpu_pipeline.generate(request, 0, card.steps, card.guidance))
    pipeline = DiffusionPipeline.load(MODEL_DIRECTORY, DEVICE)
    batch = [(request, seed) for seed in range(pipeline.choose_batch_size(512, 512))]
    batch_seconds = measure_seconds(
        lambda: pipeline.generate_batch(batch, card.steps, card.guidance, lambda: None),
        repeat_count=7,
        warm_up=True,
    )
    return batch_seconds / len(batch), flop_count


def measure_training_step(card: GeneratorCard) -> tuple[float, int]:
    """Return the seconds and the FLOP count of one step of the box stage."""
    pixels = np.random.default_rng(0).rayleigh(30, (512, 512)).astype(np.uint8)
    stage = StageConfig(
        stage="boxes",
        slices=[Slice(pixels, BOXES, ("road",), ())],
        steps=math.inf,
        seconds=math.inf,
        fraction=1,
        batch_size=GENERATOR_PRESETS["compact", "default"].box_batch_size,
        learning_rate=1e-3,
        schedule=compute_constant_factor,
    )
    trainer = GeneratorTrainer(CompactDiffusionModel(card).to(DEVICE), [stage], seed=0)
    steps = trainer.run(DistributedGroup())
    flop_count = count_flops(lambda: next(steps))
    return measure_step_seconds(lambda: next(steps), cpu_step_count=15), flop_count


def main() -> None:
    """Print the rows for sampling and for training."""
    throughput = measure_matmul_throughput()
    baseline_name = f"its FLOP count at the matmul throughput, {throughput / 1e9:,.0f} GFLOP/s"
    card = GeneratorCard.read(MODEL_DIRECTORY)
    seconds, flop_count = measure_sampling(card)
    print_comparison("compact, one 512² slice", seconds, baseline_name, flop_count / throughput)
    seconds, flop_count = measure_training_step(card)
    print_comparison("compact, one training step", seconds, baseline_name, flop_count / throughput)


if __name__ == "__main__":
    main()
