"""The curation steps that score a slice with a trained detector: the label audit and influence.

Both leave unlabelled samples unscored, and never drop them.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sarsynth.core.curation.audit import LabelAuditor
from sarsynth.core.curation.influence import InfluenceScorer
from sarsynth.core.curation.step import (
    CurationBatch,
    CurationStep,
    add_scores,
    select_lowest_fraction,
)
from sarsynth.core.data.dataset import Sample
from sarsynth.core.data.slices import compute_tile_windows, iter_tiles
from sarsynth.core.errors import ModelError


@dataclass(frozen=True)
class AuditStep(CurationStep):
    """Drops the samples whose label error score is above `threshold`.

    It adds `empty_box`, `unboxed_target` and `wrong_class`, the highest score of each kind of
    error; `audit`, the highest of those; and `audit_x` and `audit_y`, its position in pixels.
    """

    name = "audit"
    relative_cost = 8

    auditor: LabelAuditor
    threshold: float

    def process_batch(self, batch: CurationBatch) -> Iterator[Sample]:
        for sample in batch.samples:
            yield sample if sample.boxes is None else add_scores(sample, self._audit_sample(sample))

    def select_rejected(self, batch: CurationBatch) -> set[int]:
        return {
            index
            for index, sample in enumerate(batch.samples)
            if sample.boxes is not None and sample.scores["audit"] > self.threshold
        }

    def _audit_sample(self, sample: Sample) -> dict[str, float]:
        results = [self.auditor.audit_slice(tile) for tile in iter_tiles([sample])]
        scores = {
            "empty_box": max(result.empty_box.score for result in results),
            "unboxed_target": max(result.unboxed_target.score for result in results),
            "wrong_class": max(result.wrong_class.score for result in results),
        }
        scores["audit"] = max(scores.values())
        for window, result in zip(compute_tile_windows(sample), results, strict=True):
            for error in result:
                if error.box is not None and error.score == scores["audit"]:
                    box = error.box.translate(window.x, window.y)
                    scores |= {"audit_x": round(box.cx, 1), "audit_y": round(box.cy, 1)}
        return scores


@dataclass(frozen=True)
class InfluenceStep(CurationStep):
    """Adds the score `influence`, and drops the `drop_fraction` with the highest (worst) one.

    Raises `ModelError` if a score is not finite.
    """

    name = "influence"
    relative_cost = 10

    scorer: InfluenceScorer
    drop_fraction: float

    def process_batch(self, batch: CurationBatch) -> Iterator[Sample]:
        for sample in batch.samples:
            if sample.boxes is None:
                yield sample
                continue
            score = float(np.mean([self.scorer.score(tile) for tile in iter_tiles([sample])]))
            if not math.isfinite(score):
                raise ModelError(
                    f"the detector's gradient on {sample.name} is not finite; retrain the detector"
                )
            yield add_scores(sample, {"influence": score})

    def select_rejected(self, batch: CurationBatch) -> set[int]:
        indices = [index for index, sample in enumerate(batch.samples) if sample.boxes is not None]
        benefits = [-batch.samples[index].scores["influence"] for index in indices]
        return {indices[rank] for rank in select_lowest_fraction(benefits, self.drop_fraction)}
