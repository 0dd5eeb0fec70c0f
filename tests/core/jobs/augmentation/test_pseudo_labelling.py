"""Tests of the order and the inputs of pseudo-labelling passes, with a fake detector."""

from dataclasses import dataclass, field
from pathlib import Path

import pytest

from sarsynth.core.data.dataset import Dataset, Sample
from sarsynth.core.geometry.box import Box
from sarsynth.core.jobs.augmentation import pseudo_labelling
from sarsynth.core.jobs.augmentation.pseudo_labelling import PseudoLabeller
from sarsynth.core.jobs.augmentation.schedule import PhaseSchedule
from sarsynth.core.jobs.augmentation.spec import AugmentationSpec
from sarsynth.core.jobs.shared import detector_setup
from sarsynth.core.training.progress import Progress
from tests.support.contexts import FakeJobContext

ANNOTATION = Box(20, 20, 30, 10, 25, "ship")
# The box that the detector in each directory predicts.
PREDICTIONS = {
    "stage-first-detector": Box(31, 30, 30, 10, 25, "ship"),
    "stage-detector": Box(32, 30, 30, 10, 25, "ship"),
    "stored": Box(33, 30, 30, 10, 25, "ship"),
}
DATASET = Dataset(
    [Sample("annotated", Path(), 64, 64, (ANNOTATION,)), Sample("unlabelled", Path(), 64, 64)]
)


@dataclass
class FakeDetectorBackend:
    """Replaces training and prediction, and records their inputs."""

    training_boxes: list = field(default_factory=list)
    parents: list = field(default_factory=list)
    predicting_detectors: list = field(default_factory=list)

    def train_model(self, spec, dataset, context, progress, stage, directory, parent_detector):
        self.parents.append(parent_detector and parent_detector.name)
        self.training_boxes.append([sample.boxes for sample in dataset])

    def load_detector(self, directory, architectures, device):
        return directory.name

    def generate_pseudo_labels(self, detector, dataset, budget):
        self.predicting_detectors.append(detector)
        return {1: (PREDICTIONS[detector],)}


@pytest.fixture
def detectors(monkeypatch):
    fake = FakeDetectorBackend()
    monkeypatch.setattr(detector_setup, "train_model", fake.train_model)
    monkeypatch.setattr(pseudo_labelling, "load_detector", fake.load_detector)
    monkeypatch.setattr(pseudo_labelling, "generate_pseudo_labels", fake.generate_pseudo_labels)
    return fake


@pytest.fixture
def context(tmp_path):
    return FakeJobContext(tmp_path, trained=tmp_path / "stored")


def label_dataset(context, detector):
    spec = AugmentationSpec(dataset_id="data", detector=detector)
    schedule = PhaseSchedule(Progress(), 600)
    return PseudoLabeller(spec, DATASET, context, schedule, None, Path("starter")).label_dataset()


def test_second_detector_trains_on_the_first_pass_and_gives_the_labels(detectors, context):
    detector, labels = label_dataset(context, "compact")
    assert detectors.training_boxes == [
        [(ANNOTATION,), None],
        [(ANNOTATION,), (PREDICTIONS["stage-first-detector"],)],
    ]
    assert labels == {1: (PREDICTIONS["stage-detector"],)}
    assert detectors.parents == ["starter", "stage-first-detector"]
    assert detector.directory.name == "stage-detector"
    assert detector.new_models == {"detector_id": ("detector-job", detector.directory)}


def test_stored_detector_takes_one_pass_without_training(detectors, context):
    detector, labels = label_dataset(context, "trained")
    assert (detectors.training_boxes, detectors.predicting_detectors) == ([], ["stored"])
    assert labels == {1: (PREDICTIONS["stored"],)}
    assert detector.new_models == {}


def test_resumed_attempt_repeats_no_training_or_pass(detectors, context):
    expected = label_dataset(context, "compact")
    assert label_dataset(context, "compact") == expected
    assert len(detectors.training_boxes) == len(detectors.predicting_detectors) == 2
