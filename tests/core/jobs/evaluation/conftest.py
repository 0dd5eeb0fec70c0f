"""Fixtures of the evaluation job's tests."""

from dataclasses import replace

import pytest

from sarsynth.core.data.dataset import Dataset
from sarsynth.core.data.loader import load_dataset
from sarsynth.core.jobs.evaluation.spec import EvaluationSpec
from sarsynth.core.jobs.evaluation.validation import resolve_evaluation_spec
from tests.support.contexts import FakeJobContext


@pytest.fixture
def markup_tag():
    """The tag of every second test image."""
    return "<script>x</script>"


@pytest.fixture
def context(tmp_path, ships, markup_tag):
    """Provides subsets of `ships`. `scarce` has one training image and the eight test images."""
    full = load_dataset(ships)
    first, *others = full.select_training()
    test_samples = [
        replace(sample, tags=(markup_tag,) if index % 2 else ())
        for index, sample in enumerate(full.select_split("test"))
    ]
    leaked = [replace(sample, split="train") for sample in test_samples[:3]]
    return FakeJobContext(
        tmp_path,
        full=full,
        scarce=Dataset([first, *test_samples]),
        correct=Dataset(others),
        shifted=Dataset(
            replace(sample, boxes=(sample.boxes[0].translate(45, 0),)) for sample in others
        ),
        leaked=Dataset(replace(sample, split=None) for sample in leaked),
        overlapping=Dataset([first, *test_samples, *leaked]),
        duplicated=Dataset([first, replace(first, split="test")]),
    )


@pytest.fixture
def resolve_spec(context):
    """A function that validates an evaluation request. The default dataset is `scarce`."""

    def resolve_options(dataset_id="scarce", **options):
        spec = EvaluationSpec(dataset_id=dataset_id, **options)
        return resolve_evaluation_spec(spec, context.fetch_dataset, context.architectures)

    return resolve_options
