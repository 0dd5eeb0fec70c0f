"""Samples training batches. Each conditioning input is dropped at random, so it is optional."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike

from sarsynth.core.data.crops import Crop, RandomCropSampler, downsample_image
from sarsynth.core.data.slices import Slice
from sarsynth.core.diffusion.card import GeneratorConfig
from sarsynth.core.diffusion.conditioning import (
    Channel,
    Conditioning,
    MaskedImage,
    render_conditioning,
    upsample_image,
)
from sarsynth.core.diffusion.models.base import LevelConfig, Stage
from sarsynth.core.diffusion.speckle import SPECKLE_STATISTICS_SIZE, compute_speckle_statistics
from sarsynth.core.geometry.masks import FloatImage, render_box_mask

_DROP_BOXES_PROBABILITY = 0.03
_DROP_TAGS_PROBABILITY = 0.04
_DROP_BOXES_AND_TAGS_PROBABILITY = 0.08
_INPAINTING_PROBABILITY = 0.12
_INPAINTING_BOX_REGION_PROBABILITY = 0.7  # otherwise the region is a random rectangle
_INPAINTING_KEEP_REGION_PROBABILITY = 0.4  # otherwise its complement is kept
_MAX_INPAINTING_MARGIN_PIXELS = 24
_GUIDE_PROBABILITY = 0.15
_GUIDE_MASK_BOXES_PROBABILITY = 0.5
_MIN_GUIDE_MARGIN_PIXELS = 4
_MAX_GUIDE_MARGIN_PIXELS = 20
_MAX_GUIDE_NOISE_STD = 0.02  # root amplitude; makes a level tolerate an imperfect guide
_STATISTICS_NOISE_STD = 0.15  # keeps the speckle statistics from identifying a training slice


@dataclass(frozen=True)
class Batch:
    """Training crops. The images and masks are batch x 1 x height x width."""

    sqrt_amplitude: torch.Tensor
    valid_mask: torch.Tensor  # each pixel's weight in the loss; 0 if it does not count
    conditioning: Conditioning


class TrainingBatchSampler:
    """Samples one level's batches. `always_guided` is for a level that follows a coarser one."""

    def __init__(
        self,
        slices: Sequence[Slice],
        generator_config: GeneratorConfig,
        level_config: LevelConfig,
        always_guided: bool,
    ) -> None:
        self._slices = slices
        self._generator_config = generator_config
        self._level_config = level_config
        self._always_guided = always_guided
        self._statistics: dict[int, FloatImage] = {}  # by slice index; filled on first use
        self._crop_sampler = RandomCropSampler(
            slices,
            level_config.crop_size,
            level_config.scale,
            on_target_fraction=level_config.on_target_fraction,
            warp_fraction=level_config.warp_fraction,
            allow_mirror=level_config.allow_mirror,
            grid_step=level_config.grid_step,
            balance_classes=generator_config.inputs == "all",
        )

    def sample_batch(
        self, stage: Stage, batch_size: int, rng: np.random.Generator, device: torch.device
    ) -> Batch:
        """Return random crops with their conditioning. The `scenes` stage gets no boxes."""
        crops = [self._crop_sampler.sample_crop(rng) for _ in range(batch_size)]
        masks_only = self._generator_config.inputs == "masks"
        channels, tags = [], []
        for crop in crops:
            drop_both = rng.random() < _DROP_BOXES_AND_TAGS_PROBABILITY
            drop_boxes = not masks_only and (drop_both or rng.random() < _DROP_BOXES_PROBABILITY)
            channels.append(self._sample_channels(crop, drop_boxes or stage == "scenes", rng))
            drop_tags = drop_both or rng.random() < _DROP_TAGS_PROBABILITY
            tags.append(None if drop_tags else self._get_tags(crop))
        noise = rng.normal(0, _STATISTICS_NOISE_STD, (batch_size, SPECKLE_STATISTICS_SIZE))
        statistics = np.stack([self._get_statistics(crop.slice_index) for crop in crops]) + noise
        if masks_only and stage == "boxes":
            # A box mask alone cannot mark an ignore region, so the loss excludes those regions.
            valid_masks = [crop.valid_mask * crop.annotated_mask for crop in crops]
        elif masks_only:
            valid_masks = [crop.valid_mask for crop in crops]
        else:
            # Weights that depend only on the conditioning do not bias the denoiser.
            extra_weight = self._level_config.target_loss_weight - 1
            valid_masks = [
                crop.valid_mask
                * (1 + extra_weight * rendered[Channel.MASKS :].max(axis=0, initial=0))
                for crop, rendered in zip(crops, channels, strict=True)
            ]
        return Batch(
            sqrt_amplitude=_to_tensor([crop.sqrt_amplitude[None] for crop in crops], device),
            valid_mask=_to_tensor([mask[None] for mask in valid_masks], device),
            conditioning=Conditioning(
                channels=_to_tensor(channels, device),
                tags=tags,
                speckle_statistics=_to_tensor(statistics, device),
                warp=_to_tensor([crop.warp for crop in crops], device),
            ),
        )

    def _get_statistics(self, slice_index: int) -> FloatImage:
        if slice_index not in self._statistics:
            pixels = self._slices[slice_index].pixels
            self._statistics[slice_index] = compute_speckle_statistics(pixels)
        return self._statistics[slice_index]

    def _get_tags(self, crop: Crop) -> tuple[str, ...]:
        slice_tags = self._slices[crop.slice_index].tags
        return tuple(tag for tag in self._generator_config.tags if tag in slice_tags)

    def _sample_channels(
        self, crop: Crop, drop_boxes: bool, rng: np.random.Generator
    ) -> FloatImage:
        has_all_inputs = self._generator_config.inputs == "all"
        use_inpainting = has_all_inputs and rng.random() < _INPAINTING_PROBABILITY
        use_guide = self._always_guided or (has_all_inputs and rng.random() < _GUIDE_PROBABILITY)
        return render_conditioning(
            width=self._level_config.crop_size,
            height=self._level_config.crop_size,
            classes=self._generator_config.classes,
            boxes=None if drop_boxes else crop.boxes,
            annotated_mask=crop.annotated_mask,
            inpainting=self._sample_inpainting(crop, rng) if use_inpainting else None,
            guide=self._sample_guide(crop, rng) if use_guide else None,
        )

    def _sample_inpainting(self, crop: Crop, rng: np.random.Generator) -> MaskedImage:
        if crop.boxes and rng.random() < _INPAINTING_BOX_REGION_PROBABILITY:
            region = self._render_box_region(crop, rng.uniform(0, _MAX_INPAINTING_MARGIN_PIXELS))
        else:
            region = np.zeros_like(crop.sqrt_amplitude)
            (top, bottom), (left, right) = np.sort(rng.integers(0, len(region) + 1, (2, 2)))
            region[top:bottom, left:right] = 1
        keep_region = rng.random() < _INPAINTING_KEEP_REGION_PROBABILITY
        return MaskedImage(crop.sqrt_amplitude, region if keep_region else 1 - region)

    def _sample_guide(self, crop: Crop, rng: np.random.Generator) -> MaskedImage:
        cells = downsample_image(crop.sqrt_amplitude, self._level_config.guide_cell_size)
        noise_std = _MAX_GUIDE_NOISE_STD * rng.random() ** 2
        cells += rng.normal(0, noise_std, cells.shape).astype(np.float32)
        mask = np.ones_like(crop.sqrt_amplitude)
        if crop.boxes and rng.random() < _GUIDE_MASK_BOXES_PROBABILITY:
            margin_pixels = rng.uniform(_MIN_GUIDE_MARGIN_PIXELS, _MAX_GUIDE_MARGIN_PIXELS)
            mask -= self._render_box_region(crop, margin_pixels)
        return MaskedImage(upsample_image(cells, *crop.sqrt_amplitude.shape), mask)

    def _render_box_region(self, crop: Crop, margin_pixels: float) -> FloatImage:
        """Return 1 within `margin_pixels` slice pixels of the crop's boxes, and 0 elsewhere."""
        size = self._level_config.crop_size
        margin = margin_pixels / self._level_config.scale
        return (render_box_mask(crop.boxes or (), size, size, margin) > 0).astype(np.float32)


def _to_tensor(values: ArrayLike, device: torch.device) -> torch.Tensor:
    return torch.from_numpy(np.asarray(values, np.float32)).to(device)
