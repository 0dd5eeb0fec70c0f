"""Slicing drops slices that have nearly no data."""

import numpy as np
import pytest

from sarsynth.core.data.dataset import Dataset, Sample
from sarsynth.core.errors import InputError
from sarsynth.core.geometry.box import Box
from sarsynth.core.jobs.slicing.runner import run_slicing
from sarsynth.core.jobs.slicing.spec import SlicingSpec
from tests.support.contexts import FakeJobContext
from tests.support.factories import create_speckle_image, write_image


def slice_image(directory, pixels, boxes=(), **options):
    write_image(directory / "a.png", pixels)
    dataset = Dataset([Sample("a", directory / "a.png", *pixels.shape[::-1], boxes)])
    spec = SlicingSpec(dataset_id="d", size=256, step=256, **options)
    return run_slicing(spec, FakeJobContext(directory, d=dataset))


def test_slices_outside_the_swath_are_dropped_unless_they_have_a_box(tmp_path):
    pixels = create_speckle_image(width=1024, height=256)
    pixels[:, 266:] = 0
    boxes = (Box(900, 100, 30, 10),)
    output = slice_image(tmp_path, pixels, boxes)
    assert [sample.name for sample in output.dataset] == ["a__0_0", "a__768_0"]
    assert (output.summary.slices, output.summary.no_data_slices) == (2, 2)
    assert len(slice_image(tmp_path, pixels, boxes, max_no_data_share=1).dataset) == 4


def test_dark_water_is_not_missing_data(tmp_path):
    pixels = create_speckle_image(width=256, height=256)
    pixels[pixels < 60] = 0
    assert np.mean(pixels == 0) > 0.95
    assert slice_image(tmp_path, pixels).summary.no_data_slices == 0


def test_slicing_fails_if_no_slice_has_data(tmp_path):
    with pytest.raises(InputError, match="max_no_data_share"):
        slice_image(tmp_path, np.zeros((256, 300), np.uint8))
