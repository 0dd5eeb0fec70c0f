"""Assigning groups of samples to the train, val and test splits."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sarsynth.core.data.dataset import Sample, Split

# Trials times samples, which bounds the time of the search for a balanced assignment.
_MAX_SAMPLE_TRIALS = 2_000_000
# Added to the imbalance for each class that a split lacks. Training on a class matters most.
_MISSING_CLASS_PENALTIES: dict[Split, float] = {"train": 10.0, "val": 1.0, "test": 1.0}


@dataclass(frozen=True)
class SplitConfig:
    """The target sizes of the splits.

    Attributes:
        val_share, test_share: Fractions of the samples that may be held out. 0 omits the split.
        seed: The seed of the random assignment.
        trial_count: The number of random assignments from which the most balanced is chosen.
    """

    val_share: float
    test_share: float
    seed: int
    trial_count: int = 1

    @property
    def shares(self) -> dict[Split, float]:
        """The positive target fractions, in the order in which the splits are filled."""
        shares: dict[Split, float] = {
            "test": self.test_share,
            "val": self.val_share,
            "train": 1 - self.val_share - self.test_share,
        }
        return {split: share for split, share in shares.items() if share > 0}


def assign_splits(
    samples: Sequence[Sample],
    groups: Sequence[Sequence[int]],
    can_hold_out: Sequence[bool],
    config: SplitConfig,
) -> list[Split]:
    """Return the split of each sample. All samples of a group get the same one.

    Test, then val, gets at least one group, provided that another remains for train.

    Args:
        samples: The samples, whose boxes are balanced by class across the splits.
        groups: A partition of the indices of `samples`.
        can_hold_out: For each sample, whether it may be in val or test. A group with any sample
            that may not goes to train.
        config: The target sizes.
    """
    eligible = [group for group in groups if all(can_hold_out[index] for index in group)]
    sizes = [len(group) for group in eligible]
    box_counts = [
        Counter(box.label for index in group for box in samples[index].boxes or ())
        for group in eligible
    ]
    rng = np.random.default_rng(config.seed)
    trial_count = max(min(config.trial_count, _MAX_SAMPLE_TRIALS // max(len(samples), 1)), 1)
    group_splits = min(
        (_sample_assignment(sizes, config.shares, rng) for _ in range(trial_count)),
        key=lambda assignment: _compute_imbalance(assignment, sizes, box_counts, config.shares),
    )
    splits: list[Split] = ["train"] * len(samples)
    for group, split in zip(eligible, group_splits, strict=True):
        for index in group:
            splits[index] = split
    return splits


def _sample_assignment(
    sizes: Sequence[int], shares: Mapping[Split, float], rng: np.random.Generator
) -> list[Split]:
    """Fill each held-out split with groups in random order, skipping those that are too large."""
    assignment: list[Split] = ["train"] * len(sizes)
    order = rng.permutation(len(sizes))[::-1].tolist()
    for split, share in shares.items():
        candidates = [index for index in order if assignment[index] == "train"]
        if split == "train" or len(candidates) < 2:
            continue
        remaining_count = round(share * sum(sizes))
        selected: list[int] = []
        for index in candidates:
            # A group is added if that brings the split closer to its target size.
            if sizes[index] < 2 * remaining_count and len(selected) < len(candidates) - 1:
                selected.append(index)
                remaining_count -= sizes[index]
        for index in selected or [min(candidates, key=lambda index: sizes[index])]:
            assignment[index] = split
    return assignment


def _compute_imbalance(
    assignment: Sequence[Split],
    sizes: Sequence[int],
    box_counts: Sequence[Counter[str]],
    shares: Mapping[Split, float],
) -> float:
    """Return the L1 error of the splits' image shares, plus the mean one of their class shares."""
    image_counts: Counter[Split] = Counter()
    class_counts: dict[Split, Counter[str]] = {split: Counter() for split in shares}
    for split, size, counts in zip(assignment, sizes, box_counts, strict=True):
        image_counts[split] += size
        class_counts[split].update(counts)
    class_totals = sum(class_counts.values(), Counter[str]())
    imbalance = 0.0
    for split, share in shares.items():
        imbalance += abs(image_counts[split] / max(image_counts.total(), 1) - share)
        for name, total in class_totals.items():
            count = class_counts[split][name]
            penalty = 0 if count else _MISSING_CLASS_PENALTIES[split]
            imbalance += (abs(count / total - share) + penalty) / len(class_totals)
    return imbalance
