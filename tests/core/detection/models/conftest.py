"""Fixtures for the tests of the ResNet detectors."""

import pytest

from tests.support.factories import write_split_dataset


@pytest.fixture(scope="session")
def small_ship_dataset(tmp_path_factory):
    """The directory of a dataset with 8 train and 2 val images."""
    return write_split_dataset(tmp_path_factory.mktemp("small_ships"), train=8, val=2, test=0)
