"""Tests of the suspect boxes and the overlaps that a dataset report lists."""

from dataclasses import replace

from sarsynth.core.data.dataset import Dataset
from sarsynth.core.data.report import build_dataset_report
from sarsynth.core.geometry.box import Box
from tests.support.factories import create_speckle_image
from tests.support.samples import write_sample


def test_report_finds_suspect_boxes_and_overlaps_between_splits(tmp_path):
    scene = create_speckle_image(width=300, height=260, level=60)
    other_scene = create_speckle_image(width=300, height=260, seed=1)
    car = Box(50, 50, 40, 10, 50, "car")
    boxes = (car, car.translate(0.5, 0), car.translate(900, 0), replace(car, h=1, cy=99))
    samples = [
        write_sample(tmp_path, "a", scene, boxes, split="train"),
        write_sample(tmp_path, "b", scene[20:, 30:], split="test"),
        write_sample(tmp_path, "c", other_scene, boxes=None, split="val"),
    ]
    report = build_dataset_report(Dataset(samples))
    faults = [(suspect.box, suspect.fault.split()[0]) for suspect in report.suspects]
    assert faults == [(1, "repeats"), (2, "lies"), (3, "is")]
    assert [(entry.name, entry.overlaps) for entry in report.overlaps] == [("test/b", ["train/a"])]
    assert report.headings[3] == 4 and report.sizes["box_length"].median == 40
    assert (report.splits["test"].empty, report.splits["val"].labelled) == (1, 0)
    assert len(report.warnings) == 2
