"""Imports of the datasets in SARSYNTH_TEST_DATA, and of the cases in `inputs` beside it."""

import json
import os
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import yaml

from sarsynth.core.data.archive import extract_zip
from sarsynth.core.data.loader import load_dataset
from sarsynth.core.data.slices import iter_slices
from sarsynth.core.errors import InputError
from tests.core.data.dataset_files import export_dataset
from tests.support.factories import measure_contrast

MAX_CORNER_ERROR_PIXELS = 0.5


def list_input_cases():
    """Return the path and the expected result of each case in `inputs/expected.json`."""
    data_directory = os.environ.get("SARSYNTH_TEST_DATA")
    if not data_directory:
        return []
    expected_file = Path(data_directory).resolve().parent / "inputs/expected.json"
    if not expected_file.exists():
        return []
    return [
        pytest.param(expected_file.with_name(name), expected, id=name)
        for name, expected in json.loads(expected_file.read_bytes()).items()
    ]


def load_case(path, tmp_path):
    if path.is_dir():
        return load_dataset(path)
    extract_zip(path, tmp_path / "extracted")
    return load_dataset(tmp_path / "extracted")


def check_dota_export(root, expected_images):
    """`expected_images` are the labeled ones. An unlabeled scene is exported with no label file."""
    samples = [sample for sample in load_dataset(root) if sample.boxes is not None]
    assert sorted(sample.name for sample in samples) == sorted(expected_images)
    for sample in samples:
        expected = expected_images[sample.name]
        assert [sample.width, sample.height] == expected["size"]
        assert sample.split == expected.get("split", sample.split)
        label_file = sample.image.parent.parent / f"labelTxt/{sample.name}.txt"
        labels = [line.split()[8] for line in label_file.read_text().splitlines()]
        assert labels == [box["label"] for box in expected["boxes"]]
        for annotation, expected_box in zip(sample.annotations, expected["boxes"], strict=True):
            offsets = np.array(annotation.outline)[:, None] - expected_box["corners"]
            assert np.linalg.norm(offsets, axis=2).min(axis=0).max() < MAX_CORNER_ERROR_PIXELS
            assert measure_contrast(sample.read_pixels(), annotation.box) > 2


def check_yolo_export(root, expected):
    config = yaml.safe_load((root / "data.yaml").read_bytes())
    if "names" in expected:
        assert config["names"] == dict(enumerate(expected["names"]))
    if "train" in expected:
        stems = sorted(path.stem for path in (root / config["train"]).rglob("*.*"))
        assert stems == expected["train"]


def test_ssdd_has_splits_tags_and_boxes_on_ships(real_data):
    dataset = load_dataset(real_data / "ssdd")
    assert Counter(sample.split for sample in dataset) == {"train": 688, "val": 93, "test": 187}
    assert sum(len(sample.boxes) for sample in dataset.select_split("test")) == 397
    assert dataset.tags == ["coast", "harbor", "sea"]
    contrasts = [
        measure_contrast(sample.read_pixels(), box)
        for sample in dataset.select_split("val")
        for box in sample.boxes
    ]
    assert np.quantile(contrasts, 0.1) > 1.5


def test_mstar_loads_in_sived_layout(real_data):
    dataset = load_dataset(real_data / "mstar")
    assert Counter(sample.split for sample in dataset) == {"train": 112, "val": 16, "test": 24}
    assert sum(len(sample.boxes) for sample in dataset) == 2432


def test_minisar_has_splits_windows_and_ignore_regions(real_data):
    dataset = load_dataset(real_data / "minisar")
    box_counts = Counter(
        sample.split for sample in dataset for box in sample.boxes if not box.difficult
    )
    assert box_counts == {"train": 230, "val": 63, "test": 71}
    slices = list(iter_slices(dataset))
    assert len(slices) == 360
    assert sum("vehicle" not in image_slice.tags for image_slice in slices) == 219
    assert any(sample.unresolved for sample in dataset)


@pytest.mark.parametrize(("path", "expected"), list_input_cases())
def test_input_case_converts_to_the_expected_result(tmp_path, path, expected):
    try:
        dataset, message = load_case(path, tmp_path), ""
    except InputError as error:
        dataset, message = None, str(error)
    if dataset is None:
        assert "refusal" in expected, message
        assert all(word in message for word in expected["refusal"]), message
        return
    assert "images" in expected, "the import must fail"
    check_dota_export(export_dataset(dataset, "dota", tmp_path / "dota"), expected["images"])
    if "yolo_export" in expected:
        root = export_dataset(dataset, "yolo-obb", tmp_path / "yolo")
        check_yolo_export(root, expected["yolo_export"])
