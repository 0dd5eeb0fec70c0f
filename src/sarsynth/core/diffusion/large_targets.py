"""Generates the coarse shape and brightness of the targets that are inserted into a real scene."""

from collections.abc import Callable, Sequence
from itertools import compress

import numpy as np
import torch

from sarsynth.core.data.crops import downsample_image
from sarsynth.core.diffusion.blending import compute_margin
from sarsynth.core.diffusion.conditioning import (
    WARP_SIZE,
    Conditioning,
    MaskedImage,
    is_large_box,
    render_conditioning,
    render_guide_mask,
    upsample_image,
)
from sarsynth.core.diffusion.level_sampler import sample_level
from sarsynth.core.diffusion.models.base import DiffusionModel
from sarsynth.core.geometry.box import Box
from sarsynth.core.geometry.masks import FloatImage, render_box_mask

# Around a new box, where its shadow falls. The guide is the scene's own beyond it.
_MAX_GENERATED_MARGIN_PIXELS = 20
# On plain ground, the coarse level often continues the ground through a large box of a sparse
# target, such as an aircraft. Each further attempt multiplies the guidance scale by its factor.
_GUIDANCE_FACTORS = (1, 2, 3)
_PEAK_PERCENTILE = 90
_MIN_PEAK_CONTRAST = 0.1  # root amplitude; nine in ten real aircraft exceed it


def generate_insertion_guide(
    model: DiffusionModel,
    window: FloatImage,
    *,
    scene_boxes: Sequence[Box],
    new_boxes: Sequence[Box],
    tags: tuple[str, ...],
    speckle_statistics: FloatImage,
    noise_rng: torch.Generator,
    steps: int,
    guidance: float,
    on_step: Callable[[], None],
) -> MaskedImage:
    """Return the detail level's guide for the insertion of `new_boxes` into a real `window`.

    The guide is the window's low-resolution brightness, with `new_boxes` inpainted by the coarse
    level. Its `sqrt_amplitude` is also the detail level's initial image: from the window's own, the
    targets would be too faint. Its mask excludes small boxes, which have too few coarse cells.
    If a large box stays empty, the guide is generated again with stronger guidance.

    `model` has two levels. `window` is in root amplitude, and its sides are multiples of the coarse
    level's scale. The boxes are in its coordinates, and labelled with the model's classes.
    """
    level = model.levels[0]
    scale, side_multiple = level.level_config.scale, level.level_config.side_multiple
    height, width = window.shape
    cells = downsample_image(window, scale)
    boxes = [*scene_boxes, *new_boxes]
    to_cells = np.eye(2, 3) / scale
    new_cell_boxes = [box.transform(to_cells) for box in new_boxes]
    padded = np.pad(cells, [(0, -side % side_multiple) for side in cells.shape], mode="edge")
    row_count, column_count = padded.shape
    margin = min(max(map(compute_margin, new_boxes)), _MAX_GENERATED_MARGIN_PIXELS) / scale
    coverage = render_box_mask(new_cell_boxes, column_count, row_count, margin)
    channels = render_conditioning(
        column_count,
        row_count,
        model.generator_config.classes,
        [box.transform(to_cells) for box in boxes],
        inpainting=MaskedImage(padded, (coverage == 0).astype(np.float32)),
    )
    conditioning = Conditioning(
        torch.tensor(channels[None], device=model.device),
        [tags],
        torch.tensor(speckle_statistics[None], device=model.device),
        torch.zeros(1, WARP_SIZE, device=model.device),
    )
    large_cell_boxes = list(compress(new_cell_boxes, map(is_large_box, new_boxes)))
    for factor in _GUIDANCE_FACTORS:
        (generated,) = sample_level(
            model,
            level,
            conditioning,
            initial_images=(),
            noise_rngs=[noise_rng],
            steps=steps,
            guidance=guidance * factor,
            on_step=on_step,
        )
        if all(_has_target(generated, padded, box) for box in large_cell_boxes):
            break
    cells = (padded + coverage * (generated - padded))[: height // scale, : width // scale]
    small_boxes = [box for box in boxes if not is_large_box(box)]
    mask = render_guide_mask(small_boxes, width, height, scale=1)
    return MaskedImage(upsample_image(cells, width, height), mask)


def _has_target(generated: FloatImage, background: FloatImage, box: Box) -> bool:
    """Return whether the brightest cells of `generated` in `box` stand out from `background`."""
    height, width = generated.shape
    is_inside = render_box_mask([box], width, height) > 0.5
    if not is_inside.any():
        return True
    peak = np.percentile(generated[is_inside], _PEAK_PERCENTILE)
    return bool(peak - np.median(background[is_inside]) >= _MIN_PEAK_CONTRAST)
