"""Tests of an evaluation's warnings, and of its summary of runs that lack a breakdown."""

import pytest

from sarsynth.core.evaluation.arms import Arm
from sarsynth.core.evaluation.diagnostics import compute_improvement, list_warnings
from sarsynth.core.evaluation.results import METRICS, RunMetrics, summarize_arms

BASELINE = Arm(name="real", kind="real")
CEILING = Arm(name="ceiling", kind="ceiling")


def create_runs(*values, **fields):
    return [RunMetrics(all=dict.fromkeys(METRICS, value), by_tag={}, **fields) for value in values]


@pytest.mark.parametrize(
    ("half_length_runs", "ceiling_runs", "expected_message"),
    [
        (create_runs(29.5, 31), create_runs(50, 51), None),
        ([], create_runs(50, 51), None),
        (create_runs(25, 27), create_runs(50, 51), "4.5 higher after 100 steps than after 50"),
        (create_runs(30, 31), create_runs(32, 30), "no significant gain at 100 steps"),
        ([], create_runs(50, 51, horizontal_boxes=True), "others with horizontal boxes"),
    ],
)
def test_list_warnings(half_length_runs, ceiling_runs, expected_message):
    runs = {"real": create_runs(30, 31), "ceiling": ceiling_runs}
    improvement = compute_improvement(runs["real"], half_length_runs)
    warnings = list_warnings(summarize_arms([BASELINE, CEILING], runs), runs, improvement, 100)
    assert [expected_message in warning for warning in warnings] == [True] * bool(expected_message)


def test_summary_omits_a_breakdown_that_a_stored_run_lacks():
    by_class = {"ship": dict.fromkeys(METRICS, 10)}
    runs = {"real": create_runs(30, 31, by_class=by_class), "ceiling": create_runs(50, 51)}
    assert [arm.by_class for arm in summarize_arms([BASELINE, CEILING], runs)] == [{}, {}]
