"""Samples with image files, for the tests of jobs and curation steps."""

import numpy as np

from sarsynth.core.data.dataset import Dataset, Sample
from tests.support.factories import write_image


def create_checkerboard(mean, amplitude):
    """Return 8 x 8 uint8 pixels of `mean` ± `amplitude`. Their clarity is 64 x `amplitude`²."""
    signs = 2 * (np.indices((8, 8)).sum(axis=0) % 2) - 1
    return (mean + amplitude * signs).astype(np.uint8)


def write_sample(directory, name, pixels, boxes=(), **fields):
    """Write `pixels` to `directory`/`name`.png, and return a `Sample` of that file."""
    path = directory / f"{name}.png"
    write_image(path, pixels)
    height, width = pixels.shape
    return Sample(name, path, width, height, boxes, **fields)


def write_background_dataset(directory, images, **fields):
    """Write `images`, and return them as samples without boxes, named after their indices."""
    return Dataset(
        write_sample(directory, str(index), pixels, **fields) for index, pixels in enumerate(images)
    )
