"""Tests of the resolution of a training request to a generator's training config."""

import pytest

from sarsynth.core.data.loader import load_dataset
from sarsynth.core.diffusion.card import STARTERS_DIRECTORY, GeneratorCard
from sarsynth.core.errors import InputError
from sarsynth.core.jobs.training.spec import TrainingSpec
from sarsynth.core.jobs.training.validation import resolve_generator_training_config


def resolve_config(dataset_directory, **options):
    spec = TrainingSpec(dataset_id="data", name="child", **options)
    parent = GeneratorCard.read(STARTERS_DIRECTORY / spec.from_model) if spec.from_model else None
    return resolve_generator_training_config(spec, load_dataset(dataset_directory), parent)


def test_paper_presets_have_their_published_values(toy_data):
    svddd = resolve_config(toy_data, checkpoint="a/b", preset="svddd").preset
    kim = resolve_config(toy_data, checkpoint="a/b", preset="kim").preset
    assert (svddd.box_batch_size, svddd.box_rate, svddd.box_steps) == (2, 5e-6, 15_000)
    assert (svddd.prompt, svddd.inputs, svddd.scene_batch_size) == ("tags", "masks", 1)
    assert (kim.prompt, kim.guidance, kim.steps) == ("learned", 2.5, 100)


@pytest.mark.parametrize(
    ("options", "expected_field"),
    [
        ({"base": "sd"}, "checkpoint"),
        ({"base": "compact", "checkpoint": "a/b"}, "checkpoint"),
        ({"scene_steps": 0, "box_steps": 0}, "scene_steps"),
        ({"from_model": "ships", "base": "sd"}, "base"),
        ({"from_model": "ships", "box_steps": 0}, "from_model"),
        ({"from_model": "ships", "preset": "kim"}, "preset"),
    ],
)
def test_contradictory_options_are_rejected(toy_data, options, expected_field):
    with pytest.raises(InputError) as raised:
        resolve_config(toy_data, **options)
    assert raised.value.field == expected_field
