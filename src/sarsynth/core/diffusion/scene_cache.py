"""A cache of decoded images, so that the slices of one large scene decode it only once."""

import tempfile
from collections import OrderedDict
from pathlib import Path

import numpy as np

from sarsynth.core.data.dataset import Sample
from sarsynth.core.data.images import GrayImage
from sarsynth.core.data.slices import MAX_SLICE_SIDE

_MAX_IN_MEMORY_BYTES = MAX_SLICE_SIDE**2  # of one image; a larger one goes to a temporary file
_MAX_ENTRY_COUNT = 128  # bounds the memory and the open files
_MAX_TOTAL_BYTES = 4 * 2**30


class SceneCache:
    """The most recently used images: at most 128, and 4 GiB in all.

    An image over 1 MiB is memory-mapped from an unnamed temporary file, so only the windows that
    are read take memory. The file is deleted when the last array that uses it is freed.
    """

    def __init__(self) -> None:
        self._images: OrderedDict[Path, GrayImage] = OrderedDict()

    def __contains__(self, sample: Sample) -> bool:
        return sample.image in self._images

    def read_pixels(self, sample: Sample) -> GrayImage:
        """Return `sample.read_pixels()` as a read-only array."""
        if sample not in self:
            self._images[sample.image] = _decode_image(sample)
        self._images.move_to_end(sample.image)
        pixels = self._images[sample.image]
        while (
            len(self._images) > _MAX_ENTRY_COUNT
            or sum(image.nbytes for image in self._images.values()) > _MAX_TOTAL_BYTES
        ):
            self._images.popitem(last=False)
        return pixels


def _decode_image(sample: Sample) -> GrayImage:
    pixels = sample.read_pixels()
    if pixels.nbytes <= _MAX_IN_MEMORY_BYTES:
        pixels.flags.writeable = False
        return pixels
    with tempfile.TemporaryFile() as file:
        pixels.tofile(file)
        return np.memmap(file, np.uint8, "r", shape=pixels.shape)
