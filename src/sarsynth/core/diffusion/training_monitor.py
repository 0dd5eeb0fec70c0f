"""Generates slices from a model in training: previews, and the statistics for its card."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from sarsynth.core import limits
from sarsynth.core.data.contact_sheet import ContactSheetCell, render_contact_sheet
from sarsynth.core.data.images import GrayImage, encode_png
from sarsynth.core.data.sharpness import compute_clarity
from sarsynth.core.data.slices import Slice
from sarsynth.core.diffusion.card import OutputStatistics
from sarsynth.core.diffusion.config import GeneratorTrainingConfig
from sarsynth.core.diffusion.pipeline import DiffusionPipeline
from sarsynth.core.diffusion.slice_request import SliceRequest
from sarsynth.core.training.progress import Progress
from sarsynth.core.training.time_budget import TimeBudget

_PREVIEW_SLICE_COUNT = 4
_MAX_SIDE_PIXELS = 512


class TrainingMonitor:
    """Generates slices with the boxes and tags of `slices`. Slice i has the seed i."""

    def __init__(
        self, pipeline: DiffusionPipeline, slices: Sequence[Slice], config: GeneratorTrainingConfig
    ) -> None:
        self._pipeline = pipeline
        self._preset = config.preset
        self._requests = [_build_request(source, config.generator.classes) for source in slices]

    def generate_previews(self, on_step: Callable[[], None]) -> list[GrayImage]:
        """Return the first four slices. `on_step` is called at each sampling step."""
        return [self._generate(index, on_step) for index in range(_PREVIEW_SLICE_COUNT)]

    def generate_all(self, seconds: float, progress: Progress) -> list[GrayImage]:
        """Return at least the first four slices, and as many more as `seconds` allows."""
        count = len(self._requests)
        budget = TimeBudget(seconds=seconds)
        images = []
        for index in budget.iterate(range(count), 0, 1, min_count=_PREVIEW_SLICE_COUNT):
            on_step = partial(progress.report, index / count, "measuring its output")
            images.append(self._generate(index, on_step))
        return images

    def render_preview(self, images: Sequence[GrayImage]) -> bytes:
        """Return a PNG contact sheet of the first four of `images`, with their boxes."""
        cells = [
            ContactSheetCell(pixels, request.boxes)
            for pixels, request in zip(images[:_PREVIEW_SLICE_COUNT], self._requests, strict=False)
        ]
        return encode_png(render_contact_sheet(cells))

    def _generate(self, index: int, on_step: Callable[[], None]) -> GrayImage:
        preset = self._preset
        request = self._requests[index]
        return self._pipeline.generate(request, index, preset.steps, preset.guidance, on_step)


def compute_output_statistics(images: Sequence[GrayImage]) -> OutputStatistics:
    """Return the distribution of mean grey level and clarity over `images`."""
    means = np.array([pixels.mean() for pixels in images])
    return OutputStatistics(
        mean_grey=float(means.mean()),
        mean_grey_std=float(means.std()),
        clarities=sorted(round(compute_clarity(pixels), 1) for pixels in images),
    )


def _build_request(source: Slice, classes: Sequence[str]) -> SliceRequest:
    height, width = (
        min(max(side, limits.MIN_SIDE), _MAX_SIDE_PIXELS) for side in source.pixels.shape
    )
    boxes = tuple(
        box
        for box in source.boxes or ()
        if box.intersects_image(width, height) and box.label in classes
    )
    return SliceRequest(width, height, boxes, source.tags)
