"""Tests of histogram matching."""

import numpy as np

from sarsynth.core.data.histograms import compute_histogram, match_histogram
from tests.support.factories import create_speckle_image


def test_matching_gives_each_pixel_the_reference_level_of_the_same_rank():
    pixels = np.array([[40, 10], [30, 20]], np.uint8)
    reference = np.array([[3, 200], [90, 7]], np.uint8)
    matched = match_histogram(pixels, compute_histogram(reference))
    np.testing.assert_array_equal(matched, [[200, 3], [90, 7]])


def test_matching_an_image_to_its_own_histogram_is_the_identity():
    pixels = create_speckle_image()
    np.testing.assert_array_equal(match_histogram(pixels, compute_histogram(pixels)), pixels)
