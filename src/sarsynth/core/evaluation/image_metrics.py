"""Image-level quality metrics: speckle statistics, memorization, and feature distributions."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from sarsynth.core.data.crops import downsample_image, to_sqrt_amplitude
from sarsynth.core.data.images import GrayImage

_PATCH_PIXELS = 32  # side of a speckle patch
_BLOCKS_PER_PATCH_SIDE = 4
_HOMOGENEOUS_PATCH_FRACTION = 0.25  # of each image's patches
FREQUENCIES = np.arange(1, _PATCH_PIXELS // 2 + 1) / _PATCH_PIXELS  # cycles per pixel

_INDEX_DOWNSAMPLING_FACTOR = 8
_QUERY_PIXELS = 24  # side of the query patch, after downsampling


def extract_homogeneous_patches(images: Sequence[GrayImage]) -> NDArray[np.float64]:
    """Return the most homogeneous 25% of each image's patches, with shape `(patches, 32, 32)`.

    Their variation is mostly speckle. Constant patches, such as no-data borders, are excluded.
    """
    side = _PATCH_PIXELS
    block_shape = (_BLOCKS_PER_PATCH_SIDE, side // _BLOCKS_PER_PATCH_SIDE)
    selected = [np.empty((0, side, side))]
    for pixels in images:
        row_count, column_count = (length // side for length in pixels.shape)
        cropped = pixels[: row_count * side, : column_count * side]
        grid = cropped.reshape(row_count, side, column_count, side).swapaxes(1, 2)
        patches = grid.reshape(-1, side, side).astype(np.float64)
        patches = patches[patches.std(axis=(1, 2)) > 0]
        # Averaging over blocks suppresses speckle but preserves the structure of the scene.
        block_means = patches.reshape(-1, *block_shape, *block_shape).mean(axis=(2, 4))
        heterogeneity = block_means.std(axis=(1, 2)) / patches.std(axis=(1, 2))
        selected_count = int(np.ceil(len(patches) * _HOMOGENEOUS_PATCH_FRACTION))
        selected.append(patches[np.argsort(heterogeneity)[:selected_count]])
    return np.concatenate(selected)


def compute_enl(patches: NDArray[np.float64]) -> float:
    """Return the median equivalent number of looks of amplitude `patches`, `(patches, H, W)`.

    ENL = mean(intensity)² / var(intensity), where intensity = amplitude².
    """
    intensity = patches**2
    return float(np.median(intensity.mean(axis=(1, 2)) ** 2 / intensity.var(axis=(1, 2))))


def compute_power_spectrum(patches: NDArray[np.float64]) -> list[float]:
    """Return the radially averaged power of `patches`, `(patches, 32, 32)`, at FREQUENCIES.

    The values are in decibels relative to white noise of the same variance.
    """
    centered = patches - patches.mean(axis=(1, 2), keepdims=True)
    standardized = centered / centered.std(axis=(1, 2), keepdims=True)
    mean_power = (np.abs(np.fft.fft2(standardized)) ** 2 / _PATCH_PIXELS**2).mean(axis=0)
    cycles_per_patch = np.fft.fftfreq(_PATCH_PIXELS) * _PATCH_PIXELS
    radii = np.rint(np.hypot(cycles_per_patch, cycles_per_patch[:, None]))
    return [
        float(10 * np.log10(mean_power[radii == radius].mean() + 1e-9))
        for radius in range(1, len(FREQUENCIES) + 1)
    ]


class NearestPatchIndex:
    """Measures memorization as the distance from a slice to its nearest patch in `images`.

    Images are compared at 1/8 resolution, which removes speckle. The index also contains the
    horizontal flip of each image.
    """

    def __init__(self, images: Sequence[GrayImage]) -> None:
        downsampled = [
            downsample_image(to_sqrt_amplitude(pixels), _INDEX_DOWNSAMPLING_FACTOR)
            for pixels in images
        ]
        flipped = [np.ascontiguousarray(image[:, ::-1]) for image in downsampled]
        self._images = downsampled + flipped

    def compute_distance(self, pixels: GrayImage) -> float:
        """Return 1 minus the highest normalized cross-correlation of the central 192x192 pixels.

        A copy has distance 0. The result is 1 if every indexed image is smaller than that patch.
        """
        downsampled = downsample_image(to_sqrt_amplitude(pixels), _INDEX_DOWNSAMPLING_FACTOR)
        top, left = (max(side - _QUERY_PIXELS, 0) // 2 for side in downsampled.shape)
        query = downsampled[top : top + _QUERY_PIXELS, left : left + _QUERY_PIXELS]
        correlations = (
            float(cv2.matchTemplate(image, query, cv2.TM_CCOEFF_NORMED).max())
            for image in self._images
            if np.greater_equal(image.shape, query.shape).all()
        )
        return 1 - max(correlations, default=0)


def compute_frechet_distance(first: NDArray[np.float64], second: NDArray[np.float64]) -> float:
    """Return the squared Fréchet distance between Gaussians fitted to two sets of features.

    Each set has shape `(samples, features)`. With means m and covariances C (Dowson and Landau,
    1982): d² = |m1 - m2|² + tr(C1) + tr(C2) - 2 tr(sqrt(C1 C2)).
    """
    first_covariance = np.cov(first.T)
    second_covariance = np.cov(second.T)
    eigenvalues = np.linalg.eigvals(first_covariance @ second_covariance).real.clip(0)
    squared_distance = (
        ((first.mean(axis=0) - second.mean(axis=0)) ** 2).sum()
        + np.trace(first_covariance)
        + np.trace(second_covariance)
        - 2 * np.sqrt(eigenvalues).sum()
    )
    return max(float(squared_distance), 0)


def compute_diversity(features: NDArray[np.float64]) -> float:
    """Return the median Euclidean distance from a row of `features` to its nearest other row.

    `features` has shape `(samples, features)`, with at least two samples.
    """
    distances = np.linalg.norm(features[:, None] - features, axis=2)
    # After sorting, column 0 is each row's distance to itself.
    return float(np.median(np.sort(distances, axis=1)[:, 1]))
