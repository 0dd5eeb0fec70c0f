"""Merge MiniSAR's scenes and MSTAR's mosaics into the training set of the `vehicles` starter.

Usage: python recipes/vehicles_dataset.py DATA OUT
"""

import sys
from dataclasses import replace
from pathlib import Path

from sarsynth.core.data.dataset import Dataset, Sample, Window
from sarsynth.core.data.formats import WRITERS
from sarsynth.core.data.loader import load_dataset

CHIP_SIZE_PIXELS = 128


def add_chip_windows(mosaic: Sample) -> Sample:
    """Return `mosaic` with one window for each chip, so that no training crop spans two chips."""
    windows = tuple(
        Window(x=x, y=y, width=CHIP_SIZE_PIXELS, height=CHIP_SIZE_PIXELS, tags=("vehicle",))
        for y in range(0, mosaic.height, CHIP_SIZE_PIXELS)
        for x in range(0, mosaic.width, CHIP_SIZE_PIXELS)
    )
    boxes = tuple(replace(box, label="vehicle") for box in mosaic.boxes or ())
    return replace(mosaic, boxes=boxes, tags=("vehicle",), windows=windows)


def main(data_directory: Path, output_directory: Path) -> None:
    """Write the merged dataset to `output_directory` in DOTA format."""
    scenes = load_dataset(data_directory / "minisar")
    mosaics = [add_chip_windows(mosaic) for mosaic in load_dataset(data_directory / "mstar")]
    for name, content in WRITERS["dota"](Dataset([*scenes, *mosaics])):
        path = output_directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
