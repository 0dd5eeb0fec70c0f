"""Tests of the curation pipeline, with fake steps."""

import pytest

from sarsynth.core.curation.pipeline import CurationPipeline
from sarsynth.core.diffusion.card import OutputStatistics
from sarsynth.core.training.progress import Progress
from tests.support.samples import create_checkerboard, write_background_dataset
from tests.support.steps import RejectingStep


@pytest.fixture
def candidates(tmp_path):
    """Five samples with the names 0 to 4."""
    return write_background_dataset(tmp_path, [create_checkerboard(50, 1)] * 5).samples


def create_step(name, rejected_names=(), relative_cost=1):
    return RejectingStep(lambda sample: sample.name in rejected_names, name, relative_cost)


def test_dropped_sample_names_its_step_and_skips_later_steps(candidates, tmp_path):
    steps = [create_step("first", {"0", "2"}), create_step("second", {"2", "3"})]
    pipeline = CurationPipeline([*steps, create_step("third")])
    curated = pipeline.curate_samples(candidates, tmp_path, Progress())
    assert [sample.name for sample in curated] == list("01234")
    assert [sample.dropped for sample in curated] == ["first", None, "first", "second", None]
    assert [sample.name for sample in steps[1].batches[0].samples] == list("134")
    assert list(curated[0].scores) == ["clarity", "mean_grey", "first"]
    assert list(curated[1].scores) == ["clarity", "mean_grey", "first", "second", "third"]
    assert list(pipeline.count_dropped(curated).items()) == [
        ("first", 2),
        ("second", 1),
        ("third", 0),
    ]
    assert not any(sample.scores or sample.dropped for sample in candidates)


def test_later_steps_accept_an_empty_batch(candidates, tmp_path):
    pipeline = CurationPipeline([create_step("first", set("01234")), create_step("second")])
    curated = pipeline.curate_samples(candidates, tmp_path, Progress())
    assert pipeline.count_dropped(curated) == {"first": 5, "second": 0}


def test_dropped_counts_omit_a_step_that_cannot_reject():
    step = create_step("matching")
    step.can_reject = False
    assert CurationPipeline([step]).count_dropped([]) == {}


@pytest.mark.parametrize(("count", "expects_statistics"), [(3, True), (4, False)])
def test_steps_get_generator_statistics_only_for_fewer_than_four_candidates(
    candidates, tmp_path, count, expects_statistics
):
    statistics = OutputStatistics(mean_grey=100, mean_grey_std=50, clarities=[1, 2])
    steps = [create_step("first", {"0", "1"}), create_step("second")]
    CurationPipeline(steps, statistics).curate_samples(candidates[:count], tmp_path, Progress())
    assert steps[1].batches[0].generator_statistics == (statistics if expects_statistics else None)


def test_progress_is_divided_by_relative_cost(candidates, tmp_path):
    final_fractions = {}
    progress = Progress(lambda fraction, stage, loss: final_fractions.update({stage: fraction}))
    steps = [create_step("first", relative_cost=2), create_step("second", relative_cost=7)]
    CurationPipeline(steps).curate_samples(candidates, tmp_path, progress)
    assert final_fractions == pytest.approx({"measuring": 0.1, "first": 0.3, "second": 1})
