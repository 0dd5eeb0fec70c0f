"""Reading image files as 8-bit gray levels, and encoding them as PNG."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from sarsynth.core.data import tiff
from sarsynth.core.data.legacy_tiff import read_legacy_tiff
from sarsynth.core.data.radiometry import Radiometry, convert_to_amplitude, convert_to_gray_levels

GrayImage = NDArray[np.uint8]  # shape (height, width)

IMAGE_SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff"})
_MAX_NEGATIVE_TO_POSITIVE_RATIO = 0.25  # noise subtraction leaves some negative values
_MAX_PARALLEL_FILE_BYTES = 2**25  # larger files are read one at a time
_THREAD_COUNT = 4
_FILES_PER_BATCH = 256
# Orientation codes that display the stored image transposed, and then flipped on each axis.
_TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)
_VERTICALLY_FLIPPED_ORIENTATIONS = (3, 4, 7, 8)
_HORIZONTALLY_FLIPPED_ORIENTATIONS = (2, 3, 6, 7)


@dataclass(frozen=True, slots=True)
class ImageDecoding:
    """How to interpret the values in an image file. Neither field affects 8-bit gray files.

    Attributes:
        radiometry: What values deeper than 8 bits measure.
        band: The one-based band to read from a multi-band file; red, green and blue are 1, 2 and
            3. If None, a color PNG, JPEG or BMP is converted to gray, and the bands of a TIFF
            must be equal.
    """

    radiometry: Radiometry = "amplitude"
    band: int | None = None


DEFAULT_DECODING = ImageDecoding()


class AmplitudeStatistics(NamedTuple):
    """The sum, number and maximum of the positive amplitudes in an image."""

    total: float
    pixel_count: int
    maximum: float

    @property
    def mean(self) -> float:
        """The mean positive amplitude, or 0 if there is none."""
        return self.total / max(self.pixel_count, 1)


class ImageInfo(NamedTuple):
    """An image's upright size in pixels and, if it is deeper than 8 bits, its statistics."""

    width: int
    height: int
    amplitude_statistics: AmplitudeStatistics | None


def inspect_image(path: Path, decoding: ImageDecoding = DEFAULT_DECODING) -> ImageInfo:
    """Return the size and statistics of an image. It decodes every pixel, to detect corruption.

    Raises:
        ValueError: The file is unreadable or too large, or does not agree with `decoding`.
    """
    total = maximum = 0.0
    positive_count = negative_count = 0
    is_high_depth = False
    with _open_image(path, decoding.band) as image:
        for block in image.blocks:
            is_high_depth = block.values.dtype != np.uint8
            if not is_high_depth:
                continue
            amplitude = convert_to_amplitude(block.values, decoding.radiometry, block.no_data_mask)
            negative_count += int(np.count_nonzero(amplitude < 0))
            positive_count += int(np.count_nonzero(amplitude > 0))
            total += float(np.maximum(amplitude, 0, out=amplitude).sum(dtype=np.float64))
            maximum = max(maximum, float(amplitude.max()))
    if negative_count > positive_count * _MAX_NEGATIVE_TO_POSITIVE_RATIO:
        raise ValueError(
            f"{negative_count / (negative_count + positive_count):.0%} of its values are negative, "
            f"so they are not {decoding.radiometry}; if they are decibels, set `--radiometry db`"
        )
    height, width = _get_upright_shape(image)
    statistics = AmplitudeStatistics(total, positive_count, maximum) if is_high_depth else None
    return ImageInfo(width, height, statistics)


def read_image(
    path: Path, white_level: float | None = None, decoding: ImageDecoding | None = DEFAULT_DECODING
) -> GrayImage:
    """Read an image as gray levels, upright by its orientation tag, with missing data black.

    Args:
        path: A PNG, JPEG, BMP or TIFF file.
        white_level: The amplitude that maps to 255. Required for files deeper than 8 bits.
        decoding: How to interpret the values. None is for stored samples that have no
            `decoding`: their TIFFs are read as they were when they were imported.

    Raises:
        ValueError: The file is unreadable, or `white_level` is missing.
    """
    if decoding is not None:
        with _open_image(path, decoding.band) as image:
            return _assemble_blocks(image, white_level, decoding.radiometry)
    if white_level is not None and tiff.is_tiff(path):
        return read_legacy_tiff(path, white_level)
    return _assemble_blocks(_decode_with_opencv(path, band=None), white_level, "amplitude")


def encode_png(pixels: NDArray[np.uint8]) -> bytes:
    """Return the PNG file of a gray or BGR image."""
    return cv2.imencode(".png", pixels)[1].tobytes()


def map_in_parallel[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], get_path: Callable[[Item], Path]
) -> Iterator[Result]:
    """Yield `function(item)` for each item, in order, computed on up to four threads.

    `get_path` returns the image file that `function` reads for an item. A batch with a file over
    32 MiB runs on one thread, so that only one large scene is in memory at a time.
    """
    for batch in batched(items, _FILES_PER_BATCH, strict=False):
        has_scene = any(get_path(item).stat().st_size > _MAX_PARALLEL_FILE_BYTES for item in batch)
        with ThreadPoolExecutor(1 if has_scene else _THREAD_COUNT) as pool:
            yield from pool.map(function, batch)


def _open_image(path: Path, band: int | None) -> AbstractContextManager[tiff.BlockImage]:
    if tiff.is_tiff(path):
        return tiff.open_tiff(path, band)
    return nullcontext(_decode_with_opencv(path, band))


def _decode_with_opencv(path: Path, band: int | None) -> tiff.BlockImage:
    """Decode a whole file. OpenCV applies the EXIF orientation."""
    color_mode = cv2.IMREAD_GRAYSCALE if band is None else cv2.IMREAD_ANYCOLOR
    try:
        pixels = cv2.imdecode(np.fromfile(path, np.uint8), color_mode | cv2.IMREAD_ANYDEPTH)
    except cv2.error as error:
        # OpenCV checks the header against the same pixel limit before it allocates the image.
        if "CV_IO_MAX_IMAGE" in str(error):
            raise ValueError(tiff.TOO_LARGE_MESSAGE) from None
        pixels = None
    if pixels is None:
        raise ValueError("not a readable PNG, JPEG, BMP or TIFF image")
    if band is not None and pixels.ndim == 3:
        tiff.check_band_number(band, pixels.shape[2])
        pixels = np.ascontiguousarray(pixels[..., -band])  # OpenCV's order is blue, green, red.
    height, width = pixels.shape
    row_count = height if pixels.dtype == np.uint8 else math.ceil(tiff.BLOCK_PIXELS / width)
    blocks = (
        tiff.Block(top, 0, pixels[top : top + row_count]) for top in range(0, height, row_count)
    )
    return tiff.BlockImage((height, width), blocks)


def _get_upright_shape(image: tiff.BlockImage) -> tuple[int, int]:
    return image.shape[::-1] if image.orientation in _TRANSPOSED_ORIENTATIONS else image.shape


def _assemble_blocks(
    image: tiff.BlockImage, white_level: float | None, radiometry: Radiometry
) -> GrayImage:
    upright = np.zeros(_get_upright_shape(image), np.uint8)
    # Writing through a view in stored orientation avoids a second copy of a large scene.
    stored_view = upright
    if image.orientation in _VERTICALLY_FLIPPED_ORIENTATIONS:
        stored_view = stored_view[::-1]
    if image.orientation in _HORIZONTALLY_FLIPPED_ORIENTATIONS:
        stored_view = stored_view[:, ::-1]
    if image.orientation in _TRANSPOSED_ORIENTATIONS:
        stored_view = stored_view.T
    for block in image.blocks:
        gray = _convert_block(block, white_level, radiometry)
        if gray.shape == image.shape and image.orientation == 1:
            return np.require(gray, requirements=("C_CONTIGUOUS", "WRITEABLE"))
        height, width = gray.shape
        stored_view[block.top : block.top + height, block.left : block.left + width] = gray
    return upright


def _convert_block(
    block: tiff.Block, white_level: float | None, radiometry: Radiometry
) -> GrayImage:
    values, no_data_mask = block.values, block.no_data_mask
    if values.dtype == np.uint8:
        return values if no_data_mask is None else np.where(no_data_mask, 0, values)
    if white_level is None:
        raise ValueError(f"a white level is required for pixels of type {values.dtype}")
    amplitude = convert_to_amplitude(values, radiometry, no_data_mask)
    return convert_to_gray_levels(amplitude, white_level)
