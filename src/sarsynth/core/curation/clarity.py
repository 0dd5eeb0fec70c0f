"""SVDDD's clarity filter: drop the slices with the lowest variance of the Laplacian."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sarsynth.core.curation.step import (
    CurationBatch,
    CurationStep,
    add_scores,
    select_lowest_fraction,
)
from sarsynth.core.data.dataset import Sample
from sarsynth.core.data.sharpness import compute_clarity


class MeasurementStep(CurationStep):
    """Adds the scores `clarity` and `mean_grey`, which `ClarityStep` and `HsgagmStep` read."""

    name = "measuring"
    relative_cost = 1
    can_reject = False

    def process_batch(self, batch: CurationBatch) -> Iterator[Sample]:
        for sample in batch.samples:
            pixels = sample.read_pixels()
            scores = {"clarity": compute_clarity(pixels), "mean_grey": float(pixels.mean())}
            yield add_scores(sample, scores)


@dataclass(frozen=True)
class ClarityStep(CurationStep):
    """Drops the `drop_fraction` of a batch with the lowest clarity.

    In a batch with generator statistics, it drops the samples below that quantile of those.
    """

    name = "clarity"
    relative_cost = 0

    drop_fraction: float

    def process_batch(self, batch: CurationBatch) -> Iterator[Sample]:
        return iter(batch.samples)

    def select_rejected(self, batch: CurationBatch) -> set[int]:
        clarities = [sample.scores["clarity"] for sample in batch.samples]
        if batch.generator_statistics is None or self.drop_fraction == 0:
            return select_lowest_fraction(clarities, self.drop_fraction)
        threshold = np.quantile(batch.generator_statistics.clarities, self.drop_fraction)
        return {index for index, clarity in enumerate(clarities) if clarity < threshold}
