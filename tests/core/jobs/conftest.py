"""Fixtures of the job tests."""

import shutil
from dataclasses import replace

import pytest

from sarsynth.core.data.dataset import Dataset
from sarsynth.core.diffusion.card import GeneratorCard
from sarsynth.core.geometry.box import Box
from tests.support.contexts import FakeJobContext
from tests.support.factories import create_speckle_image
from tests.support.samples import write_sample

_LEFT_SHIP = Box(35, 45, 30, 12, 20, "ship")
_RIGHT_SHIP = Box(95, 50, 30, 12, 110, "ship")
# The targets in each sample's image, and its annotation.
_ANNOTATION_CASES = {
    "correct": ([_LEFT_SHIP, _RIGHT_SHIP], (_LEFT_SHIP, _RIGHT_SHIP)),
    "background": ([], ()),
    "difficult": ([_LEFT_SHIP, _RIGHT_SHIP], (_LEFT_SHIP, replace(_RIGHT_SHIP, difficult=True))),
    "unlabelled": ([_LEFT_SHIP], None),
    "missing": ([_LEFT_SHIP, _RIGHT_SHIP], (_LEFT_SHIP,)),
    "spurious": ([_LEFT_SHIP], (_LEFT_SHIP, _RIGHT_SHIP)),
    "shifted": ([_LEFT_SHIP, _RIGHT_SHIP], (_LEFT_SHIP, _RIGHT_SHIP.translate(18, 0))),
}


@pytest.fixture(scope="session")
def scorer_cache_directory(tmp_path_factory):
    """A cache that tests share, so that each state of `ship_detector` on `ships` is fitted once."""
    return tmp_path_factory.mktemp("scorer_cache")


@pytest.fixture
def curation_context(tmp_path, ships, ship_detector, scorer_cache_directory):
    """Provides the detector `trained`, and the datasets `real` and `candidates`.

    Of the seven candidates, `missing`, `spurious` and `shifted` have an annotation error at about
    (95, 50), and `unlabelled` has no annotation.
    """
    candidates = Dataset(
        write_sample(tmp_path, name, create_speckle_image(targets, 128, 96), boxes)
        for name, (targets, boxes) in _ANNOTATION_CASES.items()
    )
    context = FakeJobContext(tmp_path, candidates=candidates, real=ships, trained=ship_detector)
    context.cache_directory = scorer_cache_directory
    return context


@pytest.fixture(scope="session")
def fast_model(tmp_path_factory, toy_model):
    """`toy_model` with four sampling steps by default."""
    directory = shutil.copytree(toy_model, tmp_path_factory.mktemp("fast") / "model")
    GeneratorCard.read(directory).model_copy(update={"steps": 4}).write(directory)
    return directory
