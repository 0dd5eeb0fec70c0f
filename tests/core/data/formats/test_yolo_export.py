"""Horizontal YOLO boxes, and the config that selects the real images."""

import json
from dataclasses import replace

import numpy as np
import pytest
import yaml

from sarsynth.core.data.dataset import Provenance
from sarsynth.core.data.loader import load_dataset
from tests.core.data.dataset_files import BOX, DOTA_LINE, export_dataset, load_files
from tests.support.factories import format_dota_line


def test_yolo_export_writes_the_enclosing_box_within_the_image(tmp_path):
    edge_box = replace(BOX, cx=5, angle_deg=0)
    dataset = load_files(
        tmp_path / "in", {"a.png": None, "a.txt": DOTA_LINE + format_dota_line(edge_box)}
    )
    rows = np.loadtxt(export_dataset(dataset, "yolo", tmp_path / "out") / "labels/a.txt")
    expected = [[0, 40, 30, *np.ptp(BOX.corners, axis=0)], [0, 10, 30, 20, 12]]
    np.testing.assert_allclose(rows * (1, 96, 80, 96, 80), expected, atol=0.01)


def test_yolo_export_of_horizontal_boxes_needs_no_overrides(tmp_path):
    dataset = load_files(tmp_path / "in", {"a.png": None, "a.txt": "0 0.5 0.5 0.25 0.2"})
    root = export_dataset(dataset, "yolo", tmp_path / "out")
    assert np.loadtxt(root / "labels/a.txt").tolist() == [0, 0.5, 0.5, 0.25, 0.2]
    assert "amendments" not in json.loads((root / "manifest.json").read_bytes())["samples"][0]
    assert not (root / "data_real.yaml").exists()


@pytest.mark.parametrize("label_format", ["yolo", "yolo-obb"])
@pytest.mark.parametrize("has_val", [True, False])
def test_real_config_trains_on_the_real_images_only(tmp_path, label_format, has_val):
    (real,) = source = load_files(tmp_path / "in", {"a.jpg": None, "a.txt": DOTA_LINE})
    origin = Provenance(model="m", tags=(), seed=1, steps=1, guidance=1.0)
    samples = [real, replace(real, name="synthetic", origin=origin)]
    samples += [replace(real, name="v", split="val")] if has_val else []
    root = export_dataset(source.with_samples(samples), label_format, tmp_path / "out")
    config, real_config = (
        yaml.safe_load((root / name).read_bytes()) for name in ("data.yaml", "data_real.yaml")
    )
    (line,) = (root / real_config["train"]).read_text().splitlines()
    assert line.startswith("./") and (root / line).samefile(root / config["train"] / "a.jpg")
    assert real_config["val"] == (config["val"] if has_val else real_config["train"])
    assert real_config["names"] == config["names"]
    assert {sample.name: sample.split for sample in load_dataset(root)} == {
        sample.name: sample.split for sample in samples
    }
