"""Tests of speckle statistics and speckle restoration."""

import cv2
import numpy as np
import pytest
from safetensors.numpy import load_file

from sarsynth.core.data.crops import from_sqrt_amplitude, to_sqrt_amplitude
from sarsynth.core.data.sharpness import compute_clarity
from sarsynth.core.diffusion.speckle import (
    SpeckleStatisticsTable,
    compute_speckle_statistics,
    restore_speckle,
)
from tests.support.factories import create_speckle_image

TABLE = SpeckleStatisticsTable(
    statistics=np.float32([[0], [1], [2]]),
    tag_flags=np.array([[1, 0, 0], [1, 1, 1], [0, 0, 1]], bool),
    area_fractions=np.float32([0.9, 0.01, 0.09]),
)


@pytest.fixture
def real_pixels():
    return cv2.GaussianBlur(create_speckle_image(level=50), (0, 0), 0.55)


def test_sample_statistics_uses_only_slices_with_the_most_matching_tags():
    rng = np.random.default_rng(0)
    tag_flags = np.array([1, 1, 0], bool)
    assert {TABLE.sample_statistics(tag_flags, rng).item() for _ in range(50)} == {1}


def test_table_is_saved_and_loaded_with_the_keys_of_the_model_format(tmp_path):
    path = tmp_path / "table.safetensors"
    TABLE.save(path)
    expected = {
        "values": TABLE.statistics,
        "tagged": TABLE.tag_flags,
        "shares": TABLE.area_fractions,
    }
    np.testing.assert_equal(load_file(path), expected)
    np.testing.assert_equal(vars(SpeckleStatisticsTable.load(path)), vars(TABLE))


def test_restore_speckle_recovers_the_clarity_of_a_blurred_slice(real_pixels):
    blurred = cv2.GaussianBlur(to_sqrt_amplitude(real_pixels), (0, 0), 1)
    statistics = compute_speckle_statistics(real_pixels)
    restored = from_sqrt_amplitude(restore_speckle(blurred, statistics, np.random.default_rng(0)))
    assert compute_clarity(restored) == pytest.approx(compute_clarity(real_pixels), rel=0.2)


def test_restore_speckle_leaves_a_sharp_slice_unchanged(real_pixels):
    statistics = compute_speckle_statistics(real_pixels)
    restored = restore_speckle(to_sqrt_amplitude(real_pixels), statistics, np.random.default_rng(0))
    np.testing.assert_array_equal(from_sqrt_amplitude(restored), real_pixels)
