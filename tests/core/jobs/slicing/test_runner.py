"""Tests of the slicing job."""

from dataclasses import replace

import pytest

from sarsynth.core.data.class_table import ClassTable
from sarsynth.core.data.dataset import Dataset, Window
from sarsynth.core.geometry.box import Box
from sarsynth.core.jobs.slicing.runner import run_slicing
from sarsynth.core.jobs.slicing.spec import SlicingSpec
from tests.support.contexts import FakeJobContext
from tests.support.factories import create_speckle_image
from tests.support.samples import write_sample


def slice_dataset(directory, dataset, **options):
    spec = SlicingSpec(dataset_id="scenes", size=100, step=80, **options)
    return run_slicing(spec, FakeJobContext(directory, scenes=dataset)).dataset


def test_box_across_a_slice_edge_is_not_clipped_and_may_become_difficult(tmp_path):
    crossing_box = Box(101, 50, 40, 10, 0, "car")
    border_box = Box(0, 20, 40, 10, 0, "car")
    pixels = create_speckle_image(width=200, height=100)
    windows = (Window(90, 0, 110, 100, ("road",)),)
    boxes = (crossing_box, border_box)
    scene = write_sample(tmp_path, "s", pixels, boxes, split="val", windows=windows)
    first, second, last = slices = slice_dataset(tmp_path, Dataset([scene]))
    assert [sample.name for sample in slices] == ["s__0_0", "s__80_0", "s__100_0"]
    assert first.boxes == (replace(crossing_box, difficult=True), border_box)
    assert second.boxes == (crossing_box.translate(-80, 0),) and last.boxes[0].difficult
    assert (last.read_pixels() == pixels[:, 100:]).all()
    assert {sample.split for sample in slices} == {"val"}
    assert [sample.tags for sample in slices] == [(), ("road",), ("road",)]


@pytest.mark.parametrize("seed", range(4))
def test_overlapping_scenes_are_assigned_to_one_split(tmp_path, seed):
    scenes = []
    for group in range(3):
        pixels = create_speckle_image(width=300, height=260, level=60, seed=group)
        scenes += [write_sample(tmp_path, f"{group}-{x}", pixels[:, x : x + 260]) for x in (0, 40)]
    scenes.append(write_sample(tmp_path, "3", create_speckle_image(seed=9), boxes=None))
    slices = slice_dataset(tmp_path, Dataset(scenes), seed=seed)
    group_splits = {(sample.name[0], sample.split) for sample in slices}
    assert sorted(split for _, split in group_splits) == ["test", "train", "train", "val"]
    assert ("3", "train") in group_splits


def test_slicing_keeps_the_class_table(tmp_path):
    class_table = ClassTable(("ship", "bridge"), {"ship": 7, "bridge": 3})
    scene = write_sample(tmp_path, "a", create_speckle_image(), split="train")
    assert slice_dataset(tmp_path, Dataset([scene], class_table)).class_table == class_table
