"""Tests of the evaluation job."""

import pytest

from sarsynth.core.detection.models.base import Detector
from sarsynth.core.errors import InputError
from sarsynth.core.evaluation.report import render_report
from sarsynth.core.geometry.nms import Detection
from sarsynth.core.jobs.evaluation.runner import run_evaluation

MINIMAL_OPTIONS = {"controls": ["flip"], "steps": 1, "seeds": 2}


@pytest.mark.slow
def test_evaluation_separates_correct_from_shifted_labels(context, resolve_spec, markup_tag):
    spec = resolve_spec(sets={"correct": "correct", "shifted": "shifted"}, steps=130, seeds=2)
    summary = run_evaluation(spec, context).summary
    real, correct, shifted = summary.arms
    assert correct.figures["ap50_95"].gain.mean > 0 > shifted.figures["ap50_95"].gain.mean
    assert shifted.lead_of_first_set["ap50"].mean > 30 and real.verdict is None
    assert len(set(correct.figures["ap50_95"].runs)) == 2 and list(correct.by_tag) == [markup_tag]
    quality = summary.quality
    assert quality["correct"].boxes_found > 0.1 > quality["shifted"].boxes_found
    assert quality["shifted"].false_alarms > quality["correct"].false_alarms
    assert quality["correct"].training_copies == quality["correct"].held_out_shown == 0


def test_report_states_leakage_and_escapes_tags(context, resolve_spec):
    spec = resolve_spec(sets={"leaked": "leaked"}, steps=1, seeds=2)
    summary = run_evaluation(spec, context).summary
    assert "Measured on 5 of 8 images" in summary.verdict
    assert (summary.quality["leaked"].held_out_shown, summary.quality["real test"].slices) == (3, 5)
    html = render_report(summary)
    assert "overlaps 3 of the 8 labelled test images" in html
    assert "<script" not in html and "&lt;script&gt;" in html
    assert html.count('src="') == html.count('src="data:') == 2


def test_metrics_exclude_images_that_overlap_the_training_split(
    context, resolve_spec, markup_tag, monkeypatch
):
    training = context.fetch_dataset("overlapping").select_training()
    boxes_by_pixels = {sample.read_pixels().tobytes(): sample.boxes for sample in training}

    def predict_memorized_boxes(detector, pixels, min_score):
        return [Detection(box, 1) for box in boxes_by_pixels.get(pixels.tobytes(), ())]

    monkeypatch.setattr(Detector, "predict", predict_memorized_boxes)
    summary = run_evaluation(resolve_spec("overlapping", **MINIMAL_OPTIONS), context).summary
    assert [arm.figures["recall"].mean for arm in summary.arms] == [0, 0]
    assert summary.arms[0].by_tag[markup_tag]["recall"].mean == 0
    assert summary.image_count == 5
    assert "overlaps 3 of the 8 labelled test images: test/48" in summary.overlap["splits"]


def test_evaluation_rejects_a_split_that_entirely_overlaps_training(context, resolve_spec):
    spec = resolve_spec("duplicated", **MINIMAL_OPTIONS)
    with pytest.raises(InputError, match="no test image with a box left to measure"):
        run_evaluation(spec, context)


def test_evaluation_rejects_stored_runs_that_measured_overlapping_images(
    context, resolve_spec, monkeypatch
):
    def get_stored_results(create_specs, stage):
        return [{"all": {}, "by_tag": {}} for _ in create_specs()]

    monkeypatch.setattr(context, "run_shards", get_stored_results)
    spec = resolve_spec("overlapping", **MINIMAL_OPTIONS)
    with pytest.raises(InputError, match="`resume` set to false"):
        run_evaluation(spec, context)
