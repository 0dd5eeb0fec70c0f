"""Tests of the prediction job's runner."""

from dataclasses import replace

import numpy as np

from sarsynth.core.data.class_table import ClassTable
from sarsynth.core.data.dataset import Dataset
from sarsynth.core.data.loader import load_dataset
from sarsynth.core.geometry.box import Box
from sarsynth.core.geometry.iou import compute_iou_matrix
from sarsynth.core.jobs.prediction.runner import run_prediction
from sarsynth.core.jobs.prediction.spec import PredictionSpec
from tests.support.contexts import FakeJobContext, train_toy_detector
from tests.support.factories import create_speckle_image, write_image


def predict_dataset(tmp_path, dataset, detector, **options):
    context = FakeJobContext(tmp_path, data=dataset, model=detector)
    spec = PredictionSpec(dataset_id="data", detector="model", **options)
    return run_prediction(spec, context), context.reports


def test_prediction_replaces_annotations_with_detections(tmp_path, ships, ship_detector):
    annotated = load_dataset(ships).select_split("test")
    mislabelled = Dataset(replace(s, boxes=(Box(110, 20, 9, 9, 0, "buoy"),)) for s in annotated)
    output, _ = predict_dataset(tmp_path, mislabelled, ship_detector)
    for predicted, expected in zip(output.dataset, annotated, strict=True):
        assert (predicted.name, predicted.split) == (expected.name, "test")
        ((box, outline),) = predicted.annotations
        (confidence,) = predicted.confidences
        assert 0.3 <= confidence <= 1
        assert compute_iou_matrix([box], expected.boxes)[0, 0] > 0.6
        np.testing.assert_allclose(outline, box.corners, atol=0.01)
    assert output.summary.boxes_by_class == {"ship": 8}


def test_prediction_tiles_a_scene_and_reports_each_tile(tmp_path, ship_detector):
    targets = [Box(x, 50, 30, 12, 20, "ship") for x in (100, 900, 1700)]
    write_image(tmp_path / "scene/a.png", create_speckle_image(targets, 1792, 96))
    output, reports = predict_dataset(tmp_path, tmp_path / "scene", ship_detector)
    (scene,) = output.dataset
    assert len(scene.boxes) == 3
    assert compute_iou_matrix(targets, scene.boxes).max(axis=1).min() > 0.5
    assert [fraction for fraction, *_ in reports] == [0, 0.5]


def test_prediction_has_the_class_order_of_the_detector(tmp_path, toy_data):
    dataset = load_dataset(toy_data)
    training = Dataset(dataset, ClassTable.from_names(["ship", "unused", "buoy"]))
    detector = train_toy_detector(FakeJobContext(tmp_path, data=training), steps=1)
    output, _ = predict_dataset(tmp_path, dataset, detector, min_score=1)
    assert output.dataset.classes == ["ship", "unused", "buoy"]
    assert [sample.boxes for sample in output.dataset] == [()] * len(dataset)
