"""Tests of the checks for held-out images that overlap training images."""

import pytest

from sarsynth.core.curation.leakage import check_data_leakage
from sarsynth.core.data.fingerprints import Fingerprints
from sarsynth.core.data.loader import load_dataset
from sarsynth.core.data.split_overlap import describe_training_overlaps, find_training_overlaps
from sarsynth.core.errors import InputError
from tests.support.factories import create_speckle_image, write_image


@pytest.fixture
def dataset(tmp_path):
    scene = create_speckle_image(width=384, height=256)
    images = {
        "train/images/left.png": scene[:, :256],
        "val/images/right.png": scene[:, 128:],
        "val/images/independent.png": create_speckle_image(width=256, height=256, seed=1),
    }
    for path, pixels in images.items():
        write_image(tmp_path / "data" / path, pixels)
    return load_dataset(tmp_path / "data")


def check_model(model_directory, training, dataset):
    """Check `dataset` against a model that was trained on `training`."""
    Fingerprints.from_images(sample.read_pixels() for sample in training).write(model_directory)
    return check_data_leakage(
        model_directory, dataset, "model", allow_overlap=False, on_image=lambda: None
    )


def test_val_crop_of_a_training_scene_is_reported(dataset):
    overlapping = find_training_overlaps(dataset, lambda: None)
    assert [sample.image.name for sample in overlapping] == ["right.png"]
    message = describe_training_overlaps(overlapping)["splits"]
    assert "overlaps 1 of the val and test images: val/right" in message


def test_dataset_without_a_training_split_has_no_overlap(dataset):
    overlapping = find_training_overlaps(dataset.select_split("val"), lambda: None)
    assert describe_training_overlaps(overlapping) == {}


def test_model_trained_on_the_training_split_is_accepted(dataset, tmp_path):
    assert check_model(tmp_path, dataset.select_training(), dataset) == {}


def test_model_trained_on_an_independent_val_image_is_rejected(dataset, tmp_path):
    with pytest.raises(InputError, match=r"was trained on val/independent[.a-z]*, or"):
        check_model(tmp_path, dataset, dataset)
