"""Tests of the `resnet18` detector. They download its ImageNet weights."""

import math
import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from sarsynth.core.curation.influence import InfluenceScorer, fit_influence_state
from sarsynth.core.data.loader import load_dataset
from sarsynth.core.data.slices import Slice, iter_slices
from sarsynth.core.detection.card import DetectorCard
from sarsynth.core.detection.models.imagenet import fetch_imagenet_weights
from sarsynth.core.detection.models.resnet18 import ResNet18Detector
from sarsynth.core.geometry.box import Box
from sarsynth.core.training.time_budget import TimeBudget
from tests.support.contexts import FakeJobContext, load_toy_detector, train_toy_detector
from tests.support.factories import create_speckle_image, measure_contrast

REPOSITORY = "timm/resnet18.a1_in1k"


def test_backbone_matches_torchvision_on_a_gray_image():
    reference = pytest.importorskip("torchvision.models").resnet18().eval()
    reference.load_state_dict(fetch_imagenet_weights(REPOSITORY))
    detector = ResNet18Detector(["ship"]).eval()
    detector.load_imagenet_weights()
    image = torch.randn(1, 1, 64, 64)
    up_to_layer3 = torch.nn.Sequential(*list(reference.children())[:7])
    torch.testing.assert_close(
        torch.nn.Sequential(*detector.backbone[:3])(image),
        up_to_layer3(image.expand(1, 3, 64, 64)),
        atol=1e-3,
        rtol=1e-3,
    )


def test_resnet18_trains_and_scores_influence(tmp_path, small_ship_dataset):
    context = FakeJobContext(tmp_path, data=small_ship_dataset)
    directory = train_toy_detector(
        context, detector="resnet18", steps=120, batch_size=2, learning_rate=4e-3
    )
    assert DetectorCard.read(directory).quality["val_ap50"] > 40

    detector = load_toy_detector(directory)
    frozen_weight = detector.backbone[0].layer1[0].conv1.weight.cpu()
    assert frozen_weight.equal(fetch_imagenet_weights(REPOSITORY)["layer1.0.conv1.weight"])

    slices = list(iter_slices(load_dataset(small_ship_dataset).select_training()))
    scorer = InfluenceScorer(
        detector, fit_influence_state(detector, slices, None, False, TimeBudget())
    )
    source = slices[0]
    mislabelled = Slice(source.pixels, (source.boxes[0].translate(45, 0),), (), ())
    assert 0 < scorer.score(source) < scorer.score(mislabelled) < math.inf


def test_crops_are_rescaled_and_mirrored_but_not_rotated():
    target = Box(150, 120, 40, 14, 0, "ship")
    source = Slice(create_speckle_image([target], 300, 240), (target,), (), ())
    sampler = ResNet18Detector(["ship"]).create_crop_sampler([source])
    rng = np.random.default_rng(0)
    crops = [sampler.sample_crop(rng) for _ in range(40)]
    assert {crop.mirrored for crop in crops} == {False, True}
    lengths = []
    for crop in crops:
        for box in crop.boxes:
            assert math.remainder(box.angle_deg, 180) == pytest.approx(0)
            lengths.append(box.w)
            if box.is_centered_in(192, 192):
                assert measure_contrast(crop.sqrt_amplitude**2 * 255, box) > 2
    assert min(lengths) < 30 < 55 < max(lengths)


def test_missing_weights_error_names_the_offline_alternative(tmp_path):
    script = (
        "from sarsynth.core.detection.models.imagenet import fetch_imagenet_weights;"
        f"fetch_imagenet_weights({REPOSITORY!r})"
    )
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    process = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=False
    )
    error = process.stderr.splitlines()[-1]
    assert "InputError" in error
    assert REPOSITORY in error
    assert "`compact`" in error
