"""Tests of the choice of a reference histogram."""

import numpy as np
import pytest

from sarsynth.core.curation.hsgagm import ReferenceHistograms
from sarsynth.core.geometry.box import Box
from tests.support.factories import create_speckle_image, measure_contrast
from tests.support.samples import create_checkerboard


@pytest.mark.parametrize(("mean", "expected_mean"), [(100, 10), (110, 20), (128, 20), (130, 60)])
def test_match_uses_the_nearest_standardized_mean(mean, expected_mean):
    # Standardized, the real means are -0.93, -0.46 and 1.39, and `mean` is -1, -0.5, 0.4 or 0.5.
    histograms = ReferenceHistograms.from_images(
        create_checkerboard(real_mean, 5) for real_mean in (10, 20, 60)
    )
    matched = histograms.match(create_checkerboard(mean, 30), set_mean=120, set_std=20)
    np.testing.assert_array_equal(matched, create_checkerboard(expected_mean, 5))


def test_choice_avoids_matching_a_target_to_a_background_histogram():
    ship = Box(48, 40, 40, 14, 30, "ship")
    histograms = ReferenceHistograms.from_images(
        [create_speckle_image(level=33, seed=1), create_speckle_image([ship], level=18, seed=2)]
    )
    pixels = create_speckle_image([ship], level=22, seed=3)
    assert measure_contrast(histograms.match(pixels, 0, 0, choice=0), ship) < 3
    assert measure_contrast(histograms.match(pixels, 0, 0, choice=0.9), ship) > 6
