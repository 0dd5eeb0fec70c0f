"""Both stages of the sd base learn, with the real VAE and a tiny U-Net."""

import numpy as np
import pytest
import torch
from diffusers import AutoencoderKL

from sarsynth.core.diffusion.pipeline import DiffusionPipeline
from sarsynth.core.diffusion.slice_request import SliceRequest
from sarsynth.core.geometry.box import Box
from sarsynth.core.geometry.masks import render_box_mask
from tests.support.contexts import FakeJobContext, train_toy_generator
from tests.support.factories import create_speckle_image, format_dota_line, write_image, write_text
from tests.support.tiny_sd import create_tiny_pipeline

SIDE = 64  # pixels; the crop size of the tiny U-Net


def write_ship_dataset(directory):
    rng = np.random.default_rng(0)
    for index in range(32):
        box = Box(*rng.uniform(12, 52, 2).tolist(), 26, 16, rng.uniform(0, 180), "ship")
        pixels = create_speckle_image([box], SIDE, SIDE, seed=index)
        write_image(directory / f"images/{index}.png", pixels)
        write_text(directory / f"labelTxt/{index}.txt", format_dota_line(box))
    return directory


@pytest.mark.slow
def test_trained_model_draws_ships_in_their_boxes(tmp_path):
    start = create_tiny_pipeline()
    start.register_modules(vae=AutoencoderKL.from_pretrained("stabilityai/sd-vae-ft-mse"))
    start.save_pretrained(tmp_path / "sd")
    context = FakeJobContext(
        tmp_path, data=write_ship_dataset(tmp_path / "data"), sd=tmp_path / "sd"
    )
    directory = train_toy_generator(
        context, checkpoint="sd", scene_steps=300, box_steps=500, batch_size=8, learning_rate=3e-3
    )
    pipeline = DiffusionPipeline.load(directory, torch.device(context.device))

    corner_boxes = [Box(x, y, 26, 16, 30, "ship") for x in (17, 47) for y in (17, 47)]
    masks = [render_box_mask([box], SIDE, SIDE) > 0.5 for box in corner_boxes]
    for index, box in enumerate(corner_boxes):
        # One seed for all four, so that only the box can move the ship.
        pixels = pipeline.generate(SliceRequest(SIDE, SIDE, (box,)), 0, 25, 2.5)
        means = [pixels[mask].mean() for mask in masks]
        assert means[index] > 2 * np.delete(means, index).max(), means
