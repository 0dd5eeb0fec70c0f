"""Tests of the guide that the coarse level generates for inserted targets."""

import numpy as np
import pytest
import torch

from sarsynth.core.diffusion import large_targets
from sarsynth.core.diffusion.card import GeneratorConfig
from sarsynth.core.diffusion.models.compact import CompactDiffusionModel
from sarsynth.core.diffusion.speckle import SPECKLE_STATISTICS_SIZE
from sarsynth.core.geometry.box import Box

GROUND_LEVEL = 0.25  # root amplitude
TARGET_LEVEL = 0.75


@pytest.mark.parametrize(
    ("box_side", "required_guidance", "expected_scales", "expected_level"),
    [
        (64, 2, [2], TARGET_LEVEL),
        (64, 4, [2, 4], TARGET_LEVEL),
        (64, 99, [2, 4, 6], GROUND_LEVEL),
        (24, 4, [2], GROUND_LEVEL),
    ],
)
def test_only_an_empty_large_box_is_generated_again_with_stronger_guidance(
    monkeypatch, box_side, required_guidance, expected_scales, expected_level
):
    scales = []

    def sample_constant_image(model, level, conditioning, *, guidance, **options):
        scales.append(guidance)
        value = TARGET_LEVEL if guidance >= required_guidance else GROUND_LEVEL
        return np.full((1, *conditioning.channels.shape[2:]), value, np.float32)

    monkeypatch.setattr(large_targets, "sample_level", sample_constant_image)
    config = GeneratorConfig(base="compact", classes=["A330"], tags=[], prompt="tags", inputs="all")
    guide = large_targets.generate_insertion_guide(
        CompactDiffusionModel(config),
        np.full((128, 128), GROUND_LEVEL, np.float32),
        scene_boxes=[],
        new_boxes=[Box(64, 64, box_side, box_side, 0, "A330")],
        tags=(),
        speckle_statistics=np.zeros(SPECKLE_STATISTICS_SIZE, np.float32),
        noise_rng=torch.Generator(),
        steps=4,
        guidance=2,
        on_step=lambda: None,
    )
    assert scales == expected_scales
    assert guide.sqrt_amplitude[64, 64] == pytest.approx(expected_level)
