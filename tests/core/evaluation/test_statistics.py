"""Tests of the paired comparison across seeds."""

import math

import pytest

from sarsynth.core.evaluation.statistics import compute_paired_difference

BASELINE = [50, 60, 70]
T_CRITICAL = 4.302653  # the 97.5% quantile of Student's t with 2 degrees of freedom


@pytest.mark.parametrize(
    ("values", "mean", "variance", "verdict"),
    [
        ([53, 62, 74], 3, 1, "gain"),
        ([47, 58, 66], -3, 1, "loss"),
        ([58, 59, 72], 3, 21, "no measurable gain"),
    ],
)
def test_paired_difference_has_student_t_interval(values, mean, variance, verdict):
    difference = compute_paired_difference(values, BASELINE)
    margin_of_error = T_CRITICAL * math.sqrt(variance / 3)
    assert difference.mean == pytest.approx(mean)
    assert difference.low == pytest.approx(mean - margin_of_error)
    assert difference.high == pytest.approx(mean + margin_of_error)
    assert difference.verdict == verdict


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("offset", "verdict"), [(0, "no measurable gain"), (2, "gain"), (0.1, "gain"), (-2, "loss")]
)
def test_paired_difference_with_zero_variance_has_point_interval(offset, verdict):
    difference = compute_paired_difference([value + offset for value in BASELINE], BASELINE)
    assert (difference.low, difference.mean, difference.high) == pytest.approx([offset] * 3)
    assert difference.verdict == verdict
