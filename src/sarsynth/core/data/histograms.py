"""Grey-level histograms: computing, matching and storing them."""

from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from safetensors import numpy as safetensors

from sarsynth.core.data.images import GrayImage

HISTOGRAMS_FILE = "histograms.safetensors"
_MAX_EXACT_COUNT = 2**24  # OpenCV counts in float32

Histogram = NDArray[np.int64]  # pixel counts, shape (256,)


def compute_histogram(pixels: GrayImage) -> Histogram:
    """Return the number of pixels at each of the 256 grey levels."""
    row_count = max(_MAX_EXACT_COUNT // pixels.shape[1], 1)
    counts = np.zeros(256, np.int64)
    for top in range(0, len(pixels), row_count):
        band = cv2.calcHist([pixels[top : top + row_count]], [0], None, [256], [0, 256])
        counts += band.ravel().astype(np.int64)
    return counts


def match_histogram(
    pixels: GrayImage, target: Histogram, counts: Histogram | None = None
) -> GrayImage:
    """Return `pixels` remapped so that their histogram approximates `target`.

    Each grey level maps to the level of `target` at the midpoint of its interval in the cumulative
    histogram. The textbook choice, the interval's upper end, brightens images with few levels.
    `counts` is the histogram of `pixels`, if the caller already has it.
    """
    counts = compute_histogram(pixels) if counts is None else counts
    midpoints = (np.cumsum(counts) - counts / 2) / counts.sum()
    lookup_table = np.searchsorted(np.cumsum(target) / target.sum(), midpoints)
    return np.asarray(cv2.LUT(pixels, lookup_table.astype(np.uint8)), np.uint8)


def save_histograms(images: Iterable[GrayImage], model_directory: Path) -> None:
    """Write the histogram of each of `images` to `HISTOGRAMS_FILE` in `model_directory`."""
    counts = np.stack([compute_histogram(pixels) for pixels in images]).astype(np.uint32)
    safetensors.save_file({"counts": counts}, model_directory / HISTOGRAMS_FILE)


def load_histograms(model_directory: Path) -> NDArray[np.uint32]:
    """Return the histograms that `save_histograms` wrote, with shape (images, 256)."""
    return safetensors.load_file(model_directory / HISTOGRAMS_FILE)["counts"]
