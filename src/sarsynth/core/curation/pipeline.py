"""Runs a list of curation steps on a set of candidates."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sarsynth.core.curation.clarity import MeasurementStep
from sarsynth.core.curation.step import CurationBatch, CurationStep
from sarsynth.core.data.dataset import Sample
from sarsynth.core.diffusion.card import OutputStatistics
from sarsynth.core.training.progress import Progress

# A smaller set has no meaningful quantile or standard deviation.
_MIN_SET_SIZE_FOR_STATISTICS = 4


@dataclass(frozen=True)
class CurationPipeline:
    """Measures each candidate, and then applies `steps` in order.

    `generator_statistics` describes the output of the candidates' generator. It replaces the
    candidates' own statistics if there are fewer than four of them.
    """

    steps: Sequence[CurationStep]
    generator_statistics: OutputStatistics | None = None

    def curate_samples(
        self, candidates: Sequence[Sample], output_directory: Path, progress: Progress
    ) -> list[Sample]:
        """Return every candidate with its scores, and with `dropped` set if a step rejected it.

        A dropped sample is not passed to later steps. Changed images go to `output_directory`.
        """
        samples = list(candidates)
        is_small = len(samples) < _MIN_SET_SIZE_FOR_STATISTICS
        statistics = self.generator_statistics if is_small else None
        steps = [MeasurementStep(), *self.steps]
        for step, step_progress in zip(steps, _divide_progress(steps, progress), strict=True):
            indices = [index for index, sample in enumerate(samples) if sample.dropped is None]
            batch = CurationBatch(
                [samples[index] for index in indices], output_directory, statistics
            )
            processed = _process_batch(step, batch, step_progress)
            rejected = step.select_rejected(replace(batch, samples=processed))
            for rank, (index, sample) in enumerate(zip(indices, processed, strict=True)):
                samples[index] = replace(sample, dropped=step.name) if rank in rejected else sample
        return samples

    def count_dropped(self, samples: Sequence[Sample]) -> dict[str, int]:
        """Return how many of `samples` each step that can reject has dropped, in step order."""
        counts = Counter(sample.dropped for sample in samples)
        return {step.name: counts[step.name] for step in self.steps if step.can_reject}


def _divide_progress(steps: Sequence[CurationStep], progress: Progress) -> list[Progress]:
    total_cost = sum(step.relative_cost for step in steps)
    ranges = []
    cost = 0
    for step in steps:
        start, cost = cost, cost + step.relative_cost
        ranges.append(progress.select_range(start / total_cost, cost / total_cost))
    return ranges


def _process_batch(step: CurationStep, batch: CurationBatch, progress: Progress) -> list[Sample]:
    processed = []
    progress.report(0, step.name)
    for sample in step.process_batch(batch):
        processed.append(sample)
        progress.report(len(processed) / len(batch.samples), step.name)
    return processed
