"""The choice of initial weights, and the check of the time budget."""

import shutil
from dataclasses import replace

import pytest

from sarsynth.core.data.dataset import Dataset
from sarsynth.core.data.fingerprints import Fingerprints
from sarsynth.core.data.loader import load_dataset
from sarsynth.core.diffusion.card import GeneratorCard
from sarsynth.core.errors import InputError
from sarsynth.core.jobs.augmentation import generator_setup
from sarsynth.core.jobs.augmentation.generator_setup import prepare_initial_weights
from sarsynth.core.jobs.augmentation.runner import run_augmentation
from sarsynth.core.jobs.augmentation.spec import AugmentationSpec
from sarsynth.core.storage.models import list_starters
from tests.support.contexts import FakeJobContext

STARTERS = {name: starter.directory for name, starter in list_starters().items()}


@pytest.fixture
def dataset(ships):
    whole = load_dataset(ships)
    return Dataset([*whole.select_training().samples[:4], *whole.select_split("test").samples[:2]])


def test_default_initial_weights_are_a_starter(tmp_path, dataset):
    spec = AugmentationSpec(dataset_id="data", from_model="auto", generator_steps=1)
    weights = prepare_initial_weights(spec, dataset, FakeJobContext(tmp_path))
    assert weights.model in STARTERS and not weights.warnings


@pytest.mark.slow
def test_augmentation_fine_tunes_a_starter_and_repeats_with_step_counts(tmp_path, dataset):
    spec = AugmentationSpec(
        dataset_id="data", from_model="auto", generator_steps=2, count=1, steps=[]
    )
    first, second = (
        run_augmentation(spec, FakeJobContext(tmp_path, data=dataset, **STARTERS)) for _ in range(2)
    )
    card = GeneratorCard.read(first.models["generator_id"][1])
    assert first.summary.from_model == card.training["spec"]["from_model"]
    assert card.classes == ["ship"]
    assert first.summary.from_model in STARTERS and card.training["steps"] == 2
    first_pixels, second_pixels = (
        output.dataset.samples[-1].read_pixels() for output in (first, second)
    )
    assert (first_pixels == second_pixels).all()


def test_starter_that_saw_held_out_images_is_not_used(tmp_path, dataset, monkeypatch):
    directory = shutil.copytree(STARTERS["ships"], tmp_path / "leaky")
    Fingerprints.from_images(sample.read_pixels() for sample in dataset).write(directory)
    starter = replace(list_starters()["ships"], directory=directory)
    monkeypatch.setattr(generator_setup, "list_starters", lambda: {"ships": starter})
    monkeypatch.setattr(generator_setup, "select_starter", lambda *_: "ships")
    spec = AugmentationSpec(dataset_id="data", from_model="auto", generator_steps=1)
    weights = prepare_initial_weights(spec, dataset, FakeJobContext(tmp_path))
    assert weights.model is None
    assert "from scratch, because the starter 'ships' was trained on test/" in weights.warnings[0]

    named = spec.model_copy(update={"from_model": "leaky"})
    with pytest.raises(InputError, match="was trained on test/"):
        prepare_initial_weights(named, dataset, FakeJobContext(tmp_path, leaky=directory))


@pytest.mark.parametrize(("from_model", "expected_minutes"), [("ships", 3), ("none", 20)])
def test_budget_too_short_for_a_usable_generator_names_the_minutes_needed(
    tmp_path, dataset, monkeypatch, from_model, expected_minutes
):
    monkeypatch.setattr(generator_setup, "measure_step_seconds", lambda *_: 0.49)
    spec = AugmentationSpec(dataset_id="data", from_model=from_model, minutes=1)
    with pytest.raises(
        InputError, match=f"about 61 generator steps.*--minutes {expected_minutes}`"
    ):
        prepare_initial_weights(spec, dataset, FakeJobContext(tmp_path, **STARTERS))
    sufficient = spec.model_copy(update={"minutes": expected_minutes})
    weights = prepare_initial_weights(sufficient, dataset, FakeJobContext(tmp_path, **STARTERS))
    assert weights.model == (None if from_model == "none" else from_model)


@pytest.mark.slow
def test_measured_step_rate_refuses_a_budget_of_one_second(tmp_path, dataset):
    spec = AugmentationSpec(dataset_id="data", from_model="none", minutes=1 / 60)
    with pytest.raises(InputError, match="training from scratch needs at least 1000"):
        prepare_initial_weights(spec, dataset, FakeJobContext(tmp_path))
