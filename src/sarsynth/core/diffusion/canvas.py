"""Renders a slice request as the conditioning channels of each cascade level."""

import math
from dataclasses import replace

import numpy as np

from sarsynth.core.data.crops import downsample_image, to_sqrt_amplitude
from sarsynth.core.diffusion.card import GeneratorConfig
from sarsynth.core.diffusion.conditioning import (
    MaskedImage,
    is_large_box,
    render_conditioning,
    render_guide_mask,
    upsample_image,
)
from sarsynth.core.diffusion.models.base import DiffusionModel, LevelConfig
from sarsynth.core.diffusion.slice_request import SliceRequest
from sarsynth.core.geometry.box import Box
from sarsynth.core.geometry.masks import FloatImage

_MIN_KEPT_CELL_FRACTION = 0.999


def resolve_conditioning_boxes(request: SliceRequest, config: GeneratorConfig) -> list[Box]:
    """Return the boxes that the model is conditioned on, labelled with its class names.

    Validation accepts a label that the model lacks only where it stands for the model's only class.
    """
    scene_boxes = request.resolved_scene.boxes if request.resolved_scene else ()
    boxes = [*(box for box in scene_boxes if not box.difficult), *request.boxes]
    return [
        replace(box, label=config.resolve_class(box.label) or config.classes[0]) for box in boxes
    ]


class Canvas:
    """A request's area, padded on the right and bottom to a size that every level accepts."""

    def __init__(self, request: SliceRequest, model: DiffusionModel) -> None:
        self._request = request
        self._classes = model.generator_config.classes
        self._boxes = resolve_conditioning_boxes(request, model.generator_config)
        self._guides_large_boxes = model.generator_config.sampler == "fast"
        configs = [level.level_config for level in model.levels]
        multiple = math.lcm(*(config.scale * config.side_multiple for config in configs))
        self._width = math.ceil(request.width / multiple) * multiple
        self._height = math.ceil(request.height / multiple) * multiple

    def render_channels(self, config: LevelConfig, coarse_image: FloatImage | None) -> FloatImage:
        """Return one level's conditioning, channel x height x width at the level's scale.

        `coarse_image` is the previous level's output in root amplitude, or None at the first level.
        """
        scale, scene = config.scale, self._request.resolved_scene
        width, height = self._width // scale, self._height // scale
        boxes = [box.transform(np.eye(2, 3) / scale) for box in self._boxes]
        is_first_level = coarse_image is None
        guide_cells = coarse_image
        inpainting = None
        if scene is not None:
            scene_image = to_sqrt_amplitude(scene.pixels)
            if scene.keep_mask is None:
                if is_first_level:
                    scaled_scene = self._pad_and_downsample(scene_image, scale)
                    guide_cells = downsample_image(scaled_scene, config.guide_cell_size)
            # A finer level that repaints the background would draw a seam around kept pixels.
            elif is_first_level:
                is_kept = self._pad_and_downsample(scene.keep_mask, scale) > _MIN_KEPT_CELL_FRACTION
                scaled_scene = self._pad_and_downsample(scene_image, scale)
                inpainting = MaskedImage(scaled_scene, is_kept.astype(np.float32))
        guide = None
        if guide_cells is not None:
            # Only the coarse level's output shows the new targets; a scene has none.
            guides_large_boxes = self._guides_large_boxes and guide_cells is coarse_image
            masked_boxes = [
                scaled_box
                for scaled_box, box in zip(boxes, self._boxes, strict=True)
                if not (guides_large_boxes and is_large_box(box))
            ]
            guide_image = upsample_image(guide_cells, width, height)
            guide = MaskedImage(guide_image, render_guide_mask(masked_boxes, width, height, scale))
        return render_conditioning(
            width, height, self._classes, boxes, inpainting=inpainting, guide=guide
        )

    def _pad_and_downsample(self, image: FloatImage, factor: int) -> FloatImage:
        padding = (0, self._height - image.shape[0]), (0, self._width - image.shape[1])
        return downsample_image(np.pad(image, padding, mode="edge"), factor)
