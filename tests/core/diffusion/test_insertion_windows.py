"""Tests of insertion by windows."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sarsynth.core.data.dataset import Sample, SceneReference
from sarsynth.core.data.loader import load_dataset
from sarsynth.core.diffusion.card import STARTERS_DIRECTORY, GeneratorCard
from sarsynth.core.diffusion.insertion_windows import split_insertion
from sarsynth.core.diffusion.pipeline import DiffusionPipeline
from sarsynth.core.diffusion.sample_generator import SampleGenerator
from sarsynth.core.diffusion.slice_request import SliceRequest
from sarsynth.core.geometry.box import Box
from sarsynth.core.geometry.masks import render_box_mask
from tests.support.factories import create_speckle_image, measure_contrast, write_image

WIDTH, HEIGHT = 500, 333
SHIPS = (Box(60, 70, 30, 10, 20, "ship"), Box(400, 250, 30, 10, 20, "ship"))
BOXES = st.builds(
    Box,
    st.floats(0, WIDTH),
    st.floats(0, HEIGHT),
    st.floats(1, 200),
    st.floats(1, 40),
    st.floats(0, 180),
)


def build_request(boxes, x=0, y=0):
    return SliceRequest(WIDTH, HEIGHT, tuple(boxes), (), SceneReference("data", 0, "insert", x, y))


def resolve_request(boxes, real_boxes=()):
    sample = Sample("scene", Path(), WIDTH, HEIGHT, tuple(real_boxes))
    return build_request(boxes).resolve_scene(sample, np.zeros((HEIGHT, WIDTH), np.uint8))


@given(st.lists(BOXES, max_size=12), st.lists(BOXES, max_size=2), st.sampled_from([64, 512]))
def test_windows_generate_each_pixel_of_the_margins_exactly_once(boxes, real_boxes, min_side):
    request = resolve_request(boxes, real_boxes)
    parts = split_insertion(request, 0, min_side)
    counts = np.zeros((HEIGHT, WIDTH), np.uint8)
    for part in parts:
        is_pasted = np.zeros_like(counts)
        part.paste_into(is_pasted, np.ones((part.window.height, part.window.width), np.uint8))
        counts += is_pasted
    # A pixel whose coverage is zero up to rounding may fall on either side.
    assert counts.max() <= 1 and (counts != 1 - request.resolved_scene.keep_mask).sum() <= 2
    assert sum(len(part.request.boxes) for part in parts) == len(boxes)
    assert sum(part.window.width * part.window.height for part in parts) <= WIDTH * HEIGHT


def test_only_nearby_boxes_share_a_window():
    parts = split_insertion(resolve_request([*SHIPS, SHIPS[0].translate(0, 15)]), 7, 64)
    assert [len(part.request.boxes) for part in parts] == [2, 1]
    assert all(max(part.window.width, part.window.height) <= 96 for part in parts)
    assert len({part.seed for part in parts}) == 2


def test_resolve_scene_omits_pseudo_labels_and_distant_ignore_regions():
    near, far = ((5, 5), (30, 5), (5, 30)), ((900, 5), (930, 5), (900, 30))
    sample = Sample("scene", Path(), 1000, HEIGHT, SHIPS, unresolved=(near, far))
    pixels = np.zeros((HEIGHT, 1000), np.uint8)
    scene = build_request(()).resolve_scene(replace(sample, pseudo_labelled=True), pixels)
    assert (scene.all_boxes, scene.resolved_scene.ignore_regions) == ((), (near,))


@pytest.mark.parametrize("supports_batching", [False, True])
def test_insertions_into_a_large_scene_change_only_the_targets_and_decode_it_once(
    tmp_path, supports_batching
):
    scene_pixels = create_speckle_image(width=1500, height=1100)
    scene = Sample("scene", tmp_path / "scene.png", 1500, 1100, ())
    write_image(scene.image, scene_pixels)
    pipeline = DiffusionPipeline.load(STARTERS_DIRECTORY / "ships", torch.device("cpu"))
    pipeline.model.supports_batching = supports_batching
    generator = SampleGenerator(pipeline, "ships", 6, 2.5, lambda *_: scene)
    offsets = [(0, 0), (1000, 767)]
    requests = [(build_request(SHIPS, x, y), x) for x, y in offsets]
    samples = generator.generate_samples(
        requests, tmp_path, lambda: scene.image.unlink(missing_ok=True)
    )
    is_outside = render_box_mask(SHIPS, WIDTH, HEIGHT, 16) == 0
    for (x, y), sample in zip(offsets, samples, strict=True):
        pixels = sample.read_pixels()
        assert (pixels == scene_pixels[y : y + HEIGHT, x : x + WIDTH])[is_outside].all()
        assert sample.boxes == SHIPS
        assert min(measure_contrast(pixels, ship) for ship in SHIPS) > 1.5


def test_vehicles_inserted_into_open_ground_cast_long_shadows(tmp_path, real_data):
    mosaic = replace(load_dataset(real_data / "mstar").select_training().samples[0], boxes=())
    card = GeneratorCard.read(STARTERS_DIRECTORY / "vehicles")
    pipeline = DiffusionPipeline.load(STARTERS_DIRECTORY / "vehicles", torch.device("cpu"))
    generator = SampleGenerator(pipeline, "vehicles", card.steps, card.guidance, lambda *_: mosaic)
    scene = SceneReference("data", 0, "insert", 72, 66)  # between four of the mosaic's vehicles
    request = SliceRequest(112, 112, (Box(56, 62, 39, 20, 0, "vehicle"),), ("vehicle",), scene)
    samples = generator.generate_samples([(request, i) for i in range(4)], tmp_path, lambda: None)
    shadow = np.s_[34:42, 44:68]  # 10 to 18 pixels above the box
    background = request.resolve_scene(mosaic).resolved_scene.pixels[shadow].mean()
    assert np.mean([sample.read_pixels()[shadow] for sample in samples]) < 0.8 * background
