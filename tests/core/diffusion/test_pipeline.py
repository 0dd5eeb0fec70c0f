"""Tests of the sampling pipeline, with a small trained model."""

import math

import numpy as np
import pytest
import torch

from sarsynth.core.data.dataset import SceneReference
from sarsynth.core.diffusion.pipeline import DiffusionPipeline
from sarsynth.core.diffusion.slice_request import ResolvedScene, SliceRequest
from sarsynth.core.errors import ModelError
from sarsynth.core.geometry.box import Box
from tests.support.factories import create_speckle_image, measure_contrast

EMPTY_REQUEST = SliceRequest(64, 64)


@pytest.fixture
def pipeline(toy_model):
    return DiffusionPipeline.load(toy_model, torch.device("cpu"))


@pytest.mark.parametrize("angle_deg", [0, 45, 90, 135])
def test_generate_puts_a_target_in_the_box(pipeline, angle_deg):
    box = Box(70, 40, 30, 12, angle_deg, "ship")
    pixels = pipeline.generate(SliceRequest(101, 83, (box,)), seed=1, steps=12, guidance=1)
    assert measure_contrast(pixels, box) > 1.8


@pytest.mark.parametrize(("width", "height"), [(64, 64), (65, 127), (2048, 67)])
def test_generate_returns_the_requested_size(pipeline, width, height):
    inner_box = Box(40, 44, 30, 12, 60, "ship")
    edge_box = Box(width, 3, 30, 12, 20, "buoy")
    for boxes in ((), (inner_box, edge_box)):
        pixels = pipeline.generate(SliceRequest(width, height, boxes), seed=0, steps=2, guidance=2)
        assert pixels.shape == (height, width)


def test_generate_is_determined_by_the_seed(pipeline):
    first, other, repeated = (
        pipeline.generate(EMPTY_REQUEST, seed, steps=4, guidance=2) for seed in (1, 2, 1)
    )
    np.testing.assert_array_equal(repeated, first)
    assert (first != other).mean() > 0.5


@pytest.mark.parametrize("seed", range(3))
def test_resolve_tags_returns_tags_that_reproduce_the_slice(pipeline, seed):
    tags = pipeline.resolve_tags(EMPTY_REQUEST, seed)
    assert tags in (("calm",), ("rough",))
    expected = pipeline.generate(EMPTY_REQUEST, seed, steps=3, guidance=1)
    actual = pipeline.generate(SliceRequest(64, 64, tags=tags), seed, steps=3, guidance=1)
    np.testing.assert_array_equal(actual, expected)


def test_generate_preserves_only_the_pixels_in_the_keep_mask(pipeline):
    scene_pixels = create_speckle_image(width=70, height=66)
    keep_mask = np.zeros((66, 70), np.float32)
    keep_mask[:, :30] = 1
    request = SliceRequest(70, 66, resolved_scene=ResolvedScene(scene_pixels, keep_mask))
    pixels = pipeline.generate(request, seed=0, steps=4, guidance=1)
    np.testing.assert_array_equal(pixels[:, :30], scene_pixels[:, :30])
    assert (pixels[:, 30:] != scene_pixels[:, 30:]).mean() > 0.5


def test_generate_rejects_an_unresolved_scene(pipeline):
    request = SliceRequest(64, 64, scene=SceneReference("data", 0, "guide"))
    with pytest.raises(ValueError, match="not resolved"):
        pipeline.generate(request, seed=0, steps=1, guidance=1)


@pytest.mark.parametrize(("output_bias", "message"), [(math.nan, "NaN"), (-1e4, "blank")])
def test_generate_raises_on_invalid_output(pipeline, output_bias, message):
    pipeline.model.detail.unet.write.bias.fill_(output_bias)
    with pytest.raises(ModelError, match=message):
        pipeline.generate(EMPTY_REQUEST, seed=0, steps=1, guidance=1)
