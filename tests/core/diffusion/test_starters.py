"""Tests of the starter models, and of the package as users install it."""

import json
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from sarsynth.core.data.dataset import Sample, SceneReference
from sarsynth.core.data.loader import load_dataset
from sarsynth.core.data.sharpness import compute_clarity
from sarsynth.core.diffusion.card import STARTERS_DIRECTORY, GeneratorCard
from sarsynth.core.diffusion.pipeline import DiffusionPipeline
from sarsynth.core.diffusion.sample_generator import SampleGenerator
from sarsynth.core.diffusion.slice_request import SliceRequest
from sarsynth.core.geometry.box import Box
from sarsynth.core.geometry.masks import render_box_mask
from sarsynth.core.model_card import WEIGHTS_FILE
from sarsynth.core.storage.model_import import validate_model_directory
from tests.support.factories import measure_contrast, write_image
from tests.support.servers import SARSYNTH, build_environment

REPOSITORY_ROOT = Path(__file__).parents[3]
EXPECTED_TAGS = {
    "vehicles": ["building", "hill", "playground", "road", "tree", "vehicle"],
    "ships": ["coast", "harbor", "sea"],
}
SCENE_SIDE = 128
SHIP = Box(64, 64, 60, 16, 30, "ship")


@cache
def load_starter(starter):
    return DiffusionPipeline.load(STARTERS_DIRECTORY / starter, torch.device("cpu"))


def generate_slice(starter, request, seed):
    card = GeneratorCard.read(STARTERS_DIRECTORY / starter)
    return load_starter(starter).generate(request, seed, card.steps, card.guidance)


def generate_in_scene(directory, scene_pixels, use, real_boxes=(), new_boxes=()):
    """Return two slices that use `scene_pixels`, as 2 x height x width."""
    write_image(directory / "sea.png", scene_pixels)
    scene = Sample("sea", directory / "sea.png", SCENE_SIDE, SCENE_SIDE, real_boxes)
    generator = SampleGenerator(
        load_starter("ships"), "ships", steps=4, guidance=2, get_sample=lambda *_: scene
    )
    reference = SceneReference("data", 0, use)
    request = SliceRequest(SCENE_SIDE, SCENE_SIDE, new_boxes, ("sea",), reference)
    samples = generator.generate_samples([(request, 0), (request, 1)], directory, lambda: None)
    return np.array([sample.read_pixels() for sample in samples])


def build_ring_mask(margin):
    """Return the pixels between `margin` and `margin` + 1 pixels outside SHIP."""
    outer = render_box_mask([SHIP], SCENE_SIDE, SCENE_SIDE, margin + 1)
    inner = render_box_mask([SHIP], SCENE_SIDE, SCENE_SIDE, margin)
    return outer - inner > 0.5


def compute_median_relative_clarity(images):
    return np.median([compute_clarity(pixels) / pixels.mean() ** 2 for pixels in images])


def assert_example_generates_its_boxes(name, directory, command):
    request_path = REPOSITORY_ROOT / "examples" / name
    subprocess.run(
        [*command, "generate", request_path, "--out", "out"],
        env=build_environment(directory / "home"),
        cwd=directory,
        check=True,
    )
    request = json.loads(request_path.read_text())
    expected_counts = [len(layout["boxes"]) for layout in request.get("layouts", [request])]
    box_counts = [len(sample.boxes) for sample in load_dataset(directory / "out")]
    assert box_counts == np.repeat(expected_counts, request["count"]).tolist()


@pytest.mark.parametrize("starter", EXPECTED_TAGS)
def test_starter_is_a_small_fp16_model_with_a_card(starter):
    directory = validate_model_directory(STARTERS_DIRECTORY / starter)
    assert sum(file.stat().st_size for file in directory.iterdir()) <= 10_000_000
    assert {tensor.dtype for tensor in load_file(directory / WEIGHTS_FILE).values()} == {torch.half}
    card = GeneratorCard.read(directory)
    assert card.tags == EXPECTED_TAGS[starter]
    assert card.quality


@pytest.mark.parametrize("angle_deg", range(0, 180, 30))
def test_ships_starter_aligns_a_ship_with_its_box(angle_deg):
    box = Box(96, 96, 70, 20, angle_deg, "ship")
    perpendicular_box = Box(96, 96, 70, 20, angle_deg + 90, "ship")
    pixels = generate_slice("ships", SliceRequest(192, 192, (box,), ("sea",)), seed=angle_deg)
    assert measure_contrast(pixels, box) > 1.5 * max(1, measure_contrast(pixels, perpendicular_box))


@pytest.mark.parametrize(("level", "look_count"), [(25, 1), (120, 60), (170, 200)])
def test_inserted_ship_has_no_seam_around_it(tmp_path, level, look_count):
    intensity = np.random.default_rng(0).gamma(look_count, 1 / look_count, (SCENE_SIDE, SCENE_SIDE))
    scene_pixels = (level * np.sqrt(intensity)).astype(np.uint8)
    images = generate_in_scene(tmp_path, scene_pixels, "insert", new_boxes=(SHIP,))
    assert min(measure_contrast(pixels, SHIP) for pixels in images) > 1.15
    for margin in range(-2, 12):
        ring = build_ring_mask(margin)
        ratio = images[:, ring].mean() / scene_pixels[ring].mean()
        # The ship's own returns may brighten the first pixels outside its box.
        assert ratio > 0.97 and (margin < 4 or ratio < 1.03), margin


def test_repainted_background_has_no_seam_around_a_ship(tmp_path):
    amplitude = np.random.default_rng(0).normal(150, 6, (SCENE_SIDE, SCENE_SIDE))
    amplitude += 100 * render_box_mask([SHIP], SCENE_SIDE, SCENE_SIDE, -2)
    scene_pixels = amplitude.clip(0, 255).astype(np.uint8)
    images = generate_in_scene(tmp_path, scene_pixels, "repaint", real_boxes=(SHIP,))
    ring_means = np.array([images[:, build_ring_mask(margin)].mean() for margin in range(16)])
    assert ring_means[:10] == pytest.approx(150, rel=0.07)
    # Further out, the level may drift toward the generated one, but without a step.
    assert np.abs(np.diff(ring_means)).max() < 0.03 * 150


def test_vehicles_starter_matches_the_speckle_of_real_urban_slices(real_data):
    real_samples = load_dataset(real_data / "minisar").select_split("val")
    expected = compute_median_relative_clarity(sample.read_pixels() for sample in real_samples)
    request = SliceRequest(192, 192, tags=("road", "tree"))
    images = [generate_slice("vehicles", request, seed) for seed in range(5)]
    assert 0.7 < compute_median_relative_clarity(images) / expected < 1.4


@pytest.mark.parametrize(
    "name", ["vehicles.json", pytest.param("ships.json", marks=pytest.mark.slow)]
)
def test_example_runs_in_an_empty_home_directory(name, tmp_path):
    assert_example_generates_its_boxes(name, tmp_path, SARSYNTH)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_package_runs_an_example(source, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    pip = tmp_path / "venv/bin/pip"
    package = f"git+{REPOSITORY_ROOT.as_uri()}"
    if source == "wheel":
        command = [pip, "wheel", "-q", "--no-deps", "-w", tmp_path, REPOSITORY_ROOT]
        subprocess.run(command, check=True)
        (package,) = tmp_path.glob("*.whl")
    subprocess.run([pip, "install", "-q", "--no-compile", package], check=True)
    assert_example_generates_its_boxes("vehicles.json", tmp_path, [tmp_path / "venv/bin/sarsynth"])
