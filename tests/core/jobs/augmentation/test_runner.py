"""Tests of the augmentation job, with trained toy models."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from sarsynth.core.data.class_table import ClassTable
from sarsynth.core.data.dataset import Dataset
from sarsynth.core.data.loader import load_dataset
from sarsynth.core.diffusion.pipeline import DiffusionPipeline
from sarsynth.core.diffusion.slice_request import SliceRequest
from sarsynth.core.errors import InputError
from sarsynth.core.geometry.box import Box
from sarsynth.core.geometry.iou import compute_iou_matrix
from sarsynth.core.jobs.augmentation.runner import run_augmentation
from sarsynth.core.jobs.augmentation.spec import AugmentationSpec
from tests.support.contexts import FakeJobContext


@pytest.fixture
def augment_dataset(tmp_path, ships, fast_model, ship_detector):
    def run_job(dataset=ships, model_directory=fast_model, **options):
        context = FakeJobContext(tmp_path, data=dataset, toy=model_directory, trained=ship_detector)
        spec = AugmentationSpec(dataset_id="data", model="toy", detector="trained", **options)
        return run_augmentation(spec, context)

    return run_job


@pytest.fixture
def training_samples(ships):
    return load_dataset(ships).select_training().samples


def remove_annotations(samples):
    return [replace(sample, boxes=None, outlines=()) for sample in samples]


def list_candidates(dataset):
    return [sample for sample in dataset.all_samples if sample.origin]


def test_augmentation_reaches_the_target_count_and_counts_every_candidate(augment_dataset, ships):
    output = augment_dataset(ratio=0.25, clarity_drop=0.6, influence_drop=0.5)
    summary = output.summary
    assert (summary.wanted, summary.kept, summary.shortfall) == (10, 10, None)
    assert summary.generated == 10 + sum(summary.dropped.values()) > 40
    assert list(summary.dropped) == ["clarity", "audit", "influence", "surplus"]

    real_samples = load_dataset(ships).all_samples
    assert output.dataset.all_samples[: len(real_samples)] == real_samples
    candidates = output.dataset.all_samples[len(real_samples) :]
    assert len({sample.name for sample in candidates}) == summary.generated
    for sample in candidates:
        assert sample.split == "train" and "clarity" in sample.scores
        assert sample.dropped or {"audit", "influence"} <= sample.scores.keys()


def test_held_out_splits_do_not_affect_synthetic_slices(augment_dataset, ships):
    dataset = load_dataset(ships)
    actual = augment_dataset(dataset, count=4, steps=["hsgagm"]).dataset
    expected = augment_dataset(dataset.select_training(), count=4, steps=["hsgagm"]).dataset
    for sample, expected_sample in zip(*map(list_candidates, (actual, expected)), strict=True):
        assert (sample.boxes, sample.dropped) == (expected_sample.boxes, expected_sample.dropped)
        np.testing.assert_array_equal(sample.read_pixels(), expected_sample.read_pixels())


def test_provenance_reproduces_the_slice(augment_dataset, fast_model):
    sample = augment_dataset(count=2, steps=[], sources=["generated"]).dataset.samples[-1]
    origin = sample.origin
    pipeline = DiffusionPipeline.load(fast_model, torch.device(FakeJobContext.device))
    request = SliceRequest(128, 96, sample.boxes, origin.tags)
    reproduced = pipeline.generate(request, origin.seed, origin.steps, origin.guidance)
    np.testing.assert_array_equal(reproduced, sample.read_pixels())


def test_second_augmentation_uses_new_sample_names(augment_dataset):
    first = augment_dataset(count=2, steps=[], sources=["generated"]).dataset
    second = augment_dataset(
        first, count=2, steps=[], layouts="fresh", sources=["inserted"]
    ).dataset
    assert len({sample.name for sample in second.all_samples}) == len(second.all_samples)
    assert len(second) == len(first) + 2


def test_shortfall_names_the_time_budget(augment_dataset):
    summary = augment_dataset(count=5000, minutes=0.02, steps=["clarity"]).summary
    assert 0 < summary.kept < 5000
    assert "the time ran out" in summary.shortfall


def test_generator_trained_on_test_images_requires_allow_overlap(
    augment_dataset, toy_data, training_samples
):
    leaked_samples = [replace(sample, split="test") for sample in load_dataset(toy_data)]
    dataset = Dataset([*training_samples, *leaked_samples])
    with pytest.raises(InputError, match=r"was trained on test/.*allow_overlap"):
        augment_dataset(dataset, count=1, steps=[])
    summary = augment_dataset(dataset, count=1, steps=[], allow_overlap=True).summary
    assert "was trained on test/" in summary.overlap["model"]


def test_overlap_is_unknown_for_a_generator_without_fingerprints(
    augment_dataset, tmp_path, fast_model
):
    ignore = shutil.ignore_patterns("fingerprints*")
    directory = shutil.copytree(fast_model, tmp_path / "model", ignore=ignore)
    summary = augment_dataset(model_directory=directory, count=1, steps=[]).summary
    assert "unknown" in summary.overlap["model"]


def test_pseudo_labels_provide_layouts_without_being_exported(augment_dataset, training_samples):
    dataset = Dataset([training_samples[0], *remove_annotations(training_samples[1:])])
    output = augment_dataset(dataset, count=10, steps=[], pseudo_labels=False)
    assert output.summary.guessed == 39
    assert [sample.boxes for sample in output.dataset.samples[1:40]] == [None] * 39
    synthetic_boxes = [box for sample in output.dataset if sample.origin for box in sample.boxes]
    true_boxes = [sample.boxes[0] for sample in training_samples]
    nearest_indices = compute_iou_matrix(synthetic_boxes, true_boxes).argmax(axis=1)
    assert len(set(nearest_indices)) > 5


@pytest.mark.parametrize(
    ("options", "expected_uses"),
    [({}, {None, "insert"}), ({"layouts": "fresh"}, {None}), ({"preset": "kim"}, {None})],
)
def test_only_the_default_request_inserts_into_real_scenes(augment_dataset, options, expected_uses):
    candidates = list_candidates(augment_dataset(count=2, steps=[], **options).dataset)
    scenes = [sample.origin.scene for sample in candidates]
    assert {scene and scene.use for scene in scenes} == expected_uses


def test_pseudo_labels_add_no_class_that_the_dataset_lacks(augment_dataset, training_samples):
    first = training_samples[0]
    buoy_sample = replace(first, boxes=(replace(first.boxes[0], label="buoy"),))
    dataset = Dataset([buoy_sample, *remove_annotations(training_samples[1:6])])
    output = augment_dataset(dataset, count=10, steps=[])
    assert output.summary.guessed == 5
    labels = {box.label for sample in output.dataset.all_samples for box in sample.boxes or ()}
    assert labels == {"buoy"}


def test_pseudo_labels_of_a_horizontal_dataset_give_horizontal_boxes(
    augment_dataset, training_samples
):
    annotated = replace(training_samples[0], boxes=(Box(40, 40, 30, 20, 0, "ship"),), outlines=())
    dataset = Dataset([annotated, *remove_annotations(training_samples[1:6])])
    output = augment_dataset(dataset, count=10, steps=[], sources=["generated"])
    boxes = [box for sample in list_candidates(output.dataset) for box in sample.boxes]
    assert len({box.w for box in boxes}) > 3
    assert {round(box.angle_deg, 6) % 90 for box in boxes} == {0}


def test_output_keeps_the_class_table_and_reports_split_overlap(augment_dataset, training_samples):
    class_table = ClassTable(("wreck", "ship", "buoy"), {"ship": 7})
    duplicate = replace(training_samples[0], name="copy", split="val")
    dataset = Dataset([*training_samples[:3], duplicate], class_table)
    output = augment_dataset(dataset, count=1, steps=[])
    assert output.dataset.class_table == class_table
    assert "val/copy" in output.summary.overlap["splits"]


def test_default_output_has_pseudo_labels_on_unlabelled_training_images_only(
    augment_dataset, training_samples
):
    annotated, *others = training_samples[:5]
    *unlabelled, held_out = remove_annotations(others)
    dataset = Dataset([annotated, *unlabelled, replace(held_out, split="val")])
    output = augment_dataset(dataset, count=1, steps=[], allow_overlap=True)
    first, *labelled, last = output.dataset.samples[:5]
    assert (first, last) == (dataset.samples[0], dataset.samples[4])
    assert output.summary.pseudo_labelled == sum(s.pseudo_labelled for s in labelled) == 3
    for sample, expected in zip(labelled, others, strict=False):
        assert compute_iou_matrix(sample.boxes, expected.boxes).max() > 0.5


@pytest.mark.parametrize(
    ("options", "expected_steps"),
    [
        ({}, ("audit",)),
        ({"clarity_drop": 0, "influence_solver": "lissa"}, ("clarity", "audit", "influence")),
        ({"steps": ["hsgagm"], "clarity_drop": 0.5}, ("hsgagm",)),
        ({"preset": "svddd"}, ("clarity", "hsgagm", "influence")),
    ],
)
def test_default_curation_is_the_audit_and_each_step_with_an_option(options, expected_steps):
    spec = AugmentationSpec(dataset_id="data", **options)
    assert spec.resolve_curation_config().steps == expected_steps
