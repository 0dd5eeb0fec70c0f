"""Tests of insertion with the `sd` base, on a small random checkpoint."""

from sarsynth.core.data.dataset import Sample, SceneReference
from sarsynth.core.data.slices import Slice
from sarsynth.core.diffusion.card import GeneratorConfig
from sarsynth.core.diffusion.models.stable_diffusion import StableDiffusion
from sarsynth.core.diffusion.pipeline import DiffusionPipeline
from sarsynth.core.diffusion.sample_generator import SampleGenerator
from sarsynth.core.diffusion.slice_request import SliceRequest
from sarsynth.core.diffusion.speckle import SpeckleStatisticsTable
from sarsynth.core.geometry.box import Box
from sarsynth.core.geometry.masks import render_box_mask
from tests.support.factories import create_speckle_image, write_image
from tests.support.tiny_sd import create_tiny_pipeline


def test_sd_insertion_changes_each_box_and_nothing_beyond_the_margins(tmp_path):
    config = GeneratorConfig(base="sd", prompt="tags", inputs="all", classes=["ship"], tags=[])
    create_tiny_pipeline().save_pretrained(tmp_path / "sd")
    model = StableDiffusion.from_checkpoint(tmp_path / "sd", config)
    model.begin_stage("boxes")
    model.prepare_for_sampling()
    pixels = create_speckle_image(width=301, height=203)
    scene = Sample("scene", tmp_path / "scene.png", 301, 203, ())
    write_image(scene.image, pixels)
    table = SpeckleStatisticsTable.from_slices([Slice(pixels, (), (), ())], [])
    generator = SampleGenerator(DiffusionPipeline(model, table), "sd", 2, 2, lambda *_: scene)
    ships = Box(40, 40, 24, 8, 0, "ship"), Box(280, 180, 24, 8, 0, "ship")
    request = SliceRequest(301, 203, ships, (), SceneReference("data", 0, "insert"))
    (sample,) = generator.generate_samples([(request, 0)], tmp_path, lambda: None)
    is_changed = sample.read_pixels() != pixels
    assert not is_changed[render_box_mask(ships, 301, 203, 12) == 0].any()
    for ship in ships:
        assert is_changed[render_box_mask([ship], 301, 203, -2) == 1].mean() > 0.8
