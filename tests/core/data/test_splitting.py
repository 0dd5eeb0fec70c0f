"""Assignment of groups to splits."""

from collections import Counter
from pathlib import Path

import pytest

from sarsynth.core.data.dataset import Sample
from sarsynth.core.data.splitting import SplitConfig, assign_splits
from sarsynth.core.geometry.box import Box


def split_groups(sizes, labels=None, can_hold_out=None, **overrides):
    """Return the split of each group, and the number of samples in each split."""
    samples, groups = [], []
    for size, label in zip(sizes, labels or ["ship"] * len(sizes), strict=True):
        groups.append(range(len(samples), len(samples) + size))
        samples += [Sample("a", Path("a.png"), 64, 64, (Box(9, 9, 4, 4, label=label),))] * size
    config = SplitConfig(**{"val_share": 0.2, "test_share": 0.1, "seed": 0} | overrides)
    splits = assign_splits(samples, groups, can_hold_out or [True] * len(samples), config)
    assert all(len({splits[index] for index in group}) == 1 for group in groups)
    return [splits[group[0]] for group in groups], Counter(splits)


@pytest.mark.parametrize("seed", range(5))
def test_shares_count_images_and_a_large_group_goes_to_train(seed):
    group_splits, counts = split_groups([50, 4, 3, 3] + [1] * 40, seed=seed)
    assert group_splits[0] == "train"
    assert counts["val"] == pytest.approx(20, abs=1) and counts["test"] == pytest.approx(10, abs=1)


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [([9], {"train"}), ([9, 9], {"train", "test"}), ([1, 1, 1], {"train", "val", "test"})],
)
def test_each_split_gets_a_group_while_one_remains_for_train(sizes, expected):
    assert set(split_groups(sizes)[0]) == expected


def test_zero_share_omits_the_split():
    assert split_groups([1] * 10, test_share=0)[1] == {"train": 8, "val": 2}


@pytest.mark.parametrize("seed", range(5))
def test_group_with_an_ineligible_sample_goes_to_train(seed):
    can_hold_out = [True, False] + [True] * 6
    assert split_groups([2] * 4, can_hold_out=can_hold_out, seed=seed)[0][0] == "train"


@pytest.mark.parametrize("seed", range(5))
def test_trials_put_a_rare_class_in_every_split(seed):
    labels = ["rare"] * 3 + ["ship"] * 37
    group_splits, _ = split_groups([1] * 40, labels, seed=seed, trial_count=256)
    assert set(group_splits[:3]) == {"train", "val", "test"}


def test_seed_determines_the_assignment():
    first, repeated, other = (split_groups([1] * 40, seed=seed)[0] for seed in (0, 0, 1))
    assert first == repeated != other
