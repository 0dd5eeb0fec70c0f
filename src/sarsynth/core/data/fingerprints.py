"""Binary descriptors of speckle, which detect that two images share pixels.

Every radar acquisition has its own speckle pattern. A descriptor holds 128 brightness comparisons
around a local maximum, so it is invariant to cropping, recompression and changes of contrast, but
not to resizing. A model stores the descriptors of its training images instead of the images.
"""

from collections.abc import Iterable, Sequence
from itertools import product
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from safetensors import numpy as safetensors

from sarsynth.core.data.crops import to_sqrt_amplitude
from sarsynth.core.data.images import GrayImage
from sarsynth.core.data.slices import compute_tile_offsets

Descriptors = NDArray[np.uint32]  # shape (keypoint_count, 4): 128 bits for each keypoint

FINGERPRINTS_FILE = "fingerprints.safetensors"
MAX_IMAGES_PER_INDEX = 8000  # callers index larger sets in batches, to bound the memory
_TENSOR_NAME = "landmarks"

# Stored fingerprints depend on the constants in this block.
_PEAK_WINDOW_PIXELS = 49  # a keypoint is the maximum of a square with this side
_BORDER_PIXELS = 20  # no keypoint is this close to the edge
_COARSE_SIGMA_PIXELS = 2
_FINE_SIGMA_PIXELS = 0.7
_SAMPLING_GRID = np.mgrid[-16:16:2, -16:16:4].reshape(2, -1)  # 128 row and column offsets
_COMPARISON_OFFSET_PIXELS = 2  # each grid point is compared with the pixel this far to its right
_MAX_BIT_IMBALANCE = 0.15  # largest distance between the fraction of 1 bits and 0.5

_TILE_SIDE_PIXELS = 2048
_MAX_HAMMING_DISTANCE = 20  # bits in which two matching descriptors may differ
_MIN_MATCH_COUNT = 2  # matching descriptors for two images to overlap


def extract_descriptors(pixels: GrayImage) -> Descriptors:
    """Return the descriptors of an image. A scene is processed in tiles to bound the memory."""
    step = _TILE_SIDE_PIXELS - 2 * _PEAK_WINDOW_PIXELS
    tops, lefts = (compute_tile_offsets(side, _TILE_SIDE_PIXELS, step) for side in pixels.shape)
    tile_descriptors = [
        _extract_tile_descriptors(pixels[y : y + _TILE_SIDE_PIXELS, x : x + _TILE_SIDE_PIXELS])
        for y, x in product(tops, lefts)
    ]
    if len(tile_descriptors) == 1:
        return tile_descriptors[0]
    return np.unique(np.concatenate(tile_descriptors), axis=0)


def _extract_tile_descriptors(pixels: GrayImage) -> Descriptors:
    sqrt_amplitude = to_sqrt_amplitude(pixels)
    coarse = cv2.GaussianBlur(sqrt_amplitude, (0, 0), _COARSE_SIGMA_PIXELS)
    fine = cv2.GaussianBlur(sqrt_amplitude, (0, 0), _FINE_SIGMA_PIXELS)
    peak_window = np.ones((_PEAK_WINDOW_PIXELS, _PEAK_WINDOW_PIXELS), np.uint8)
    is_peak = coarse == cv2.dilate(coarse, peak_window)
    is_peak &= coarse > cv2.erode(coarse, np.ones((3, 3), np.uint8))  # excludes flat areas
    interior = slice(_BORDER_PIXELS, -_BORDER_PIXELS)
    peak_rows, peak_columns = np.nonzero(is_peak[interior, interior])
    rows = peak_rows[:, None] + _BORDER_PIXELS + _SAMPLING_GRID[0]
    columns = peak_columns[:, None] + _BORDER_PIXELS + _SAMPLING_GRID[1]
    # The difference of Gaussians removes the slope of the peak, which many targets have in
    # common, and leaves the speckle.
    speckle = fine - coarse
    bits = speckle[rows, columns] > speckle[rows, columns + _COMPARISON_OFFSET_PIXELS]
    is_balanced = np.abs(bits.mean(axis=1) - 0.5) < _MAX_BIT_IMBALANCE
    return np.packbits(bits[is_balanced], axis=1).view("<u4")


class Fingerprints:
    """The descriptors of a set of images, usually the training set of a model."""

    def __init__(self, descriptors: Descriptors) -> None:
        self._descriptors = descriptors

    @classmethod
    def from_images(
        cls, images: Iterable[GrayImage], inherited: Fingerprints | None = None
    ) -> Fingerprints:
        """Fingerprint `images`. The result includes `inherited`, such as a parent model's."""
        descriptors = [extract_descriptors(pixels) for pixels in images]
        if inherited is not None:
            descriptors.append(inherited._descriptors)
        return cls(np.unique(np.concatenate(descriptors), axis=0))

    @classmethod
    def read(cls, model_directory: Path) -> Fingerprints | None:
        """Read the fingerprints in `model_directory`. Return None if it has none."""
        path = model_directory / FINGERPRINTS_FILE
        return cls(safetensors.load_file(path)[_TENSOR_NAME]) if path.exists() else None

    def write(self, model_directory: Path) -> None:
        """Write `FINGERPRINTS_FILE` into `model_directory`."""
        path = model_directory / FINGERPRINTS_FILE
        safetensors.save_file({_TENSOR_NAME: self._descriptors}, path)

    def match_images(self, images: Iterable[GrayImage]) -> list[bool]:
        """Return, for each of `images`, whether it overlaps a fingerprinted image."""
        index = DescriptorIndex([self._descriptors])
        return [bool(index.find_matches(extract_descriptors(pixels))) for pixels in images]


class DescriptorIndex:
    """A search index over the descriptors of `images`, which has one array for each image.

    It uses multi-index hashing: a descriptor is split into eight 16-bit keys, and two descriptors
    that differ in few bits are likely to have at least one equal key.
    """

    def __init__(self, images: Sequence[Descriptors]) -> None:
        self._descriptors = np.concatenate([np.empty((0, 4), np.uint32), *images])
        self._image_ends = np.cumsum([len(descriptors) for descriptors in images])
        # One hash table for each key. The descriptors whose key is k are
        # order[bucket_starts[k] : bucket_starts[k + 1]].
        self._tables = [
            (
                np.argsort(keys, kind="stable").astype(np.int32),
                np.append(0, np.bincount(keys, minlength=2**16).cumsum()),
            )
            for keys in self._descriptors.view("<u2").T
        ]

    def find_matches(self, queries: Descriptors) -> list[int]:
        """Return the sorted indices of the images that overlap the one described by `queries`."""
        matches = [np.empty((0, 2), np.int64)]  # rows of (image index, query index)
        query_keys = queries.view("<u2").T.astype(np.int64)
        for (order, bucket_starts), keys in zip(self._tables, query_keys, strict=True):
            # Pair each query with every descriptor in its bucket.
            bucket_sizes = bucket_starts[keys + 1] - bucket_starts[keys]
            query_indices = np.repeat(np.arange(len(queries)), bucket_sizes)
            offsets = bucket_starts[keys] - (bucket_sizes.cumsum() - bucket_sizes)
            candidates = order[np.arange(len(query_indices)) + offsets[query_indices]]

            differences = self._descriptors[candidates] ^ queries[query_indices]
            is_match = np.bitwise_count(differences).sum(axis=1) <= _MAX_HAMMING_DISTANCE
            image_indices = self._image_ends.searchsorted(candidates[is_match], "right")
            matches.append(np.column_stack([image_indices, query_indices[is_match]]))
        unique_matches = np.unique(np.concatenate(matches), axis=0)
        image_indices, match_counts = np.unique(unique_matches[:, 0], return_counts=True)
        return image_indices[match_counts >= min(_MIN_MATCH_COUNT, len(queries))].tolist()
