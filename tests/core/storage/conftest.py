"""Fixtures of the storage tests."""

import pytest

from sarsynth.core.data.loader import load_dataset


@pytest.fixture
def dataset(toy_data):
    return load_dataset(toy_data)
