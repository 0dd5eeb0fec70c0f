"""Matching images by their speckle descriptors."""

import cv2
import numpy as np
import pytest

from sarsynth.core.data.fingerprints import Fingerprints
from sarsynth.core.data.loader import load_dataset
from sarsynth.core.diffusion.card import STARTERS_DIRECTORY
from tests.support.factories import create_speckle_image, decode_png

SCENE = create_speckle_image(width=400, height=300, level=60)
BLACK_IMAGE = np.zeros((200, 200), np.uint8)
SCENE_JPEG = cv2.imencode(".jpg", SCENE, [cv2.IMWRITE_JPEG_QUALITY, 80])[1]


@pytest.mark.parametrize(
    ("pixels", "expected"),
    [
        pytest.param(SCENE, True, id="identical"),
        pytest.param(SCENE[37:250, 101:333], True, id="cropped"),
        pytest.param(decode_png(SCENE_JPEG), True, id="jpeg"),
        pytest.param((255 * (SCENE / 255) ** 0.6).astype(np.uint8), True, id="gamma"),
        pytest.param(create_speckle_image((), 400, 300, level=60, seed=1), False, id="other"),
        pytest.param(BLACK_IMAGE, False, id="black"),
        pytest.param(SCENE[:30, :30], False, id="too_small"),
    ],
)
def test_match_images_finds_only_copies_of_a_fingerprinted_image(tmp_path, pixels, expected):
    Fingerprints.from_images([SCENE, BLACK_IMAGE]).write(tmp_path)
    assert Fingerprints.read(tmp_path).match_images([pixels]) == [expected]


@pytest.mark.parametrize(
    ("starter", "dataset_name"),
    [("ships", "ssdd"), ("vehicles", "minisar"), ("vehicles", "mstar")],
)
def test_starter_fingerprints_match_only_training_images(real_data, starter, dataset_name):
    samples = load_dataset(real_data / dataset_name).samples[::2]
    fingerprints = Fingerprints.read(STARTERS_DIRECTORY / starter)
    matches = fingerprints.match_images(sample.read_pixels() for sample in samples)
    assert matches == [not sample.is_held_out for sample in samples]
