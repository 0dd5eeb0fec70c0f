"""Conversion of pixel values deeper than 8 bits to amplitude, and of amplitude to gray levels."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from sarsynth.core.geometry.masks import FloatImage

Radiometry = Literal["amplitude", "intensity", "db"]

# Values in these ranges mark missing data even if the file does not declare them.
_MAX_NEGATIVE_NO_DATA_VALUE = -9999
_MIN_POSITIVE_NO_DATA_VALUE = 1e38  # the usual marker is 3.4e38, the largest float32
_MAX_DECIBELS = 200


def convert_to_amplitude(
    values: NDArray[Any], radiometry: Radiometry, no_data_mask: NDArray[np.bool_] | None = None
) -> FloatImage:
    """Return `values` as amplitudes, with 0 for missing data.

    Intensity is the square of amplitude, and decibels are 20 log10(amplitude). The amplitude of a
    complex value is its modulus, whatever `radiometry` is. Negative amplitudes and intensities
    keep their sign, so that the caller can detect decibels.

    Raises:
        ValueError: `radiometry` is `db`, and a value is too large to be in decibels.
    """
    is_complex = np.iscomplexobj(values)
    with np.errstate(over="ignore"):
        amplitude = (np.abs(values) if is_complex else values).astype(np.float32)
    # NaN fails both comparisons.
    is_valid = (amplitude > _MAX_NEGATIVE_NO_DATA_VALUE) & (amplitude < _MIN_POSITIVE_NO_DATA_VALUE)
    if no_data_mask is not None:
        is_valid &= ~no_data_mask
    amplitude[~is_valid] = 0
    if is_complex or radiometry == "amplitude":
        return amplitude
    if radiometry == "intensity":
        return np.copysign(np.sqrt(np.abs(amplitude)), amplitude)

    if (maximum := amplitude.max(initial=0)) > _MAX_DECIBELS:
        raise ValueError(
            f"has the value {maximum:g}, but decibels are at most {_MAX_DECIBELS}; "
            "set `--radiometry` to amplitude or intensity"
        )
    if values.dtype.kind == "f":
        # A measurement is almost never exactly 0 dB, but the area outside a swath often is.
        is_valid &= amplitude != 0
    return np.where(is_valid, 10 ** (amplitude / 20), np.float32(0))


def convert_to_gray_levels(amplitude: FloatImage, white_level: float) -> NDArray[np.uint8]:
    """Return round(255 * amplitude / white_level), clipped to [0, 255]."""
    with np.errstate(over="ignore"):
        return np.rint((amplitude * (255 / white_level)).clip(0, 255)).astype(np.uint8)
