"""Tests of what each arm of an evaluation trains on, and of the breakdowns in its result."""

from dataclasses import replace

import pytest

from sarsynth.core.data.dataset import Dataset, Provenance
from sarsynth.core.data.horizontal_boxes import convert_to_horizontal
from sarsynth.core.data.loader import load_dataset
from sarsynth.core.detection.training import fit_detector
from sarsynth.core.errors import InputError
from sarsynth.core.evaluation.report import render_report
from sarsynth.core.geometry.iou import compute_iou_matrix
from sarsynth.core.jobs.evaluation import shards
from sarsynth.core.jobs.evaluation.runner import run_evaluation
from sarsynth.core.jobs.evaluation.spec import EvaluationSpec, RunSpec
from sarsynth.core.jobs.evaluation.validation import build_arms, resolve_evaluation_spec
from tests.support.contexts import FakeJobContext


@pytest.fixture
def splits(ships):
    dataset = load_dataset(ships)
    return dataset.select_training().samples, dataset.select_split("test").samples


@pytest.fixture
def trainings(monkeypatch):
    """The slices and the step count of each training, in order."""
    calls = []

    def record_training(detector, slices, config, *arguments):
        calls.append((slices, config.steps))
        return fit_detector(detector, slices, config, *arguments)

    monkeypatch.setattr(shards, "fit_detector", record_training)
    return calls


def prepare_evaluation(tmp_path, samples, **options):
    context = FakeJobContext(tmp_path, data=Dataset(samples))
    spec = EvaluationSpec(dataset_id="data", seeds=2, quality=False, **options)
    return resolve_evaluation_spec(spec, context.fetch_dataset, context.architectures), context


def test_self_training_adds_the_pseudo_labels_of_the_baseline(tmp_path, splits, trainings):
    training, test = splits
    unlabelled = [replace(sample, boxes=None, outlines=()) for sample in training[20:26]]
    spec, context = prepare_evaluation(
        tmp_path, [*training[:20], *unlabelled, *test], controls=["self_training"], steps=120
    )
    _, arm = build_arms(spec, context.fetch_dataset)
    assert (arm.name, arm.added) == ("self_training", 6)

    shard = RunSpec(request=spec, arm=arm, seed=0)
    assert shards.run_arm(shard, context).summary.all["ap50"] > 30
    assert [(len(slices), steps) for slices, steps in trainings] == [(20, 120), (26, 120)]
    ious = [
        compute_iou_matrix(source.boxes, sample.boxes).max(initial=0)
        for source, sample in zip(trainings[1][0][20:], training[20:26], strict=True)
    ]
    assert max(ious) > 0.5


def test_baseline_is_retrained_only_if_its_data_or_settings_change(tmp_path, splits, trainings):
    (first, second, *_), test = splits
    moved = replace(first, boxes=(first.boxes[0].translate(1, 0),))

    def run_baseline(sample, seed=0, steps=2):
        spec, context = prepare_evaluation(
            tmp_path, [sample, *test[:2]], controls=["flip"], steps=steps
        )
        arm, _ = build_arms(spec, context.fetch_dataset)
        return shards.run_arm(RunSpec(request=spec, arm=arm, seed=seed), context).summary

    assert run_baseline(first) == run_baseline(replace(first, name="renamed"))
    assert len(trainings) == 1
    run_baseline(first, seed=1)
    run_baseline(first, steps=1)
    run_baseline(moved)
    run_baseline(replace(first, image=second.image))
    assert len(trainings) == 5


def test_self_training_requires_unlabelled_images(tmp_path, splits):
    training, test = splits
    with pytest.raises(InputError, match="needs unlabelled images"):
        prepare_evaluation(tmp_path, [*training, *test], controls=["self_training"])


@pytest.mark.parametrize("generated_count", [0, 2])
def test_pseudo_labelled_samples_are_in_the_added_set_only(
    tmp_path, splits, trainings, generated_count
):
    training, test = splits
    origin = Provenance("model", (), seed=0, steps=1, guidance=1)
    pseudo_labelled = [replace(sample, pseudo_labelled=True) for sample in training[1:4]]
    generated = [replace(sample, origin=origin) for sample in training[4 : 4 + generated_count]]
    samples = [training[0], *pseudo_labelled, *generated, *test[:2]]
    result = run_evaluation(*prepare_evaluation(tmp_path, samples, steps=2)).summary
    baseline, added, half_length = (1, 2), (4 + generated_count, 2), (1, 1)
    expected = [baseline, baseline, added, added, half_length, half_length]
    assert [(len(slices), steps) for slices, steps in trainings] == expected
    assert result.baseline_improvement is not None
    assert not result.horizontal_boxes


def test_result_and_report_have_classes_sizes_and_the_box_type(tmp_path, splits):
    training, test = splits
    labels = ["ship", "<b>buoy"] * 2
    samples = [
        replace(s, boxes=(replace(convert_to_horizontal(s.boxes[0]), label=label, w=20, h=20),))
        for s, label in zip([*training[:2], *test[:2]], labels, strict=True)
    ]
    spec, context = prepare_evaluation(tmp_path, samples, controls=["flip"], steps=1)
    result = run_evaluation(spec, context).summary
    assert result.horizontal_boxes
    assert list(result.arms[1].by_class) == ["<b>buoy", "ship"]
    assert list(result.arms[1].by_size) == ["small"]
    page = render_report(result)
    assert "Class &lt;b&gt;buoy" in page
    assert "Small targets" in page
    assert "axis-aligned" in page
