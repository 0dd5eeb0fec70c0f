"""The check of the detector and of the generated targets, and the pseudo-label option."""

from dataclasses import replace

import pytest

from sarsynth.core.data.dataset import Dataset
from sarsynth.core.data.loader import load_dataset
from sarsynth.core.diffusion.card import STARTERS_DIRECTORY
from sarsynth.core.errors import ModelError
from sarsynth.core.jobs.augmentation.candidates import CandidateGenerator
from sarsynth.core.jobs.augmentation.quality_check import QualityCheck
from sarsynth.core.jobs.augmentation.runner import run_augmentation
from sarsynth.core.jobs.augmentation.spec import AugmentationSpec
from tests.support.contexts import FakeJobContext, load_toy_detector


@pytest.fixture(scope="module")
def training(ships):
    return load_dataset(ships).select_training()


@pytest.fixture
def context(tmp_path, training, ship_detector):
    return FakeJobContext(
        tmp_path, data=training, trained=ship_detector, ships=STARTERS_DIRECTORY / "ships"
    )


def move_boxes_to_background(sample):
    return replace(sample, boxes=tuple(box.translate(50, 0) for box in sample.boxes), outlines=())


def rename_boxes(sample):
    return replace(sample, boxes=tuple(replace(box, label="buoy") for box in sample.boxes))


@pytest.mark.parametrize(
    ("corrupt", "expected"),
    [
        (lambda sample: sample, None),
        (move_boxes_to_background, "the detector finds"),
        (rename_boxes, "the detector gives the requested class to 0%"),
    ],
)
def test_quality_check_fails_slices_whose_targets_do_not_match_their_boxes(
    training, ship_detector, corrupt, expected
):
    check = QualityCheck.from_dataset(load_toy_detector(ship_detector), training, lambda: None)
    quality, failure = check.check_candidates([corrupt(sample) for sample in training])
    assert quality.detector_is_reliable and quality.real_recall > 0.8
    assert failure is None if expected is None else failure.startswith(expected)


def test_augmentation_keeps_no_slice_of_a_generator_that_leaves_boxes_empty(
    context, training, monkeypatch
):
    def generate_candidates(self, indices, output_directory, on_step):
        for index in indices:
            image = output_directory / f"{index}.png"
            image.write_bytes(training.samples[index].image.read_bytes())
            yield replace(move_boxes_to_background(training.samples[index]), image=image)

    monkeypatch.setattr(CandidateGenerator, "generate_candidates", generate_candidates)
    spec = AugmentationSpec(
        dataset_id="data", model="ships", detector="trained", count=20, steps=["influence"]
    )
    summary = run_augmentation(spec, context).summary
    assert (summary.kept, summary.dropped["quality"]) == (0, 20)
    assert "all slices were dropped" in summary.shortfall and summary.quality.generated_recall < 0.2


def test_default_augmentation_stops_if_its_detector_finds_no_real_target(context, monkeypatch):
    monkeypatch.setattr("sarsynth.core.detection.models.base.Detector.predict", lambda *_: [])
    spec = AugmentationSpec(
        dataset_id="data", from_model="none", generator_steps=1, minutes=0.01, steps=["influence"]
    )
    with pytest.raises(ModelError, match="finds only 0% of the real training targets"):
        run_augmentation(spec, context)


def test_pseudo_labels_are_exported_on_request_and_never_pass_for_annotations(
    tmp_path, ships, training, ship_detector
):
    unlabelled = [replace(sample, boxes=None, outlines=()) for sample in training.samples[1:5]]
    held_out = replace(load_dataset(ships).select_split("val").samples[0], boxes=None, outlines=())
    dataset = Dataset([training.samples[0], *unlabelled, held_out])

    def augment(source, **options):
        named = {"data": source, "trained": ship_detector, "ships": STARTERS_DIRECTORY / "ships"}
        spec = AugmentationSpec(
            dataset_id="data",
            model="ships",
            detector="trained",
            count=1,
            steps=[],
            minutes=1,
            **options,
        )
        return run_augmentation(spec, FakeJobContext(tmp_path, **named))

    output = augment(dataset, pseudo_labels=True)
    flags = [sample.pseudo_labelled for sample in output.dataset.samples[:6]]
    assert flags == [False, True, True, True, True, False] and output.summary.pseudo_labelled == 4
    assert all(sample.boxes for sample in output.dataset.samples[1:5])
    assert [sample.boxes for sample in output.dataset.select_real()][1:] == [None] * 5

    again = augment(output.dataset, pseudo_labels=False)
    assert again.summary.guessed == 4 and again.summary.pseudo_labelled == 0
