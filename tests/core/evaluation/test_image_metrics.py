"""Tests of the image-level quality metrics."""

import cv2
import numpy as np
import pytest

from sarsynth.core.evaluation.image_metrics import (
    compute_enl,
    compute_frechet_distance,
    compute_power_spectrum,
    extract_homogeneous_patches,
)


def create_multilook_speckle(look_count):
    intensity = np.random.default_rng(0).gamma(look_count, 1 / look_count, (256, 256))
    return np.rint(60 * np.sqrt(intensity)).astype(np.uint8)


@pytest.mark.parametrize("look_count", [1, 4])
def test_enl_recovers_look_count(look_count):
    patches = extract_homogeneous_patches([create_multilook_speckle(look_count)])
    assert compute_enl(patches) == pytest.approx(look_count, rel=0.1)


@pytest.mark.parametrize("look_count", [1, 4])
def test_power_spectrum_is_flat_for_white_speckle_and_falls_after_blur(look_count):
    pixels = create_multilook_speckle(look_count)
    spectrum = compute_power_spectrum(extract_homogeneous_patches([pixels]))
    assert np.abs(spectrum[4:]).max() < 0.7
    blurred_patches = extract_homogeneous_patches([cv2.blur(pixels, (3, 3))])
    assert compute_power_spectrum(blurred_patches)[-1] < -3


def test_frechet_distance_matches_closed_form_for_gaussians():
    features = np.random.default_rng(0).normal(size=(20_000, 3))
    assert compute_frechet_distance(features, features) == pytest.approx(0, abs=1e-6)
    # The means differ by 3, and the standard deviations by 1 in each of 3 dimensions.
    expected = pytest.approx(3**2 + 3, rel=0.03)
    assert compute_frechet_distance(features, 2 * features + (3, 0, 0)) == expected
