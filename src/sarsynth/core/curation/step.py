"""The interface that every curation step implements."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import numpy as np

from sarsynth.core.data.dataset import Sample
from sarsynth.core.diffusion.card import OutputStatistics


@dataclass(frozen=True)
class CurationBatch:
    """The samples that no earlier step has dropped.

    Attributes:
        output_directory: Where a step writes the images that it changes.
        generator_statistics: Replaces the batch's own statistics if the batch is too small to have
            any. None otherwise.
    """

    samples: Sequence[Sample]
    output_directory: Path
    generator_statistics: OutputStatistics | None = None


class CurationStep(ABC):
    """Scores or changes each sample of a batch, and then selects the samples to drop.

    Attributes:
        name: Shown as the progress stage, and stored in `Sample.dropped`.
        relative_cost: Approximate time for one sample, relative to `MeasurementStep`.
        can_reject: Whether the step appears in a result's `dropped` counts.
    """

    name: ClassVar[str]
    relative_cost: ClassVar[int]
    can_reject: ClassVar[bool] = True

    @abstractmethod
    def process_batch(self, batch: CurationBatch) -> Iterator[Sample]:
        """Yield each of `batch.samples` in order, with this step's scores and changes."""

    def select_rejected(self, batch: CurationBatch) -> set[int]:
        """Return the indices of the samples to drop. `batch` holds the processed samples."""
        return set()


def add_scores(sample: Sample, scores: Mapping[str, float]) -> Sample:
    """Return `sample` with `scores` added to its own, replacing those of the same name."""
    return replace(sample, scores={**sample.scores, **scores})


def select_lowest_fraction(values: Sequence[float], fraction: float) -> set[int]:
    """Return the indices of the lowest `fraction` of `values`. The count is rounded down."""
    count = math.floor(round(fraction * len(values), 9))
    return set(np.argsort(values, kind="stable")[:count].tolist())
