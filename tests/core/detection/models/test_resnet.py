"""Trains each ResNet-50 detector. `make test-slow` installs mmrotate and runs these tests."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from sarsynth.core.curation.influence import InfluenceScorer, fit_influence_state
from sarsynth.core.curation.inverse_hessian import FlatParameters
from sarsynth.core.data.loader import load_dataset
from sarsynth.core.data.slices import iter_slices
from sarsynth.core.detection.card import DetectorCard
from sarsynth.core.detection.config import BUILT_IN_ARCHITECTURES
from sarsynth.core.geometry.iou import compute_iou_matrix
from sarsynth.core.training.time_budget import TimeBudget
from tests.support.contexts import FakeJobContext, load_toy_detector, train_toy_detector

pytestmark = pytest.mark.slow

HAS_GPU = FakeJobContext.device != "cpu"
RESNET_ARCHITECTURES = [
    name
    for name, architecture in BUILT_IN_ARCHITECTURES.items()
    if architecture.family in ("mask_rcnn", "mmrotate")
]


def compute_best_iou(detector, source):
    """Return the highest IoU between an annotation and one of the three best detections."""
    boxes = [box for box, _ in detector.predict(source.pixels, 0.05)[:3]]
    return compute_iou_matrix(source.boxes, boxes).max(initial=0)


@pytest.mark.parametrize("name", RESNET_ARCHITECTURES)
def test_resnet_detector_trains_predicts_and_scores_influence(tmp_path, small_ship_dataset, name):
    if BUILT_IN_ARCHITECTURES[name].needs_gpu and not HAS_GPU:
        pytest.skip("requires a GPU; set SARSYNTH_TEST_DEVICE=cuda")
    model_directory = train_toy_detector(
        FakeJobContext(tmp_path, data=small_ship_dataset),
        detector=name,
        steps=300 if HAS_GPU else 60,
        batch_size=2,
        learning_rate=3e-4,
    )
    detector = load_toy_detector(model_directory)
    slices = list(iter_slices(load_dataset(small_ship_dataset).select_training()))
    assert np.mean([compute_best_iou(detector, source) for source in slices]) > 0.3

    state = fit_influence_state(detector, slices[:4], None, False, TimeBudget())
    scorer = InfluenceScorer(detector, state)
    correct = slices[0]
    mislabelled = replace(correct, boxes=(correct.boxes[0].translate(60, 0),))
    correct_score = scorer.score(correct)
    assert scorer.score(correct) == pytest.approx(correct_score, rel=1e-2)
    assert scorer.score(mislabelled) > correct_score

    # With cached proposals the loss is smooth, so finite differences agree across step sizes.
    parameters = FlatParameters(
        parameter for parameter in detector.parameters() if parameter.requires_grad
    )
    loss_function = detector.build_loss_function(slices[1])
    direction = parameters.compute_gradient(loss_function)
    small_step_hvp = parameters.compute_hvp(loss_function, direction, 0.01)
    large_step_hvp = parameters.compute_hvp(loss_function, direction, 0.02)
    assert torch.cosine_similarity(small_step_hvp, large_step_hvp, dim=0) > 0.7


def test_svddd_preset_trains_with_finite_loss(tmp_path, small_ship_dataset):
    context = FakeJobContext(tmp_path, data=small_ship_dataset)
    card = DetectorCard.read(train_toy_detector(context, detector="r3det", preset="svddd", steps=2))
    assert card.training["preset"]["batch_size"] == 8
    assert math.isfinite(card.training["loss"])
