"""Tests of the cache of fitted scorer states."""

import shutil

import pytest
import torch

from sarsynth.core.curation.state_cache import ScorerStateCache
from sarsynth.core.model_card import WEIGHTS_FILE
from sarsynth.core.training.time_budget import TimeBudget


def write_detector(directory, weights=b"weights"):
    directory.mkdir()
    (directory / WEIGHTS_FILE).write_bytes(weights)
    return directory


def load_or_fit_value(cache, fitted_value, name="audit", seconds=60, is_truncated=False):
    """Return the cached value, or `fitted_value` after a cache miss."""

    def fit_state(budget):
        budget.was_truncated = is_truncated
        return {"value": torch.tensor(fitted_value)}

    return cache.load_or_fit(name, fit_state, TimeBudget(seconds=seconds))["value"].item()


@pytest.fixture
def detector_directory(tmp_path):
    return write_detector(tmp_path / "detector")


@pytest.fixture
def cache(tmp_path, detector_directory):
    return ScorerStateCache(tmp_path / "cache", detector_directory, "real")


def test_cache_never_writes_into_the_model_directory(cache, detector_directory, tmp_path):
    load_or_fit_value(cache, 1)
    assert [path.name for path in detector_directory.iterdir()] == [WEIGHTS_FILE]
    assert [path.suffix for path in (tmp_path / "cache").iterdir()] == [".safetensors"]


def test_state_is_keyed_by_name_weights_and_reference(cache, detector_directory, tmp_path):
    def open_cache(directory, reference_key):
        return ScorerStateCache(tmp_path / "cache", directory, reference_key)

    assert load_or_fit_value(cache, 1) == 1
    assert load_or_fit_value(open_cache(write_detector(tmp_path / "copy"), "real"), 2) == 1
    assert load_or_fit_value(cache, 3, name="influence") == 3
    assert load_or_fit_value(open_cache(detector_directory, "other"), 4) == 4
    assert load_or_fit_value(open_cache(write_detector(tmp_path / "new", b"new"), "real"), 5) == 5


def test_truncated_state_is_reused_only_with_the_same_time_budget(cache):
    assert load_or_fit_value(cache, 1, seconds=10, is_truncated=True) == 1
    assert load_or_fit_value(cache, 2, seconds=10) == 1
    assert load_or_fit_value(cache, 3, seconds=20) == 3
    assert load_or_fit_value(cache, 4, seconds=10) == 3


def test_deleted_state_is_fitted_again(cache, tmp_path):
    load_or_fit_value(cache, 1)
    shutil.rmtree(tmp_path / "cache")
    assert load_or_fit_value(cache, 2) == 2


def test_bundled_state_is_read_without_the_cache_directory(cache, detector_directory, tmp_path):
    load_or_fit_value(cache, 1)
    bundle_directory = shutil.copytree(detector_directory, tmp_path / "bundle")
    cache.bundle_states(bundle_directory)
    assert load_or_fit_value(ScorerStateCache(tmp_path / "empty", bundle_directory, "real"), 2) == 1
