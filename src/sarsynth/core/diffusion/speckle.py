"""Speckle statistics: four numbers that describe a slice's brightness and speckle.

A network with a small receptive field cannot keep one sensor's speckle across a whole slice.
Conditioning it on these statistics does that, and lets one model represent several sensors.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

from sarsynth.core.data.crops import from_sqrt_amplitude, to_sqrt_amplitude
from sarsynth.core.data.images import GrayImage
from sarsynth.core.data.slices import Slice
from sarsynth.core.geometry.masks import FloatImage

SPECKLE_STATISTICS_SIZE = 4

_LOG_CONTRAST_MEAN = -3
_LOG_CONTRAST_STD = 0.5
_CONTRAST_OFFSET = 0.004  # root amplitude; keeps the logarithm finite
_SPECKLE_CORRELATION_SIGMA_PIXELS = 0.55
_LOCAL_BRIGHTNESS_SIGMA_PIXELS = 1.5
_EXTRA_TAG_WEIGHT = 0.3  # factor on a slice's probability for each tag that was not requested


def compute_speckle_statistics(pixels: GrayImage) -> NDArray[np.float32]:
    """Return brightness, speckle contrast, anisotropy and coarseness, each at about unit scale."""
    image = to_sqrt_amplitude(pixels)
    horizontal = _compute_log_contrast(image[:, 1:], image[:, :-1])
    vertical = _compute_log_contrast(image[1:], image[:-1])
    lag_1 = (horizontal + vertical) / 2
    lag_3 = (
        _compute_log_contrast(image[:, 3:], image[:, :-3])
        + _compute_log_contrast(image[3:], image[:-3])
    ) / 2
    brightness = float(np.median(image[::2, ::2]))
    return np.array(
        [
            (brightness - 0.3) / 0.1,
            (lag_1 - _LOG_CONTRAST_MEAN) / _LOG_CONTRAST_STD,
            (vertical - horizontal) / 0.2,
            (lag_3 - lag_1 - 0.25) / 0.15,
        ],
        np.float32,
    )


def restore_speckle(
    sqrt_amplitude: FloatImage, statistics: NDArray[np.float32], rng: np.random.Generator
) -> FloatImage:
    """Return the image with noise added until it has the speckle contrast in `statistics`.

    The noise is proportional to the local brightness. An image with enough contrast is unchanged.
    """
    target_contrast = _decode_contrast(statistics)
    contrast = _decode_contrast(compute_speckle_statistics(from_sqrt_amplitude(sqrt_amplitude)))
    # Radar images are oversampled, so real speckle is correlated between adjacent pixels.
    white_noise = rng.standard_normal(sqrt_amplitude.shape, np.float32)
    noise = np.multiply(
        cv2.GaussianBlur(white_noise, (0, 0), _SPECKLE_CORRELATION_SIGMA_PIXELS),
        cv2.GaussianBlur(sqrt_amplitude, (0, 0), _LOCAL_BRIGHTNESS_SIGMA_PIXELS),
    )
    # The contrasts of independent fields add in quadrature.
    missing_contrast = math.sqrt(max(target_contrast**2 - contrast**2, 0))
    gain = missing_contrast / max(float(np.abs(np.diff(noise)).mean()), 1e-6)
    return np.asarray(sqrt_amplitude + gain * noise, np.float32)


@dataclass(frozen=True)
class SpeckleStatisticsTable:
    """The speckle statistics, tags and area of each training slice."""

    statistics: NDArray[np.float32]  # slice x SPECKLE_STATISTICS_SIZE
    tag_flags: NDArray[np.bool_]  # slice x tag
    area_fractions: NDArray[np.float32]  # of all training pixels

    @classmethod
    def from_slices(cls, slices: Iterable[Slice], tags: Sequence[str]) -> SpeckleStatisticsTable:
        """Measure `slices`. `tags` gives the columns of `tag_flags`."""
        statistics, tag_flags, pixel_counts = [], [], []
        for source in slices:
            statistics.append(compute_speckle_statistics(source.pixels))
            tag_flags.append([tag in source.tags for tag in tags])
            pixel_counts.append(source.pixels.size)
        areas = np.array(pixel_counts, np.float32)
        return cls(np.stack(statistics), np.array(tag_flags, np.bool_), areas / areas.sum())

    @classmethod
    def load(cls, path: Path) -> SpeckleStatisticsTable:
        """Read a safetensors file that `save` wrote."""
        arrays = load_file(path)
        return cls(arrays["values"], arrays["tagged"], arrays["shares"])

    def save(self, path: Path) -> None:
        """Write a safetensors file. Its keys are part of the model format."""
        save_file(
            {"values": self.statistics, "tagged": self.tag_flags, "shares": self.area_fractions},
            path,
        )

    def sample_tags(self, rng: np.random.Generator) -> NDArray[np.bool_]:
        """Return the tag flags of a training slice, sampled in proportion to its area."""
        return np.asarray(self.tag_flags[_sample_index(self.area_fractions, rng)])

    def sample_statistics(
        self, tag_flags: NDArray[np.bool_], rng: np.random.Generator, guide: GrayImage | None = None
    ) -> NDArray[np.float32]:
        """Return the statistics of one of the training slices that match most of `tag_flags`.

        Slices with few other tags are more likely, as are those with the brightness of `guide`.
        The guide's other statistics are ignored, because it may be a sketch without speckle.
        """
        match_counts = (self.tag_flags & tag_flags).sum(axis=1)
        extra_counts = (self.tag_flags & ~tag_flags).sum(axis=1)
        is_best_match = match_counts == match_counts.max()
        weights = self.area_fractions * is_best_match * _EXTRA_TAG_WEIGHT**extra_counts
        if guide is not None:
            brightness_error = self.statistics[:, 0] - compute_speckle_statistics(guide)[0]
            weights = weights / (1 + (5 * brightness_error) ** 4)
        return np.asarray(self.statistics[_sample_index(weights, rng)])


def _compute_log_contrast(image: FloatImage, shifted_image: FloatImage) -> float:
    mean_difference = np.abs(image - shifted_image).sum() / max(image.size, 1)
    return float(np.log(mean_difference + _CONTRAST_OFFSET))


def _decode_contrast(statistics: NDArray[np.float32]) -> float:
    """Return the mean absolute difference of adjacent pixels, in root amplitude."""
    log_contrast = statistics[1] * _LOG_CONTRAST_STD + _LOG_CONTRAST_MEAN
    return max(math.exp(log_contrast) - _CONTRAST_OFFSET, 0)


def _sample_index(weights: NDArray[np.floating], rng: np.random.Generator) -> int:
    weights = weights.astype(np.float64)
    return int(rng.choice(len(weights), p=weights / weights.sum()))
