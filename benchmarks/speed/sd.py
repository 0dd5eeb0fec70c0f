"""Sampling of one 512² slice with the sd base, compared with the diffusers pipeline.

`python -m benchmarks.speed.sd --no-compile` skips the slow `torch.compile` baseline.
"""

import sys
from typing import Any

import numpy as np
import torch
from diffusers import StableDiffusionControlNetPipeline

from benchmarks.speed.full_size import BOXES, GENERATOR_CONFIG, build_full_size_components
from benchmarks.speed.timing import ON_GPU, measure_seconds, print_comparison
from sarsynth.core.data.slices import Slice
from sarsynth.core.diffusion.models.stable_diffusion import StableDiffusion
from sarsynth.core.diffusion.pipeline import DiffusionPipeline
from sarsynth.core.diffusion.slice_request import SliceRequest
from sarsynth.core.diffusion.speckle import SpeckleStatisticsTable
from sarsynth.core.training.device import get_sampling_dtype

STEP_COUNT = 25 if ON_GPU else 4
REPEAT_COUNT = 3 if ON_GPU else 1
GPU_BATCH_SIZE = 4
GUIDANCE_SCALE = 2.5


def measure_diffusers(pipeline: Any, batch_size: int = 1, warm_up: bool = ON_GPU) -> float:
    """Return the seconds per slice of a diffusers pipeline."""

    def generate_slices(step_count: int = STEP_COUNT) -> None:
        pipeline(
            "SAR image, sea",
            torch.zeros(1, 3, 512, 512),
            num_inference_steps=step_count,
            guidance_scale=GUIDANCE_SCALE,
            num_images_per_prompt=batch_size,
        )

    if warm_up:
        generate_slices(step_count=1)
    return measure_seconds(generate_slices, REPEAT_COUNT) / batch_size


def compile_network(network: torch.nn.Module) -> Any:
    """Compile `network` with the options that the diffusers documentation recommends."""
    network.to(memory_format=torch.channels_last)
    return torch.compile(network, mode="reduce-overhead", fullgraph=True)


def build_pipeline(components: dict[str, Any]) -> DiffusionPipeline:
    """Return the sarsynth pipeline for the networks in `components`."""
    model = StableDiffusion(GENERATOR_CONFIG.model_copy(), components)
    model.prepare_for_sampling()
    pixels = np.random.default_rng(0).integers(255, size=(64, 64), dtype=np.uint8)
    slices = [Slice(pixels, (), ("sea",), ())]
    return DiffusionPipeline(
        model, SpeckleStatisticsTable.from_slices(slices, GENERATOR_CONFIG.tags)
    )


def measure_sarsynth(pipeline: DiffusionPipeline, batch_size: int = 1) -> float:
    """Return the seconds per slice."""
    batch = [(SliceRequest(512, 512, BOXES, ("sea",)), seed) for seed in range(batch_size)]
    batch_seconds = measure_seconds(
        lambda: pipeline.generate_batch(batch, STEP_COUNT, GUIDANCE_SCALE, lambda: None),
        REPEAT_COUNT,
        warm_up=ON_GPU,
    )
    return batch_seconds / batch_size


def main() -> None:
    """Print the rows for single slices and, on a GPU, for batches. All have equal steps."""
    components = build_full_size_components()
    baseline = StableDiffusionControlNetPipeline(
        **components, safety_checker=None, feature_extractor=None, requires_safety_checker=False
    )
    baseline.set_progress_bar_config(disable=True)
    baseline.to(torch.float16 if ON_GPU else torch.float32)
    seconds_by_baseline = {"diffusers in its documented precision": measure_diffusers(baseline)}
    batched_seconds = measure_diffusers(baseline, GPU_BATCH_SIZE) if ON_GPU else None
    baseline.to(get_sampling_dtype(baseline.device))
    seconds_by_baseline["diffusers in sarsynth's precision"] = measure_diffusers(baseline)
    if "--no-compile" not in sys.argv:
        baseline.unet = compile_network(components["unet"])
        baseline.controlnet = compile_network(components["controlnet"])
        seconds_by_baseline["the same, compiled"] = measure_diffusers(baseline, warm_up=True)

    pipeline = build_pipeline(components)
    seconds = measure_sarsynth(pipeline)
    for baseline_name, baseline_seconds in seconds_by_baseline.items():
        print_comparison(f"sd, {STEP_COUNT} guided steps", seconds, baseline_name, baseline_seconds)

    if batched_seconds is not None:
        print_comparison(
            f"sd, {STEP_COUNT} guided steps, per slice in batches of {GPU_BATCH_SIZE}",
            measure_sarsynth(pipeline, GPU_BATCH_SIZE),
            "diffusers in fp16, in the same batches",
            batched_seconds,
        )


if __name__ == "__main__":
    main()
