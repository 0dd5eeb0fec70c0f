"""Tests of the helpers of curation steps."""

from sarsynth.core.curation.step import select_lowest_fraction


def test_select_lowest_fraction_rounds_the_count_down():
    assert select_lowest_fraction([5, 1, 9, 2, 7, 3, 8, 6, 4, 10], 0.3) == {1, 3, 5}
    assert select_lowest_fraction([5, 1, 9, 2, 7, 3], 0.3) == {1}
