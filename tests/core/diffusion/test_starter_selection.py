"""Tests of the choice of a starter, and of the subset that bounds a training's memory."""

from pathlib import Path

import pytest
import torch

from sarsynth.core.data.dataset import Dataset, Sample
from sarsynth.core.data.loader import load_dataset
from sarsynth.core.diffusion.card import STARTERS_DIRECTORY
from sarsynth.core.diffusion.starter_selection import select_starter
from sarsynth.core.diffusion.training_subset import select_training_subset
from sarsynth.core.geometry.box import Box

STARTERS = {name: STARTERS_DIRECTORY / name for name in ("ships", "vehicles")}


def create_dataset(labels):
    """Return one 10 x 10 sample for each label. Their image files do not exist."""
    return Dataset(
        Sample(str(index), Path("missing.png"), 10, 10, (Box(5, 5, 4, 2, 0, label),))
        for index, label in enumerate(labels)
    )


@pytest.mark.parametrize(("name", "expected"), [("ssdd", "ships"), ("mstar", "vehicles")])
def test_select_starter_returns_the_model_of_the_same_domain(real_data, name, expected):
    dataset = load_dataset(real_data / name).select_split("val")
    assert select_starter(STARTERS, dataset, torch.device("cpu"), lambda: None) == expected


def test_select_starter_rejects_an_empty_dataset():
    with pytest.raises(ValueError, match="0 samples"):
        select_starter(STARTERS, Dataset([]), torch.device("cpu"), lambda: None)


def test_subset_of_a_small_dataset_is_the_dataset():
    dataset = create_dataset(["ship"] * 5)
    assert select_training_subset(dataset, 500, seed=0).samples == dataset.samples


def test_subset_is_bounded_seeded_and_keeps_a_rare_class():
    dataset = create_dataset(["ship"] * 997 + ["buoy"] * 3)
    first, repeated, other = (select_training_subset(dataset, 2000, seed) for seed in (0, 0, 1))
    assert len(first) == 20
    assert sum(sample.boxes[0].label == "buoy" for sample in first) == 3
    assert first.samples == repeated.samples != other.samples


def test_subset_has_every_class_even_above_the_limit():
    subset = select_training_subset(create_dataset("aabbcc"), 1, seed=0)
    assert subset.used_classes == ["a", "b", "c"]
