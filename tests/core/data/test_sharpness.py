"""Tests of the clarity score."""

import numpy as np
import pytest

from sarsynth.core.data.sharpness import compute_clarity
from tests.support.factories import create_speckle_image


def test_clarity_of_an_impulse_equals_its_closed_form():
    pixels = np.zeros((5, 5), np.uint8)
    pixels[2, 2] = 250
    # The Laplacian is -1000 once and 250 four times; its mean is 0.
    assert compute_clarity(pixels) == pytest.approx((1000**2 + 4 * 250**2) / 25)


def test_clarity_equals_the_variance_of_the_laplacian():
    pixels = create_speckle_image(level=90)
    padded = np.pad(pixels.astype(float), 1, mode="reflect")
    neighbor_sum = padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]
    laplacian = neighbor_sum - 4 * padded[1:-1, 1:-1]
    assert compute_clarity(pixels) == pytest.approx(laplacian.var())
