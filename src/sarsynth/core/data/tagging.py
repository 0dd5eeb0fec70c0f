"""Predicts scene tags with a linear model on texture features."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from sarsynth.core.data.crops import downsample_image, to_sqrt_amplitude
from sarsynth.core.data.images import GrayImage

_DOWNSAMPLING_FACTORS = (2, 6, 16)
_QUANTILES = (0.03, 0.2, 0.5, 0.8, 0.97)
_RIDGE_PENALTY = 20

TextureFeatures = NDArray[np.float64]  # shape (65,)


def compute_texture_features(pixels: GrayImage) -> TextureFeatures:
    """Return quantiles of brightness, gradient energy, edge coherence and detail at 3 scales."""
    sqrt_amplitude = to_sqrt_amplitude(pixels)
    features = [np.log(np.quantile(sqrt_amplitude[::2, ::2], _QUANTILES) + 0.02)]
    for factor in _DOWNSAMPLING_FACTORS:
        level = np.log(downsample_image(sqrt_amplitude, min(factor, *sqrt_amplitude.shape)) + 0.03)
        dx, dy = (cv2.Sobel(level, cv2.CV_32F, *order) for order in ((1, 0), (0, 1)))
        # The structure tensor.
        xx, yy, xy = (cv2.GaussianBlur(term, (0, 0), 3) for term in (dx * dx, dy * dy, dx * dy))
        coherence = np.hypot(xx - yy, 2 * xy) / (xx + yy + 1e-6)
        detail = level - cv2.GaussianBlur(level, (0, 0), 2)
        for feature_map in (level - np.median(level), np.log(xx + yy + 1e-6), coherence, detail):
            features.append(np.quantile(feature_map, _QUANTILES))
    return np.concatenate(features)


class Tagger:
    """Ridge regression of each tag's presence on the `features` of slices that have `tags`."""

    def __init__(self, features: Sequence[TextureFeatures], tags: Sequence[Sequence[str]]) -> None:
        self._vocabulary = sorted({tag for slice_tags in tags for tag in slice_tags})
        presence = np.array(
            [[tag in slice_tags for tag in self._vocabulary] for slice_tags in tags], np.float64
        )
        self._mean = np.mean(features, axis=0)
        self._std = np.std(features, axis=0) + 1e-3
        self._intercepts = presence.mean(axis=0)
        x = (np.array(features) - self._mean) / self._std
        normal_matrix = x.T @ x + _RIDGE_PENALTY * np.eye(x.shape[1])
        self._weights = np.linalg.solve(normal_matrix, x.T @ (presence - self._intercepts))

    def suggest(self, features: TextureFeatures) -> tuple[str, ...]:
        """Return every tag with a score of 0.5 or more, or else the tag with the highest score."""
        scores = (features - self._mean) / self._std @ self._weights + self._intercepts
        threshold = min(0.5, scores.max())
        return tuple(
            tag for tag, score in zip(self._vocabulary, scores, strict=True) if score >= threshold
        )
