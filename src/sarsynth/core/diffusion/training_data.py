"""Reads a generator's training data, within bounds on memory and start-up time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sarsynth.core.data.dataset import Dataset
from sarsynth.core.data.fingerprints import Fingerprints
from sarsynth.core.data.slices import Slice, iter_slices
from sarsynth.core.diffusion.card import BaseName
from sarsynth.core.diffusion.config import GeneratorTrainingConfig, select_box_samples
from sarsynth.core.diffusion.speckle import SpeckleStatisticsTable
from sarsynth.core.diffusion.training_subset import select_training_subset
from sarsynth.core.training.progress import Progress

# A pixel takes one byte. Each limit is about twice what the base's default training samples.
_MAX_PIXEL_COUNTS: dict[BaseName, float] = {"compact": 1e9, "sd": 32e9}
_MIN_PIXEL_COUNT = 32e6
# About a tenth of what one core reads and measures in a second. It is not timed, so that a resumed
# training selects the same samples.
_PIXELS_PER_BUDGET_SECOND = 2e6


@dataclass(frozen=True)
class TrainingData:
    """The samples that a generator trains on, in memory.

    Attributes:
        samples: The training split, or a subset if it is too large.
        slices: The slices of `samples`.
        box_slices: Those of `slices` that the config's `box_samples` selects for stage 2.
        fingerprints: Of `samples` and of the parent's training images. None if the parent has
            none, because a partial record would appear complete.
    """

    samples: Dataset
    slices: list[Slice]
    box_slices: list[Slice]
    speckle_table: SpeckleStatisticsTable
    fingerprints: Fingerprints | None


def load_training_data(
    training: Dataset, config: GeneratorTrainingConfig, progress: Progress
) -> TrainingData:
    """Read and measure `training`, or a seeded subset that suits the config's time budget."""
    samples = _select_samples(training, config)

    def iter_with_progress[T](items: Sequence[T], pass_index: int) -> Iterator[T]:
        for index, item in enumerate(items):
            progress.report((pass_index + index / len(items)) / 3, "reading the dataset")
            yield item

    box_names = {sample.name for sample in select_box_samples(samples, config.box_samples)}
    slices: list[Slice] = []
    box_slices: list[Slice] = []
    for sample in iter_with_progress(samples.samples, 0):
        sample_slices = list(iter_slices([sample]))
        slices += sample_slices
        if sample.name in box_names:
            box_slices += sample_slices
    speckle_table = SpeckleStatisticsTable.from_slices(
        iter_with_progress(slices, 1), config.generator.tags
    )
    inherited = Fingerprints.read(config.parent_directory) if config.parent_directory else None
    fingerprints = None
    if inherited or not config.parent_directory:
        images = (sample.read_pixels() for sample in iter_with_progress(samples.samples, 2))
        fingerprints = Fingerprints.from_images(images, inherited)
    return TrainingData(samples, slices, box_slices, speckle_table, fingerprints)


def _select_samples(training: Dataset, config: GeneratorTrainingConfig) -> Dataset:
    max_pixel_count = _MAX_PIXEL_COUNTS[config.generator.base]
    if config.seconds:
        budget_pixel_count = max(config.seconds * _PIXELS_PER_BUDGET_SECOND, _MIN_PIXEL_COUNT)
        max_pixel_count = min(max_pixel_count, budget_pixel_count)
    # Each stage gets a subset of its own samples. Without `box_samples`, the two are equal.
    selected_ids = {
        id(sample)
        for stage_samples in (training, select_box_samples(training, config.box_samples))
        for sample in select_training_subset(stage_samples, max_pixel_count, config.seed)
    }
    return training.with_samples(sample for sample in training if id(sample) in selected_ids)
