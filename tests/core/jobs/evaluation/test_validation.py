"""Tests of an evaluation request's checks and arms."""

import pytest

from sarsynth.core.errors import InputError
from sarsynth.core.jobs.evaluation.validation import build_arms


def test_each_control_adds_as_many_slices_as_the_set_at_each_ratio(context, resolve_spec):
    spec = resolve_spec(
        sets={"new": "correct"}, controls=["copy_paste"], ratios=[2, 8], ceiling_dataset_id="full"
    )
    assert (spec.split, spec.steps) == ("test", 6000)
    assert [(arm.name, arm.added) for arm in build_arms(spec, context.fetch_dataset)] == [
        ("real", 0),
        ("new x2", 2),
        ("copy_paste x2", 2),
        ("new x8", 8),
        ("copy_paste x8", 8),
        ("ceiling", 0),
    ]


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({}, "no generated slices"),
        ({"sets": {"real": "correct"}}, "another arm"),
        ({"sets": {"new": "correct"}, "ratios": [40]}, "a set has fewer"),
        ({"sets": {"new": "correct"}, "split": "val"}, "no box in a val split"),
        ({"sets": {"new": "correct"}, "detector": "yolo"}, "none of compact"),
    ],
)
def test_invalid_evaluation_is_rejected(resolve_spec, options, expected_message):
    with pytest.raises(InputError, match=expected_message):
        resolve_spec(**options)
