"""Time and peak memory of importing many slices, and of slicing one large scene, through the CLI.

Usage: python benchmarks/import_and_slice.py [SLICES [SIDE]]
With arguments, only the import is measured.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import tifffile

SCENE_SIDE_PIXELS = 20_000
SCENE_TILE_PIXELS = 400
SCENE_BOX_COUNT = 10_000


def create_speckle(rng: np.random.Generator, side: int) -> np.ndarray:
    """Return Rayleigh noise as a uint8 array of shape `(side, side)`."""
    return rng.rayleigh(30, (side, side)).clip(0, 255).astype(np.uint8)


def write_slices(root: Path, slice_count: int, side: int) -> None:
    """Write `slice_count` distinct JPEGs with DOTA labels, every fifth in the test split."""
    rng = np.random.default_rng(0)
    for index in range(slice_count):
        directory = root / ("test" if index % 5 == 0 else "train")
        directory.mkdir(parents=True, exist_ok=True)
        if index % 100 == 0:
            fixed_layer = create_speckle(rng, side)
            shifted_layer = create_speckle(rng, side)
        # Summing two layers at a new offset is ten times as fast as sampling new noise.
        pixels = fixed_layer // 2 + np.roll(shifted_layer, 5 * index, axis=0) // 2
        cv2.imwrite(str(directory / f"{index}.jpg"), pixels)
        (directory / f"{index}.txt").write_text("20 20 60 20 60 40 20 40 ship 0\n")


def write_scene(root: Path) -> None:
    """Write one tiled float32 TIFF with DOTA labels."""
    root.mkdir()
    rng = np.random.default_rng(0)
    tile_shape = (SCENE_TILE_PIXELS, SCENE_TILE_PIXELS)
    tile_count = (SCENE_SIDE_PIXELS // SCENE_TILE_PIXELS) ** 2
    tiles = (rng.random(tile_shape, np.float32) for _ in range(tile_count))
    shape = (SCENE_SIDE_PIXELS, SCENE_SIDE_PIXELS)
    tifffile.imwrite(root / "scene.tif", tiles, shape=shape, dtype=np.float32, tile=tile_shape)
    origins = rng.integers(SCENE_SIDE_PIXELS - 40, size=(SCENE_BOX_COUNT, 2))
    lines = (f"{x} {y} {x + 40} {y} {x + 40} {y + 9} {x} {y + 9} ship 0\n" for x, y in origins)
    (root / "scene.txt").write_text("".join(lines))


def time_command(title: str, home_directory: Path, *arguments: object) -> None:
    """Run the CLI with `arguments`, and print its duration and the peak RSS of any child."""
    command = [sys.executable, "-m", "sarsynth.cli", *map(str, arguments)]
    start_time = time.monotonic()
    subprocess.run(command, env=os.environ | {"SARSYNTH_HOME": str(home_directory)}, check=True)
    seconds = time.monotonic() - start_time
    peak_megabytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1000
    print(f"{title}: {seconds:.0f} s; largest process so far {peak_megabytes:.0f} MB")


def main(slice_count: int = 10_000, side: int = 512) -> None:
    """Measure an import of `slice_count` images of `side` x `side` pixels, then the slicing."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = Path(temporary_directory)
        write_slices(root / "slices", slice_count, side)
        time_command(f"{slice_count} slices", root / "home", "datasets", "upload", root / "slices")
        if len(sys.argv) > 1:
            return
        write_scene(root / "scene")
        time_command("a float scene", root / "home", "slice", root / "scene", "--out", root / "out")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
