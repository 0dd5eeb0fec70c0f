"""Exports keep every image and class distinct, whatever their names."""

import json

import pytest
from lxml import etree

from sarsynth.core.data.dataset import Dataset, Sample
from sarsynth.core.data.formats import WRITERS
from sarsynth.core.data.loader import load_dataset
from sarsynth.core.geometry.box import Box
from tests.core.data.dataset_files import export_dataset
from tests.support.factories import create_speckle_image, write_image


def build_dataset(root, names, labels, splits=None):
    samples = []
    for index, (name, label) in enumerate(zip(names, labels, strict=True)):
        image = root / f"{index}.png"
        write_image(image, create_speckle_image(seed=index))
        boxes, split = (Box(40, 30, 30, 12, 25, label),), splits[index] if splits else "val"
        samples.append(Sample(name, image, 96, 80, boxes, (f"tag{index}",), split))
    return Dataset(samples)


def summarize_samples(dataset):
    return {
        sample.tags: (sample.split, sample.boxes[0].label, sample.read_pixels().tobytes())
        for sample in dataset
    }


@pytest.mark.parametrize("format", WRITERS)
@pytest.mark.parametrize(
    ("names", "splits", "expected_stems"),
    [
        (["x", "x", "x_2"], None, ["x", "x_3", "x_2"]),
        (["x", "X", "x"], None, ["x", "X_2", "x_3"]),
        (["a\x01b", "a_b", "a\\b"], None, ["a_b_2", "a_b", "a_b_3"]),
        (["船" * 90, "船" * 91, ".x"], None, ["船" * 80, "船" * 80 + "_2", "_x"]),
        (["x", "x", "x"], ["train", "val", "test"], ["x", "x", "x"]),
    ],
)
def test_colliding_file_names_stay_distinct(tmp_path, format, names, splits, expected_stems):
    dataset = build_dataset(tmp_path, names, "abc", splits)
    root = export_dataset(dataset, format, tmp_path / "out")
    assert summarize_samples(load_dataset(root)) == summarize_samples(dataset)
    entries = json.loads((root / "manifest.json").read_bytes())["samples"]
    assert [entry["name"] for entry in entries] == names
    assert [(root / entry["file"]).stem for entry in entries] == expected_stems


@pytest.mark.parametrize("format", WRITERS)
def test_unsplit_and_training_images_with_one_name_stay_distinct(tmp_path, format):
    dataset = build_dataset(tmp_path, "xx", "ab", [None, "train"])
    root = export_dataset(dataset, format, tmp_path / "out")
    assert summarize_samples(load_dataset(root)) == summarize_samples(dataset)


def test_dota_class_names_stay_distinct(tmp_path):
    dataset = build_dataset(tmp_path, "abc", ["oil tanker", "oil-tanker", "cargo ship"])
    root = export_dataset(dataset, "dota", tmp_path / "out")
    names = [(root / f"val/labelTxt/{stem}.txt").read_text().split()[8] for stem in "abc"]
    assert names == ["oil-tanker-2", "oil-tanker", "cargo-ship"]
    assert summarize_samples(load_dataset(root)) == summarize_samples(dataset)


@pytest.mark.parametrize("character", ["\x01", "\x0b", "\uffff"])
def test_voc_export_is_well_formed_with_a_control_character(tmp_path, character):
    dataset = build_dataset(tmp_path, [f"a{character}"], [f"b{character}c"])
    document = etree.fromstring(dict(WRITERS["voc"](dataset))["val/Annotations/a_.xml"])
    assert (document.findtext("filename"), document.findtext("object/name")) == ("a_.png", "b-c")
