"""Tests of the sampling of layouts from a dataset."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sarsynth.core.data.dataset import Dataset, Sample
from sarsynth.core.diffusion.layout_sampler import LayoutSampler
from sarsynth.core.errors import InputError
from sarsynth.core.geometry.box import Box
from sarsynth.core.geometry.iou import compute_iou_matrix
from tests.support.factories import create_speckle_image, write_image

IOU_TOLERANCE = 1e-9  # the IoU of disjoint boxes is zero only up to rounding
CARS = tuple(Box(40 + 30 * index, 60, 45, 20, 80, "car") for index in range(5))
DIFFICULT_CAR = Box(9, 9, 9, 9, 0, "car", difficult=True)
HELD_OUT_BOX = Box(50, 50, 99, 99, 0, "held_out")
DATASET = Dataset(
    [
        Sample("cars", Path(), 300, 200, (*CARS, DIFFICULT_CAR), ("road",)),
        Sample("scene", Path(), 2000, 1500, (Box(1900, 1450, 50, 20, 0, "car"),), split="train"),
        Sample("empty", Path(), 300, 200, ()),
        Sample("unlabelled", Path(), 320, 200),
        Sample("val", Path(), 333, 200, (HELD_OUT_BOX,), split="val"),
        Sample("test", Path(), 333, 200, (HELD_OUT_BOX,), split="test"),
    ]
)
FULL_SAMPLE = Sample("full", Path(), 64, 64, (Box(32, 32, 56, 56, 10, "car"),))


@pytest.fixture(scope="module")
def add_images(tmp_path_factory):
    """Return a function that gives a dataset the images that `inserted` layouts read."""
    directory = tmp_path_factory.mktemp("images")

    def add_dataset_images(dataset):
        samples = []
        for sample in dataset:
            path = directory / f"{hash((sample.width, sample.height, sample.boxes))}.png"
            if not path.exists():
                boxes = sample.boxes or ()
                write_image(path, create_speckle_image(boxes, sample.width, sample.height))
            samples.append(replace(sample, image=path))
        return Dataset(samples)

    return add_dataset_images


def sample_layouts(count, dataset=DATASET, kind="training", sources=("generated",), seed=0):
    sampler = LayoutSampler(dataset, "data", kind, seed, sources)
    return [sampler.sample_layout(index) for index in range(count)]


def test_training_layouts_are_the_non_difficult_boxes_and_then_their_mirror_images():
    layouts = sample_layouts(4)
    cars, tile = sorted(layouts[:2], key=lambda layout: layout.width)
    assert (cars.boxes, cars.tags) == (CARS, ("road",))
    assert (tile.width, tile.height, tile.boxes) == (512, 512, (Box(412, 462, 50, 20, 0, "car"),))
    assert {layout.boxes[0].cx for layout in layouts[2:]} == {260, 100}


@given(st.integers(0, 2**48), st.integers(0, 10**5))
def test_fresh_boxes_resemble_training_boxes_and_are_disjoint_inside_the_slice(seed, index):
    layout = LayoutSampler(DATASET, "data", "fresh", seed).sample_layout(index)
    assert len(layout.boxes) in (1, 5)
    assert not set(layout.boxes) & set(CARS)
    ious = compute_iou_matrix(layout.boxes, layout.boxes)
    np.testing.assert_allclose(ious, np.eye(len(layout.boxes)), rtol=1e-4, atol=IOU_TOLERANCE)
    for box in layout.boxes:
        assert box.label == "car"
        assert 25 < box.w < 85
        assert (box.corners > -1e-6).all()
        assert (box.corners < (layout.width, layout.height)).all()


def test_filling_layouts_have_the_headings_sizes_and_box_counts_that_the_dataset_lacks():
    layouts = sample_layouts(200, kind="filling")
    boxes = [box for layout in layouts for box in layout.boxes]
    heading_counts = np.bincount([int(box.angle_deg % 180 // 15) for box in boxes])
    assert heading_counts[CARS[0].angle_deg // 15] < np.median(heading_counts) / 2
    assert heading_counts.min() > 0
    assert min(box.w for box in boxes) < 33
    assert max(box.w for box in boxes) > 65
    assert max(len(layout.boxes) for layout in layouts) > 8


@pytest.mark.parametrize("source", ["inserted", "repainted", "guided"])
def test_sample_layout_keeps_pixels_only_from_labeled_training_samples(add_images, source):
    pseudo_labels = {3: (Box(100, 100, 40, 20, 0, "car"),)}
    sampler = LayoutSampler(add_images(DATASET), "data", "training", 0, [source], pseudo_labels)
    for layout in map(sampler.sample_layout, range(25)):
        sample = DATASET.all_samples[layout.scene.sample]
        assert not sample.is_held_out
        assert sample.boxes is not None or source == "guided"
        if source == "inserted":
            real_boxes = [box.translate(-layout.scene.x, -layout.scene.y) for box in sample.boxes]
            assert layout.boxes
            assert (compute_iou_matrix(layout.boxes, real_boxes) < IOU_TOLERANCE).all()


def test_clutter_layouts_have_neither_boxes_nor_a_scene():
    for layout in sample_layouts(25, sources=["clutter"]):
        assert layout.clutter and not layout.boxes and layout.scene is None


@pytest.mark.parametrize("kind", ["training", "fresh", "filling"])
@pytest.mark.parametrize("source", ["generated", "guided", "inserted"])
def test_sample_layout_gives_horizontal_boxes_for_a_horizontal_dataset(add_images, kind, source):
    real_boxes = (Box(50, 50, 45, 20, 0, "car"), Box(150, 90, 18, 40, 0, "car"))
    rotated_val = Sample("val", Path(), 300, 200, CARS, split="val")
    dataset = Dataset([Sample("cars", Path(), 300, 200, real_boxes), rotated_val])
    layouts = sample_layouts(30, add_images(dataset), kind, [source])
    boxes = [box for layout in layouts for box in layout.boxes]
    assert {round(box.angle_deg, 6) % 180 for box in boxes} == {0}
    assert {box.w > box.h for box in boxes} == {True, False}
    for layout in layouts:
        assert (np.triu(compute_iou_matrix(layout.boxes, layout.boxes), 1) < IOU_TOLERANCE).all()


@pytest.mark.parametrize("full_count", [1, 200])
def test_inserted_layouts_always_have_a_new_box(add_images, full_count):
    dataset = Dataset([*[FULL_SAMPLE] * full_count, Sample("empty", Path(), 128, 128, ())])
    for layout in sample_layouts(4, add_images(dataset), sources=["inserted"]):
        assert layout.boxes
        assert layout.scene.sample == full_count


def test_layout_sampler_rejects_inserted_when_no_slice_has_a_free_area():
    with pytest.raises(InputError, match="free area"):
        LayoutSampler(Dataset([FULL_SAMPLE]), "data", "training", 0, ["generated", "inserted"])


def test_layout_sampler_names_the_requirements_of_a_source_that_has_no_slice():
    dataset = Dataset([Sample("chip", Path(), 32, 32, (Box(16, 16, 10, 5, 0, "car"),))])
    with pytest.raises(InputError, match="`guided` needs a training slice with a box and sides"):
        LayoutSampler(dataset, "data", "training", 0, ["guided"])


@pytest.mark.parametrize("count", [1, 2, 7])
@pytest.mark.parametrize("seed", range(3))
def test_compute_bounds_matches_the_sampled_layouts(count, seed):
    layouts = sample_layouts(count, seed=seed)
    bounds = LayoutSampler(DATASET, "data", "training", seed).compute_bounds(count)
    assert bounds.width == max(layout.width for layout in layouts)
    assert bounds.height == max(layout.height for layout in layouts)
    assert bounds.box_count == max(len(layout.boxes) for layout in layouts)
    assert bounds.total_box_count == sum(len(layout.boxes) for layout in layouts)


@pytest.mark.parametrize(
    ("kind", "source"),
    [
        ("training", "generated"),
        ("fresh", "generated"),
        ("filling", "generated"),
        ("training", "inserted"),
    ],
)
def test_class_weights_multiply_the_annotated_frequencies(add_images, kind, source):
    bus, van = Box(150, 150, 45, 20, 0, "bus"), Box(50, 150, 45, 20, 0, "van")
    annotations = [(*CARS, bus), CARS, (van,)]
    dataset = add_images(Sample("cars", Path(), 300, 300, boxes) for boxes in annotations)
    sampler = LayoutSampler(dataset, "data", kind, 0, [source], class_weights={"bus": 10, "van": 0})
    labels = [box.label for index in range(300) for box in sampler.sample_layout(index).boxes]
    assert "van" not in labels
    assert labels.count("bus") / len(labels) == pytest.approx(0.5, abs=0.06)


def test_max_inserted_boxes_bounds_the_new_boxes_of_a_layout(add_images):
    dataset = add_images(DATASET)
    sampler = LayoutSampler(dataset, "data", "training", 0, ["inserted"], max_inserted_boxes=2)
    assert {len(sampler.sample_layout(index).boxes) for index in range(30)} == {1, 2}
