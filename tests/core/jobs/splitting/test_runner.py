"""The splitting job."""

from dataclasses import replace

import pytest
from pydantic import ValidationError

from sarsynth.core.data.class_table import ClassTable
from sarsynth.core.data.dataset import Dataset, Provenance, Sample
from sarsynth.core.data.report import find_split_overlaps
from sarsynth.core.errors import InputError
from sarsynth.core.geometry.box import Box
from sarsynth.core.jobs.splitting.runner import run_splitting
from sarsynth.core.jobs.splitting.spec import SplittingSpec
from tests.support.contexts import FakeJobContext
from tests.support.factories import create_speckle_image, write_image

BOXES = (Box(50, 50, 30, 10, label="ship"),)


def write_overlapping_pairs(directory, scene_count):
    """Return two overlapping crops of each scene, one in train and one in val."""
    samples = []
    for index in range(scene_count):
        scene = create_speckle_image(width=240, height=180, level=60, seed=index)
        for split, left in (("train", 0), ("val", 20)):
            path = directory / split / f"{index}.png"
            write_image(path, scene[:, left : left + 220])
            samples.append(Sample(str(index), path, 220, 180, BOXES, split=split))
    return samples


def split_dataset(directory, dataset, **options):
    spec = SplittingSpec(dataset_id="d", **options)
    return run_splitting(spec, FakeJobContext(directory, d=dataset))


def test_splitting_removes_the_overlaps_that_the_report_finds(tmp_path):
    source = Dataset(write_overlapping_pairs(tmp_path, 10), ClassTable(("buoy", "ship")))
    assert len(find_split_overlaps(source)) == 10
    output = split_dataset(tmp_path, source, val_share=0.2, test_share=0.1)
    assert find_split_overlaps(output.dataset) == []
    assert output.serialize_summary() == {
        "splits": {"train": 14, "val": 4, "test": 2},
        "boxes": {"train": {"ship": 14}, "val": {"ship": 4}, "test": {"ship": 2}},
        "groups": 10,
        "largest_group": 2,
        "warnings": [],
    }
    assert output.dataset.class_table == source.class_table
    for sample, original in zip(output.dataset, source, strict=True):
        assert replace(sample, split=original.split) == original


def test_splitting_keeps_generated_unlabeled_and_dropped_samples_in_train(tmp_path):
    samples = write_overlapping_pairs(tmp_path, 6)
    samples[1] = replace(samples[1], origin=Provenance("ships", (), seed=0, steps=1, guidance=1))
    samples[3] = replace(samples[3], boxes=None)
    samples[5] = replace(samples[5], dropped="user")
    output = split_dataset(tmp_path, Dataset(samples))
    assert [sample.split for sample in output.dataset.all_samples[:6]] == ["train"] * 6
    assert any("split before augmenting" in warning for warning in output.summary.warnings)


def test_splitting_accepts_an_unlabeled_dataset_and_warns_about_missed_shares(tmp_path):
    samples = [replace(sample, boxes=None) for sample in write_overlapping_pairs(tmp_path, 3)]
    summary = split_dataset(tmp_path, Dataset(samples)).summary
    assert summary.splits == {"train": 2, "val": 2, "test": 2}
    assert "val has 33% of the real images instead of 15%" in summary.warnings


def test_splitting_fails_if_a_split_would_be_empty(tmp_path):
    dataset = Dataset(write_overlapping_pairs(tmp_path, 2))
    with pytest.raises(InputError, match=r"left for val.* 4 images form 2 groups"):
        split_dataset(tmp_path, dataset)
    assert split_dataset(tmp_path, dataset, test_share=0).summary.splits == {"train": 2, "val": 2}


@pytest.mark.parametrize("share", [0, 0.5])
def test_spec_rejects_shares_that_leave_one_side_empty(share):
    with pytest.raises(ValidationError, match="above 0 and below 1"):
        SplittingSpec(dataset_id="d", val_share=share, test_share=share)
