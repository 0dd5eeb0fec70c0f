"""Measures the CPU time of inserting two ships into an 800 x 800 scene with the `ships` starter.

    python benchmarks/insertion.py [--steps N] [--guidance G]

It covers everything from reading the scene to writing the PNG file. To compare two revisions, run
this file with each one's `src` directory on PYTHONPATH.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from sarsynth.core.data.dataset import Sample, SceneReference
from sarsynth.core.data.images import encode_png
from sarsynth.core.diffusion.card import STARTERS_DIRECTORY, GeneratorCard
from sarsynth.core.diffusion.pipeline import DiffusionPipeline
from sarsynth.core.diffusion.sample_generator import SampleGenerator
from sarsynth.core.diffusion.slice_request import SliceRequest
from sarsynth.core.geometry.box import Box

SCENE_SIDE_PIXELS = 800
SHIPS = (Box(200, 300, 60, 16, 30, "ship"), Box(600, 500, 40, 12, 110, "ship"))
REPEAT_COUNT = 3


def main() -> None:
    """Print the median CPU seconds of one insertion, after one that is not timed."""
    card = GeneratorCard.read(STARTERS_DIRECTORY / "ships")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=card.steps)
    parser.add_argument("--guidance", type=float, default=card.guidance)
    options = parser.parse_args()
    torch.set_num_threads(1)
    pipeline = DiffusionPipeline.load(STARTERS_DIRECTORY / "ships", torch.device("cpu"))
    side = SCENE_SIDE_PIXELS
    request = SliceRequest(side, side, SHIPS, ("sea",), SceneReference("data", 0, "insert"))
    seconds = []
    with tempfile.TemporaryDirectory() as directory:
        scene = Sample("sea", Path(directory) / "sea.png", side, side, ())
        pixels = np.random.default_rng(0).rayleigh(20, (side, side)).astype(np.uint8)
        scene.image.write_bytes(encode_png(pixels))
        for seed in range(REPEAT_COUNT + 1):
            # A new generator has no decoded scene.
            generator = SampleGenerator(
                pipeline, "ships", options.steps, options.guidance, lambda *_: scene
            )
            start_time = time.process_time()
            list(generator.generate_samples([(request, seed)], Path(directory), lambda: None))
            seconds.append(time.process_time() - start_time)
    median_seconds = statistics.median(seconds[1:])
    print(f"{options.steps} steps, guidance {options.guidance:g}: {median_seconds:.3f} CPU seconds")


if __name__ == "__main__":
    main()
