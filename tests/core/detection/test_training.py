"""Tests of the training of a detector on a dataset."""

from dataclasses import replace

import pytest
import torch

from sarsynth.core.data.dataset import Dataset
from sarsynth.core.data.fingerprints import FINGERPRINTS_FILE
from sarsynth.core.data.horizontal_boxes import convert_to_horizontal
from sarsynth.core.data.loader import load_dataset
from sarsynth.core.detection.config import find_starter_detector
from sarsynth.core.jobs.training.runner import train_model
from sarsynth.core.jobs.training.spec import TrainingSpec
from sarsynth.core.training.progress import Progress
from tests.support.contexts import FakeJobContext, load_toy_detector, train_toy_detector


@pytest.mark.parametrize("is_horizontal", [False, True])
def test_stored_detector_predicts_the_box_type_of_its_data(tmp_path, toy_data, is_horizontal):
    dataset = load_dataset(toy_data)
    if is_horizontal:
        dataset = Dataset(
            replace(sample, boxes=tuple(map(convert_to_horizontal, sample.boxes)), outlines=())
            for sample in dataset
        )
    directory = train_toy_detector(FakeJobContext(tmp_path, data=dataset), steps=1)
    detections = load_toy_detector(directory).predict(dataset.samples[0].read_pixels(), 0)
    assert ({box.angle_deg for box, _ in detections} == {0}) == is_horizontal


def test_fine_tuning_copies_the_starter_to_each_class_and_keeps_its_fingerprints(
    tmp_path, toy_data
):
    samples = load_dataset(toy_data).samples[:2]
    dataset = Dataset(
        replace(sample, boxes=tuple(replace(box, label=label) for box in sample.boxes))
        for sample, label in zip(samples, ["tanker", "ferry"], strict=True)
    )
    starter = find_starter_detector("ships", "compact")
    spec = TrainingSpec(dataset_id="data", name="tuned", kind="detector", steps=1)
    train_model(spec, dataset, FakeJobContext(tmp_path), Progress(), None, tmp_path, starter)

    parent, tuned = load_toy_detector(starter), load_toy_detector(tmp_path)
    expected_rows = parent.write.weight[[0, 0, 1, 2, 3, 4, 5, 6]]
    torch.testing.assert_close(tuned.write.weight, expected_rows, rtol=0, atol=1e-3)
    sizes = [(path / FINGERPRINTS_FILE).stat().st_size for path in (starter, tmp_path)]
    assert sizes[0] < sizes[1]


@pytest.mark.parametrize(
    ("generator", "architecture"), [("vehicles", "compact"), ("ships", "fcos"), (None, "compact")]
)
def test_other_generators_and_architectures_have_no_starter_detector(generator, architecture):
    assert find_starter_detector(generator, architecture) is None
