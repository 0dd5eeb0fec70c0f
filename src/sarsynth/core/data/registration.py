"""Detecting overlaps between images that were resized or rotated, which fingerprints cannot do.

SIFT matches propose a similarity transform between two images. It is accepted only if the speckle
agrees under it, so two similar ships, or two acquisitions of one port, are not an overlap.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from sarsynth.core.data.crops import to_sqrt_amplitude
from sarsynth.core.data.images import GrayImage
from sarsynth.core.geometry.masks import FloatImage

Transform = NDArray[np.float64]  # shape (2, 3), in OpenCV's pixel coordinates

_DOWNSAMPLING_FACTOR = 2  # SIFT doubles its input, so this gives it the original resolution
_MIN_SIDE_PIXELS = 32
_SIFT_CONTRAST_THRESHOLD = 0.005  # low enough to find keypoints in the speckle of calm water
_DESCRIPTOR_SIZE = 64  # SIFT's 128 bins, with adjacent orientations averaged to halve the memory
_FLANN_KD_TREE_PARAMETERS: dict[str, bool | int | float | str] = {"algorithm": 1, "trees": 2}
_FLANN_SEARCH_PARAMETERS: dict[str, bool | int | float | str] = {"checks": 32}
_NEIGHBOR_COUNT = 8
_MAX_DESCRIPTOR_DISTANCE = 100
_MAX_CANDIDATES_PER_IMAGE = 24
_MIN_INLIER_COUNT = 3
_MAX_REPROJECTION_ERROR_PIXELS = 2
_RANSAC_ITERATIONS = 200
_MAX_SCALE_FACTOR = 4
_BAND_PASS_SIGMAS_PIXELS = (1, 2.5)
_MIN_BAND_PASS_MAGNITUDE = 1e-4  # excludes flat areas
_MIN_OVERLAP_PIXELS = 2500
_MIN_SIGN_CORRELATION = 0.2  # unrelated speckle gives 0, with a deviation of up to 0.07


class Keypoints(NamedTuple):
    """SIFT keypoints: (x, y) `positions`, shape `(n, 2)`, and `descriptors`, shape `(n, 64)`."""

    positions: NDArray[np.float32]
    descriptors: NDArray[np.uint8]


NO_KEYPOINTS = Keypoints(np.empty((0, 2), np.float32), np.empty((0, _DESCRIPTOR_SIZE), np.uint8))


def extract_keypoints(pixels: GrayImage, max_count: int) -> Keypoints:
    """Return up to `max_count` of the strongest keypoints of an image."""
    if min(pixels.shape) < _MIN_SIDE_PIXELS:
        return NO_KEYPOINTS
    scale_factor = 1 / _DOWNSAMPLING_FACTOR
    reduced = cv2.resize(
        (255 * to_sqrt_amplitude(pixels)).astype(np.uint8),
        None,
        fx=scale_factor,
        fy=scale_factor,
        interpolation=cv2.INTER_AREA,
    )
    sift = cv2.SIFT.create(nfeatures=max_count, contrastThreshold=_SIFT_CONTRAST_THRESHOLD)
    keypoints, descriptors = sift.detectAndCompute(reduced, None)
    if not keypoints:
        return NO_KEYPOINTS
    positions = np.array([keypoint.pt for keypoint in keypoints], np.float32) * _DOWNSAMPLING_FACTOR
    pooled = np.asarray(descriptors, np.float32).reshape(-1, _DESCRIPTOR_SIZE, 2).mean(axis=2)
    return Keypoints(positions[:max_count], pooled[:max_count].astype(np.uint8))


class KeypointIndex:
    """An approximate nearest-neighbor index over the keypoints of `images`."""

    def __init__(self, images: Sequence[Keypoints]) -> None:
        self._images = images
        self._positions = np.concatenate([image.positions for image in images])
        counts = [len(image.positions) for image in images]
        self._image_indices = np.repeat(np.arange(len(images)), counts)
        self._index = cv2.flann.Index()
        if len(self._positions) >= _NEIGHBOR_COUNT:
            descriptors = np.concatenate([image.descriptors for image in images], dtype=np.float32)
            cv2.setRNGSeed(0)  # The trees are randomized, and a split must be reproducible.
            self._index.build(descriptors, _FLANN_KD_TREE_PARAMETERS)

    def iter_candidates(self, image_index: int) -> Iterator[tuple[int, Transform]]:
        """Yield other images that may overlap this one, each with the transform onto it."""
        query = self._images[image_index]
        if len(query.positions) < _MIN_INLIER_COUNT or len(self._positions) < _NEIGHBOR_COUNT:
            return
        neighbors, squared_distances = self._index.knnSearch(
            query.descriptors.astype(np.float32), _NEIGHBOR_COUNT, params=_FLANN_SEARCH_PARAMETERS
        )
        query_rows, ranks = np.nonzero(squared_distances < _MAX_DESCRIPTOR_DISTANCE**2)
        matches = np.asarray(neighbors, np.intp)[query_rows, ranks]
        matched_images = self._image_indices[matches]
        others, counts = np.unique(
            matched_images[matched_images != image_index], return_counts=True
        )
        ranking = np.argsort(-counts, kind="stable")[:_MAX_CANDIDATES_PER_IMAGE]
        for other in others[ranking].tolist():
            is_selected = matched_images == other
            transform = _estimate_transform(
                query.positions[query_rows[is_selected]], self._positions[matches[is_selected]]
            )
            if transform is not None:
                yield other, transform


def has_matching_speckle(source: GrayImage, target: GrayImage, transform: Transform) -> bool:
    """Return whether `source`, mapped by `transform`, has the speckle of `target`."""
    scale_factor = _get_scale_factor(transform)
    if scale_factor > 1:  # The comparison is made at the lower of the two resolutions.
        source, target = target, source
        transform = np.asarray(cv2.invertAffineTransform(transform), np.float64)
        scale_factor = 1 / scale_factor
    antialiasing_sigma = max(math.sqrt(max(scale_factor**-2 - 1, 0)) / 2, 0.01)
    smoothed = cv2.GaussianBlur(to_sqrt_amplitude(source), (0, 0), antialiasing_sigma)
    # NaN marks the pixels outside the overlap, and fails the magnitude test below.
    warped = cv2.warpAffine(smoothed, transform, target.shape[::-1], borderValue=(math.nan,))
    first = _apply_band_pass(np.asarray(warped, np.float32))
    second = _apply_band_pass(to_sqrt_amplitude(target))
    is_compared = np.minimum(np.abs(first), np.abs(second)) > _MIN_BAND_PASS_MAGNITUDE
    if np.count_nonzero(is_compared) < _MIN_OVERLAP_PIXELS:
        return False
    # Signs give a bright target no more weight than the background around it.
    return bool(np.sign(first[is_compared] * second[is_compared]).mean() > _MIN_SIGN_CORRELATION)


def _estimate_transform(
    source_points: NDArray[np.float32], target_points: NDArray[np.float32]
) -> Transform | None:
    if len(source_points) < _MIN_INLIER_COUNT:
        return None
    matrix, inlier_mask = cv2.estimateAffinePartial2D(
        source_points,
        target_points,
        ransacReprojThreshold=_MAX_REPROJECTION_ERROR_PIXELS,
        maxIters=_RANSAC_ITERATIONS,
    )
    if matrix is None:
        return None
    transform = np.asarray(matrix, np.float64)
    if not 1 / _MAX_SCALE_FACTOR < _get_scale_factor(transform) < _MAX_SCALE_FACTOR:
        return None
    # SIFT repeats a keypoint for each of its dominant orientations, so positions are counted.
    is_inlier = inlier_mask.ravel() > 0
    for points in (source_points, target_points):
        if len(np.unique(points[is_inlier].round(), axis=0)) < _MIN_INLIER_COUNT:
            return None
    return transform


def _get_scale_factor(transform: Transform) -> float:
    return math.hypot(transform[0, 0], transform[1, 0])


def _apply_band_pass(image: FloatImage) -> FloatImage:
    fine, coarse = (cv2.GaussianBlur(image, (0, 0), sigma) for sigma in _BAND_PASS_SIGMAS_PIXELS)
    return np.asarray(fine - coarse, np.float32)
