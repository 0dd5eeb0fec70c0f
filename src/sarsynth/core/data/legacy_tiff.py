"""Reading the high-depth TIFFs of stored samples that have no `Sample.decoding`.

Their size, boxes and white level were recorded without applying the orientation tag, an alpha mask
or the no-data value 3.4e38. Applying those now would change the pixels under their boxes.
"""

from pathlib import Path

import numpy as np
import tifffile
from numpy.typing import NDArray

from sarsynth.core.data.radiometry import convert_to_gray_levels
from sarsynth.core.data.tiff import GDAL_NODATA_TAG, iter_raw_blocks


def read_legacy_tiff(path: Path, white_level: float) -> NDArray[np.uint8]:
    """Return the first band as gray levels in stored orientation, shape `(height, width)`."""
    with tifffile.TiffFile(path) as tiff_file:
        page = tiff_file.pages.first
        pixels = np.zeros((page.imagelength, page.imagewidth), np.uint8)
        for top, left, bands, _ in iter_raw_blocks(page):
            values = bands[..., 0]
            if GDAL_NODATA_TAG in page.tags:
                values = np.where(values == page.nodata, 0, values)
            with np.errstate(over="ignore"):
                amplitude = (np.abs(values) if np.iscomplexobj(values) else values).astype("f4")
            amplitude[~np.isfinite(amplitude)] = 0
            height, width = amplitude.shape
            gray = convert_to_gray_levels(amplitude, white_level)
            pixels[top : top + height, left : left + width] = gray
    return pixels
