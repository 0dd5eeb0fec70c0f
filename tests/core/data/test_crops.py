"""Random training crops."""

import numpy as np
import pytest

from sarsynth.core.data.crops import RandomCropSampler
from sarsynth.core.data.slices import Slice
from sarsynth.core.geometry.box import Box
from sarsynth.core.geometry.masks import render_box_mask


@pytest.mark.parametrize("scale", [1, 8])
def test_crop_boxes_stay_aligned_with_their_pixels(scale):
    box = Box(200, 150, 30 * scale**0.7, 14 * scale**0.7, 25)
    pixels = (255 * render_box_mask([box], 400, 320) ** 2).astype(np.uint8)
    source = Slice(pixels, boxes=(box,), tags=(), ignore_regions=())
    sampler = RandomCropSampler([source], 48, scale, on_target_fraction=1, warp_fraction=0.5)
    rng = np.random.default_rng(0)
    for _ in range(60):
        crop = sampler.sample_crop(rng)
        expected = render_box_mask(crop.boxes, 48, 48)
        assert np.abs(crop.sqrt_amplitude - expected).sum() / expected.sum() < 0.15


def test_crop_annotated_mask_excludes_ignore_regions():
    left_half = np.array([[0, 0], [32, 0], [32, 64], [0, 64]], float)
    pixels = np.zeros((64, 64), np.uint8)
    pixels[:, :32] = 200
    source = Slice(pixels, boxes=(), tags=(), ignore_regions=(left_half,))
    sampler = RandomCropSampler([source], size=64, scale=1, on_target_fraction=0, warp_fraction=0)
    for seed in range(4):
        crop = sampler.sample_crop(np.random.default_rng(seed))
        assert not crop.annotated_mask[crop.sqrt_amplitude > 0].any()
        assert crop.annotated_mask.mean() > 0.45
