"""Generates targets in windows of a real scene. The scene supplies the background."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from sarsynth.core.data.crops import from_sqrt_amplitude, to_sqrt_amplitude
from sarsynth.core.data.images import GrayImage
from sarsynth.core.diffusion.blending import blend_targets
from sarsynth.core.diffusion.canvas import resolve_conditioning_boxes
from sarsynth.core.diffusion.conditioning import (
    WARP_SIZE,
    Conditioning,
    MaskedImage,
    render_conditioning,
)
from sarsynth.core.diffusion.large_targets import generate_insertion_guide
from sarsynth.core.diffusion.level_sampler import sample_level
from sarsynth.core.diffusion.pipeline import DiffusionPipeline, validate_output
from sarsynth.core.diffusion.slice_request import SliceRequest
from sarsynth.core.diffusion.speckle import compute_speckle_statistics
from sarsynth.core.geometry.masks import FloatImage


def inpaint_targets(
    pipeline: DiffusionPipeline,
    seeded_requests: Sequence[tuple[SliceRequest, int]],
    steps: int,
    guidance: float,
    on_step: Callable[[], None],
) -> list[GrayImage]:
    """Like `pipeline.generate_batch`, for resolved insertions whose tags are resolved too.

    Raises ModelError if the output is NaN or blank.
    """
    model = pipeline.model
    if len(model.levels) == 1:
        return pipeline.generate_batch(seeded_requests, steps, guidance, on_step)
    level, config = model.levels[-1], model.generator_config
    noise_rngs = [torch.Generator().manual_seed(seed) for _, seed in seeded_requests]
    channels, statistics, initial_images = [], [], []
    for (request, _), noise_rng in zip(seeded_requests, noise_rngs, strict=True):
        pixels, keep_mask = request.get_inpainting_source()
        multiple = level.level_config.side_multiple
        padding = (0, -request.height % multiple), (0, -request.width % multiple)
        source = MaskedImage(
            np.pad(to_sqrt_amplitude(pixels), padding, mode="edge"),
            np.pad(keep_mask, padding, mode="edge"),
        )
        boxes = resolve_conditioning_boxes(request, config)
        scene_box_count = len(boxes) - len(request.boxes)
        statistics.append(compute_speckle_statistics(pixels))
        guide = generate_insertion_guide(
            model,
            source.sqrt_amplitude,
            scene_boxes=boxes[:scene_box_count],
            new_boxes=boxes[scene_box_count:],
            tags=request.tags,
            speckle_statistics=statistics[-1],
            noise_rng=noise_rng,
            steps=steps,
            guidance=guidance,
            on_step=on_step,
        )
        height, width = source.mask.shape
        channels.append(
            render_conditioning(
                width, height, config.classes, boxes, inpainting=source, guide=guide
            )
        )
        initial_images.append(guide.sqrt_amplitude)
    conditioning = Conditioning(
        torch.from_numpy(np.stack(channels)).to(model.device),
        [request.tags for request, _ in seeded_requests],
        torch.tensor(np.stack(statistics), device=model.device),
        torch.zeros(len(seeded_requests), WARP_SIZE, device=model.device),
    )
    images = sample_level(
        model,
        level,
        conditioning,
        initial_images=initial_images,
        noise_rngs=noise_rngs,
        steps=steps,
        guidance=guidance,
        on_step=on_step,
    )
    return [
        _blend_output(request, seed, image)
        for (request, seed), image in zip(seeded_requests, images, strict=True)
    ]


def _blend_output(request: SliceRequest, seed: int, image: FloatImage) -> GrayImage:
    image = image[: request.height, : request.width]
    validate_output(image, seed)
    pixels, keep_mask = request.get_inpainting_source()
    return blend_targets(pixels, from_sqrt_amplitude(image), request.boxes, keep_mask)
