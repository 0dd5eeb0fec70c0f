"""Tests of the positions and backgrounds of `inserted` layouts."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import shapely

from sarsynth.core.data.dataset import Dataset, Sample
from sarsynth.core.diffusion.layout_sampler import LayoutSampler
from sarsynth.core.geometry.box import Box
from sarsynth.core.geometry.masks import render_box_mask
from tests.support.factories import write_image

SIDE = 400
COAST_X = 200  # water is to its left
WATER_LEVEL = 20
LAND_LEVEL = 90
LAKE = np.s_[40:140, 280:380]
ANCHORED_SHIPS = (Box(60, 60, 40, 12, 30, "ship"), Box(100, 300, 40, 12, 120, "ship"))


def write_sample(path, boxes, coast_x=COAST_X, side=SIDE):
    """Write a coast with an inland lake, and with a bright target in each of `boxes`."""
    levels = np.full((side, side), WATER_LEVEL)
    levels[:, coast_x:] = LAND_LEVEL
    levels[LAKE] = WATER_LEVEL
    levels[render_box_mask(boxes, side, side) > 0.5] = 240
    speckle = np.sqrt(np.random.default_rng(0).gamma(4, 1 / 4, levels.shape))
    write_image(path, (levels * speckle).clip(0, 255).astype(np.uint8))
    return Sample(path.stem, path, side, side, tuple(boxes))


def sample_insertions(samples, count=30, pseudo_labels=None):
    sampler = LayoutSampler(Dataset(samples), "data", "training", 0, ["inserted"], pseudo_labels)
    return [sampler.sample_layout(index) for index in range(count)]


def sample_boxes(samples):
    return [box for layout in sample_insertions(samples) for box in layout.boxes]


def measure_gap(box, others):
    polygon = shapely.Polygon(box.corners)
    return min(polygon.distance(shapely.Polygon(other.corners)) for other in others)


def test_constructor_reads_no_image():
    dataset = Dataset([Sample("port", Path("missing.png"), SIDE, SIDE, ANCHORED_SHIPS)])
    sampler = LayoutSampler(dataset, "data", "training", 0, ["inserted"])
    with pytest.raises(FileNotFoundError):
        sampler.sample_layout(0)


def test_ships_are_on_the_sea_of_annotated_and_target_free_images(tmp_path):
    layouts = sample_insertions(
        [
            write_sample(tmp_path / "port.png", ANCHORED_SHIPS),
            write_sample(tmp_path / "coast.png", ()),
            write_sample(tmp_path / "inland.png", (), coast_x=0),
        ]
    )
    assert {layout.scene.sample for layout in layouts} == {0, 1}
    assert max(box.corners[:, 0].max() for item in layouts for box in item.boxes) < COAST_X + 8


def test_each_class_stays_on_its_own_ground(tmp_path):
    cars = [Box(300, y, 30, 14, 10, "car") for y in (230, 330)]
    boxes = sample_boxes([write_sample(tmp_path / "port.png", [*ANCHORED_SHIPS, *cars])])
    assert {(box.label, box.cx < COAST_X) for box in boxes} == {("ship", True), ("car", False)}


@pytest.mark.parametrize(("is_moored", "angle_deg"), [(False, 88), (True, 88), (True, 90)])
def test_ships_lie_along_the_quay_if_the_annotated_ones_do(tmp_path, is_moored, angle_deg):
    ships = [
        Box(COAST_X - (8 if is_moored else 90), y, 40, 12, angle_deg, "ship") for y in (60, 340)
    ]
    boxes = sample_boxes([write_sample(tmp_path / "port.png", ships)])
    moored_fraction = np.mean(
        [box.cx > COAST_X - 16 and abs(math.cos(box.heading_rad)) < 0.2 for box in boxes]
    )
    assert moored_fraction > 0.8 if is_moored else moored_fraction < 0.15


@pytest.mark.parametrize("step", [(0, 15), (43, 0)], ids=["abreast", "in_line"])
def test_new_boxes_continue_annotated_rows(tmp_path, step):
    row = [Box(75 + step[0] * i, 200 + step[1] * i, 40, 12, 0, "ship") for i in range(2)]
    for layout in sample_insertions([write_sample(tmp_path / "port.png", row)], count=10):
        box = layout.boxes[0]
        assert measure_gap(box, row) == pytest.approx(3) and box.angle_deg == 0
        assert box.cx == 75 if step[1] else box.cy == 200


def test_unlabelled_backgrounds_exclude_pseudo_labels_and_undetected_targets(tmp_path):
    undetected, faint = Box(500, 500, 20, 8, 0, "ship"), Box(100, 100, 30, 10, 0, "ship", True)
    unlabelled = replace(write_sample(tmp_path / "sea.png", [undetected], 640, 640), boxes=None)
    samples = [write_sample(tmp_path / "port.png", ANCHORED_SHIPS), unlabelled, unlabelled]
    layouts = sample_insertions(samples, pseudo_labels={1: (faint,)})
    assert {layout.scene.sample for layout in layouts} == {0, 1}
    for layout in (layout for layout in layouts if layout.scene.sample == 1):
        size = layout.width, layout.height
        for target in (undetected, faint):
            assert not target.translate(-layout.scene.x, -layout.scene.y).intersects_image(*size)
        assert all(((box.corners >= 0) & (box.corners <= size)).all() for box in layout.boxes)
        assert layout.resolve_scene(unlabelled).all_boxes == layout.boxes


def test_a_layout_does_not_depend_on_the_layouts_sampled_before_it(tmp_path):
    samples = [write_sample(tmp_path / "port.png", ANCHORED_SHIPS)]
    sampler = LayoutSampler(Dataset(samples), "data", "training", 0, ["inserted"])
    assert sampler.sample_layout(4) == sample_insertions(samples, count=5)[4]
