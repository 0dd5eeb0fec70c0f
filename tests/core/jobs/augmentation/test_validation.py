"""Tests of an augmentation's default candidate sources."""

from pathlib import Path

import pytest

from sarsynth.core.data.dataset import Dataset, Sample
from sarsynth.core.diffusion.card import GeneratorConfig
from sarsynth.core.geometry.box import Box
from sarsynth.core.jobs.augmentation.spec import AugmentationSpec
from sarsynth.core.jobs.augmentation.validation import resolve_sources

GENERATOR = GeneratorConfig(base="compact", classes=["ship"], tags=[], prompt="tags", inputs="all")
SLICE = Sample("slice", Path(), 300, 200, (Box(90, 60, 45, 20, 80, "ship"),))
SPEC = AugmentationSpec(dataset_id="data")


@pytest.mark.parametrize("scene_boxes", [None, (), SLICE.boxes])
def test_default_sources_include_insertion_for_a_large_scene(scene_boxes):
    dataset = Dataset([SLICE, Sample("scene", Path(), 5000, 5000, scene_boxes)])
    assert "inserted" in resolve_sources(SPEC, dataset, GENERATOR)


def test_default_sources_omit_insertion_when_no_slice_has_a_free_area():
    dataset = Dataset([Sample("slice", Path(), 64, 64, (Box(32, 32, 56, 56, 10, "ship"),))])
    assert resolve_sources(SPEC, dataset, GENERATOR) == ("generated",)
