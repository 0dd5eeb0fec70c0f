"""Reading one band of a TIFF of any depth in blocks, which bounds the memory for large scenes."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import tifffile
from numpy.typing import NDArray

from sarsynth.core import limits

BLOCK_PIXELS = 2**22
TOO_LARGE_MESSAGE = f"has over {limits.MAX_PIXELS:,} pixels; split it into smaller images"
GDAL_NODATA_TAG = 42113
_ORIENTATION_TAG = 274
_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")  # TIFF and BigTIFF, in both byte orders

# tifffile logs a warning for valid no-data values such as 3.4e38. This module parses the tag.
logging.getLogger("tifffile").addFilter(lambda record: "GDAL_NODATA" not in record.getMessage())


class Block(NamedTuple):
    """A rectangle of an image in stored orientation, at row `top` and column `left`.

    `no_data_mask` has the shape of `values`, and is None if the file declares no missing data.
    """

    top: int
    left: int
    values: NDArray[Any]
    no_data_mask: NDArray[np.bool_] | None = None


class BlockImage(NamedTuple):
    """A single-band image whose blocks are decoded on demand.

    Attributes:
        shape: The stored (height, width).
        blocks: Can be iterated once. Pixels that are in no block are missing data.
        orientation: The TIFF and EXIF code, 1 to 8, of the transform that displays it upright.
    """

    shape: tuple[int, int]
    blocks: Iterator[Block]
    orientation: int = 1


def is_tiff(path: Path) -> bool:
    """Return whether the file starts with a TIFF signature, whatever its suffix."""
    with path.open("rb") as file:
        return file.read(4) in _SIGNATURES


@contextmanager
def open_tiff(path: Path, band: int | None) -> Iterator[BlockImage]:
    """Open one band of a TIFF. `band` is one-based; None requires all bands to be equal.

    The pages of a multi-page file count as its bands. A single-band file ignores `band`.

    Raises:
        ValueError: The file is corrupt or too large, or `band` does not select one band.
            Iterating over the blocks can raise it too.
    """
    with _translate_parser_errors():
        tiff_file = tifffile.TiffFile(path)
    with tiff_file:
        page = _select_page(tiff_file, band)
        if 0 in (page.imagelength, page.imagewidth, page.samplesperpixel):
            raise ValueError("not a readable TIFF image: its width, height or band count is 0")
        if page.imagelength * page.imagewidth > limits.MAX_PIXELS:
            raise ValueError(TOO_LARGE_MESSAGE)
        orientation = page.tags.valueof(_ORIENTATION_TAG)
        yield BlockImage(
            shape=(page.imagelength, page.imagewidth),
            blocks=_iter_band_blocks(page, band),
            orientation=int(orientation) if orientation in range(1, 9) else 1,
        )


def check_band_number(band: int, band_count: int) -> None:
    """Raise a `ValueError` unless the one-based `band` is at most `band_count`."""
    if band > band_count:
        raise ValueError(
            f"has {band_count} bands, so `--band` must be 1 to {band_count}, got {band}"
        )


def iter_raw_blocks(page: tifffile.TiffPage) -> Iterator[Block]:
    """Yield the stored values of all bands, each of shape `(row_count, column_count, band_count)`.

    Raises:
        ValueError: The data is corrupt, or its compression is not supported.
    """
    with _translate_parser_errors():
        yield from _iter_uncompressed_blocks(page) if page.is_final else _iter_segments(page)


@contextmanager
def _translate_parser_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # tifffile and its codecs raise many types for a corrupt file.
        raise ValueError(f"not a readable TIFF image: {error}") from None


def _select_page(tiff_file: tifffile.TiffFile, band: int | None) -> tifffile.TiffPage:
    with _translate_parser_errors():
        first_page = tiff_file.pages.first
        # Overviews, thumbnails and masks are not in the first series.
        series = tiff_file.series[0]
        image_count = series.size // max(math.prod(first_page.shape) // first_page.imagedepth, 1)
    if image_count <= 1:
        return first_page
    if first_page.samplesperpixel > 1 or len(series) != image_count:
        raise ValueError(f"holds {image_count} images; save each one as a separate file")
    if band is None:
        raise ValueError(
            f"holds {image_count} images; save each one as a separate file or, if they are bands, "
            f"select one with `--band` (1 to {image_count})"
        )
    check_band_number(band, image_count)
    with _translate_parser_errors():
        page = series[band - 1]
        if page is None:
            raise ValueError(f"page {band} is missing")
        return page.aspage()


def _iter_band_blocks(page: tifffile.TiffPage, band: int | None) -> Iterator[Block]:
    no_data_value = _parse_no_data_value(page)
    for top, left, values, _ in iter_raw_blocks(page):
        has_alpha = _has_alpha_mask(page, values)
        selected = _select_band(values, band, has_alpha)
        no_data_mask = values[..., -1] == 0 if has_alpha else None
        if no_data_value is not None:
            # NumPy compares a Python float at the array's precision, as GDAL does.
            with np.errstate(over="ignore"):
                is_no_data = selected == no_data_value
            no_data_mask = is_no_data if no_data_mask is None else no_data_mask | is_no_data
        yield Block(top, left, _apply_photometric_interpretation(page, selected), no_data_mask)


def _parse_no_data_value(page: tifffile.TiffPage) -> float | None:
    text = str(page.tags.valueof(GDAL_NODATA_TAG, "")).strip()
    try:
        return float(text.replace(",", ".")) if text else None
    except ValueError:
        raise ValueError(f"its GDAL_NODATA tag must be a number, got {text!r}") from None


def _has_alpha_mask(page: tifffile.TiffPage, values: NDArray[Any]) -> bool:
    """Return whether the last band is a transparency mask.

    Writers tag any fourth 8-bit band as alpha, even a polarization, so its values must be binary.
    """
    is_tagged = any(kind != tifffile.EXTRASAMPLE.UNSPECIFIED for kind in page.extrasamples)
    if page.samplesperpixel == 1 or not (is_tagged or page.samplesperpixel == 4):
        return False
    alpha = values[..., -1]
    return bool(((alpha == 0) | (alpha == alpha.max())).all())


def _select_band(values: NDArray[Any], band: int | None, has_alpha: bool) -> NDArray[Any]:
    band_count = values.shape[-1]
    if band is not None and band_count > 1:
        check_band_number(band, band_count)
        return values[..., band - 1]
    # A gray image that is stored as RGB has three equal bands.
    for index in range(1, band_count - has_alpha):
        if not np.array_equal(values[..., index], values[..., 0], equal_nan=True):
            raise ValueError(
                f"has {band_count} bands that differ, such as polarizations; "
                f"select one with `--band` (1 to {band_count})"
            )
    return values[..., 0]


def _apply_photometric_interpretation(
    page: tifffile.TiffPage, values: NDArray[Any]
) -> NDArray[Any]:
    """Return brightness: resolve a palette, undo inversion, and scale depths below 8 bits to 8."""
    if values.dtype.kind not in "bu":
        return values
    if page.photometric == tifffile.PHOTOMETRIC.PALETTE and page.colormap is not None:
        # The standard specifies 16-bit entries, but some writers store 8-bit ones.
        colors = (page.colormap >> 8 if page.colormap.max() > 255 else page.colormap).T
        gray_levels = cv2.cvtColor(colors[None].astype(np.uint8), cv2.COLOR_RGB2GRAY)[0]
        return gray_levels.take(values, mode="clip")
    max_value = 2 ** int(np.max(page.bitspersample)) - 1
    if max_value < 255:
        values = np.rint(values * (255 / max_value)).astype(np.uint8)
        max_value = 255
    return max_value - values if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE else values


def _iter_uncompressed_blocks(page: tifffile.TiffPage) -> Iterator[Block]:
    """Read groups of rows, because an uncompressed image can be one strip of any size."""
    assert page.dtype is not None
    file = page.parent.filehandle
    dtype = np.dtype(page.parent.byteorder + page.dtype.char)
    plane_count, _, height, width, bands_per_plane = page.shaped
    row_size = width * bands_per_plane
    rows_per_block = max(BLOCK_PIXELS // (row_size * plane_count), 1)
    for top in range(0, height, rows_per_block):
        row_count = min(rows_per_block, height - top)
        planes = []
        for plane in range(plane_count):
            file.seek(page.dataoffsets[0] + (plane * height + top) * row_size * dtype.itemsize)
            values = file.read_array(dtype, row_count * row_size)
            planes.append(values.reshape(row_count, width, bands_per_plane))
        yield Block(top, 0, _stack_planes(planes))


def _iter_segments(page: tifffile.TiffPage) -> Iterator[Block]:
    """Decode one strip or tile at a time. A planar file stores each band's segments in turn."""
    file = page.parent.filehandle
    segment_count = math.prod(page.chunked)
    segments_per_plane = segment_count // page.shaped[0]
    for first_index in range(segments_per_plane):
        indices = range(first_index, segment_count, segments_per_plane)
        if not any(page.databytecounts[index] for index in indices):
            continue  # A sparse file omits the segments that have no data.
        planes = []
        for index in indices:
            file.seek(page.dataoffsets[index])
            data = file.read(page.databytecounts[index])
            if len(data) < page.databytecounts[index]:  # tifffile would pad it with zeros
                raise ValueError(f"the file ends inside strip or tile {index}")
            values, (_, _, top, left, _), shape = page.decode(
                data or None, index, jpegtables=page.jpegtables, jpegheader=page.jpegheader
            )
            values = np.zeros(shape, page.dtype) if values is None else values
            # Tiles are padded at the right and bottom edges.
            planes.append(values[0, : page.imagelength - top, : page.imagewidth - left])
        yield Block(top, left, _stack_planes(planes))


def _stack_planes(planes: list[NDArray[Any]]) -> NDArray[Any]:
    return planes[0] if len(planes) == 1 else np.concatenate(planes, axis=-1)
