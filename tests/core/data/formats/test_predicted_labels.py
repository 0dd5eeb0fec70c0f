"""Confidences and the pseudo-label flag in exports."""

import json
from dataclasses import replace

import pytest

from sarsynth.core.data.dataset import Dataset
from sarsynth.core.data.formats import WRITERS
from sarsynth.core.data.loader import load_dataset
from tests.support.factories import write_dataset


@pytest.fixture
def dataset(tmp_path):
    annotated, other = load_dataset(write_dataset(tmp_path / "source", count=2))
    return Dataset([annotated, replace(other, confidences=(0.75,), pseudo_labelled=True)])


@pytest.mark.parametrize("label_format", WRITERS)
def test_manifest_has_confidences_and_restores_the_pseudo_label_flag(
    tmp_path, dataset, label_format
):
    files = dict(WRITERS[label_format](dataset))
    entries = json.loads(files["manifest.json"])["samples"]
    assert [entry.get("confidences") for entry in entries] == [None, [0.75]]
    for name, content in files.items():
        path = tmp_path / "export" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    assert [sample.pseudo_labelled for sample in load_dataset(tmp_path / "export")] == [False, True]


def test_coco_annotation_has_its_confidence_as_score(dataset):
    document = json.loads(dict(WRITERS["coco"](dataset))["annotations/instances_default.json"])
    assert [annotation.get("score") for annotation in document["annotations"]] == [None, 0.75]


def test_real_image_list_of_a_yolo_export_omits_pseudo_labelled_images(dataset):
    lines = dict(WRITERS["yolo"](dataset))["real_images.txt"].decode().split()
    assert [line.rpartition("/")[2] for line in lines] == ["0.png"]
