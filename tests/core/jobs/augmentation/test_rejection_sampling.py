"""Tests of the rounds of generation and curation, with a fake generator."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pytest

from sarsynth.core.curation.pipeline import CurationPipeline
from sarsynth.core.data.dataset import Sample
from sarsynth.core.jobs.augmentation.rejection_sampling import (
    SURPLUS,
    RejectionSampler,
    mark_surplus,
)
from sarsynth.core.training.progress import Progress
from tests.support.contexts import FakeJobContext
from tests.support.factories import write_image
from tests.support.steps import RejectingStep


@dataclass
class FakeGenerator:
    """Generates a uniform image for each index, and names the sample after that index."""

    interrupt_index: int | None = None
    generated_indices: list[int] = field(default_factory=list)

    def generate_candidates(self, indices, output_directory, on_step):
        for index in indices:
            if index == self.interrupt_index:
                raise KeyboardInterrupt
            on_step()
            path = output_directory / f"{index}.png"
            write_image(path, np.full((8, 8), index % 256, np.uint8))
            self.generated_indices.append(index)
            yield Sample(str(index), path, 8, 8, ())


def create_sampler(context, generator, acceptance_interval):
    """Return a sampler that accepts one candidate in `acceptance_interval`, or none if it is 0."""

    def is_rejected(sample):
        return acceptance_interval == 0 or int(sample.name) % acceptance_interval != 0

    pipeline = CurationPipeline([RejectingStep(is_rejected, name="audit")])
    return RejectionSampler(generator.generate_candidates, pipeline, context)


def count_accepted(samples):
    return sum(sample.dropped is None for sample in samples)


@pytest.fixture
def context(tmp_path):
    return FakeJobContext(tmp_path)


def test_sampler_runs_rounds_until_the_target_count_is_accepted(context):
    sampler = create_sampler(context, FakeGenerator(), acceptance_interval=4)
    samples, shortfall = sampler.collect_candidates(20, math.inf, Progress(context.report_progress))

    assert shortfall is None
    assert 20 <= count_accepted(samples) <= 23
    assert [sample.name for sample in samples] == [str(index) for index in range(len(samples))]
    assert [sample.read_pixels()[0, 0] for sample in samples] == list(range(len(samples)))
    fractions = [round(fraction, 9) for fraction, _, _ in context.reports]
    assert fractions == sorted(fractions) and fractions[-1] <= 1
    assert {"round 1: generating", "round 2: audit"} <= {stage for _, stage, _ in context.reports}


def test_sampler_aborts_when_no_candidate_is_accepted(context):
    sampler = create_sampler(context, FakeGenerator(), acceptance_interval=0)
    samples, shortfall = sampler.collect_candidates(2, math.inf, Progress())
    assert count_accepted(samples) == 0
    assert 200 <= len(samples) < 400
    assert f"audit dropped {len(samples)} of {len(samples)}" in shortfall


@pytest.mark.parametrize(("acceptance_interval", "is_aborted"), [(15, False), (30, True)])
def test_sampler_aborts_only_below_an_acceptance_rate_of_one_in_20(
    context, acceptance_interval, is_aborted
):
    sampler = create_sampler(context, FakeGenerator(), acceptance_interval)
    samples, shortfall = sampler.collect_candidates(25, math.inf, Progress())
    assert (shortfall is not None) == is_aborted
    assert (count_accepted(samples) < 25) == is_aborted


def test_sampler_returns_one_candidate_when_the_time_budget_is_spent(context):
    sampler = create_sampler(context, FakeGenerator(), acceptance_interval=1)
    samples, shortfall = sampler.collect_candidates(50, 1e-12, Progress())
    assert len(samples) == count_accepted(samples) == 1
    assert "the time ran out" in shortfall


def test_resumed_sampler_generates_only_the_incomplete_rounds(context, tmp_path):
    interrupted = create_sampler(context, FakeGenerator(interrupt_index=40), acceptance_interval=4)
    with pytest.raises(KeyboardInterrupt):
        interrupted.collect_candidates(20, math.inf, Progress())

    generator = FakeGenerator()
    resumed, _ = create_sampler(context, generator, 4).collect_candidates(20, math.inf, Progress())
    uninterrupted = create_sampler(FakeJobContext(tmp_path), FakeGenerator(), 4)
    expected, _ = uninterrupted.collect_candidates(20, math.inf, Progress())

    assert 0 < generator.generated_indices[0] <= 40
    assert [replace(sample, image=Path()) for sample in resumed] == [
        replace(sample, image=Path()) for sample in expected
    ]


def test_mark_surplus_keeps_a_seeded_subset_of_the_accepted_candidates():
    candidates = [
        Sample(str(index), Path(), 8, 8, dropped="audit" if index < 5 else None)
        for index in range(30)
    ]
    marked = mark_surplus(candidates, target_count=10, seed=1)
    assert marked[:5] == candidates[:5]
    assert count_accepted(marked) == 10
    assert sum(sample.dropped == SURPLUS for sample in marked) == 15
    assert marked == mark_surplus(candidates, 10, seed=1) != mark_surplus(candidates, 10, seed=2)
    assert mark_surplus(candidates, target_count=25, seed=1) == candidates
