"""Tests of the training job."""

import itertools
import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file

from sarsynth.core.data.class_table import ClassTable
from sarsynth.core.data.dataset import Dataset
from sarsynth.core.data.loader import load_dataset
from sarsynth.core.detection.card import DetectorCard
from sarsynth.core.diffusion import trainer
from sarsynth.core.diffusion.card import GeneratorCard
from sarsynth.core.diffusion.config import GENERATOR_PRESETS
from sarsynth.core.errors import ModelError
from sarsynth.core.jobs.training.runner import run_training
from sarsynth.core.jobs.training.spec import TrainingSpec
from sarsynth.core.model_card import WEIGHTS_FILE
from tests.support.contexts import (
    FakeJobContext,
    InterruptingJobContext,
    train_toy_detector,
    train_toy_generator,
)
from tests.support.factories import decode_png, write_dataset


@pytest.fixture(autouse=True)
def fast_sampling(monkeypatch):
    """Previews and output statistics take one sampling step, which does not affect the weights."""
    for key, preset in GENERATOR_PRESETS.items():
        monkeypatch.setitem(GENERATOR_PRESETS, key, replace(preset, steps=1))


@pytest.fixture(scope="module")
def expected_weights(tmp_path_factory, toy_data):
    """The weights after an uninterrupted training with the default options."""
    context = FakeJobContext(tmp_path_factory.mktemp("expected"), data=toy_data)
    return load_file(train_toy_generator(context) / WEIGHTS_FILE)


def assert_weights_equal(model_directory, expected):
    actual = load_file(model_directory / WEIGHTS_FILE)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.parametrize("checkpoint_count", [1, 2, 4])
def test_resumed_training_equals_uninterrupted_training(
    tmp_path, toy_data, expected_weights, checkpoint_count
):
    interrupted = InterruptingJobContext(tmp_path, checkpoint_count, data=toy_data)
    with pytest.raises(KeyboardInterrupt):
        train_toy_generator(interrupted)
    assert bool(interrupted.previews) == (checkpoint_count > 1)
    resumed = FakeJobContext(tmp_path, data=toy_data)
    resumed.checkpoint = interrupted.checkpoint
    assert_weights_equal(train_toy_generator(resumed), expected_weights)
    assert sum(loss is not None for _, _, loss in resumed.reports) == 5 - checkpoint_count


def test_held_out_samples_do_not_affect_the_weights(tmp_path, toy_data, expected_weights):
    directory = shutil.copytree(toy_data, tmp_path / "data")
    write_dataset(directory / "test", labels=("held_out",), seed=9)
    (directory / "test/tags.csv").unlink()
    tag_rows = (toy_data / "tags.csv").read_text()
    (directory / "tags.csv").write_text(tag_rows.replace("\n", "\nimages/"))
    model_directory = train_toy_generator(FakeJobContext(tmp_path, data=directory))
    assert_weights_equal(model_directory, expected_weights)
    assert GeneratorCard.read(model_directory).classes == ["buoy", "ship"]


def test_time_budget_is_divided_between_the_stages(tmp_path, toy_data, monkeypatch):
    clock = SimpleNamespace(monotonic=itertools.count().__next__)  # each step takes one second
    monkeypatch.setattr("sarsynth.core.training.trainer.time", clock)
    monkeypatch.setattr("sarsynth.core.training.trainer.ThrottledTask.run_if_due", lambda _: False)
    context = FakeJobContext(tmp_path, data=toy_data)
    model_directory = train_toy_generator(
        context, preset="svddd", minutes=0.2, scene_steps=None, box_steps=None
    )
    stages = [stage for _, stage, loss in context.reports if loss is not None]
    # Reading the dataset and measuring the output take a part of the 12 seconds.
    stage_step_count = GeneratorCard.read(model_directory).training["steps"] // 2
    assert 3 <= stage_step_count <= 6
    assert stages == ["scenes"] * stage_step_count + ["boxes"] * stage_step_count
    assert decode_png(context.previews[-1]).ndim == 3


def test_fine_tuning_keeps_the_parent_weights_and_appends_classes_and_tags(tmp_path, toy_model):
    dataset_directory = write_dataset(tmp_path / "data", labels=("barge",), tags=("ice",))
    context = FakeJobContext(tmp_path, data=dataset_directory, parent=toy_model)
    model_directory = train_toy_generator(context, from_model="parent", learning_rate=1e-12)
    card = GeneratorCard.read(model_directory)
    assert (card.classes, card.tags) == (["buoy", "ship", "barge"], ["calm", "rough", "ice"])
    parent_weights = load_file(toy_model / WEIGHTS_FILE)
    weights = load_file(model_directory / WEIGHTS_FILE)
    assert torch.equal(weights["scene.tag_table"][:3], parent_weights["scene.tag_table"])
    key = "detail.unet.read_planes.weight"
    assert torch.equal(weights[key][:, :-1], parent_weights[key])


def test_dataset_without_boxes_trains_only_the_scene_stage(tmp_path):
    context = FakeJobContext(tmp_path, data=write_dataset(tmp_path / "data", labels=()))
    card = GeneratorCard.read(train_toy_generator(context))
    assert (card.classes, card.tags, card.training["steps"]) == ([], ["calm", "rough"], 2)


def test_kim_preset_uses_no_tags(tmp_path, toy_data):
    context = FakeJobContext(tmp_path, data=toy_data)
    card = GeneratorCard.read(train_toy_generator(context, preset="kim"))
    assert (card.prompt, card.inputs, card.tags) == ("learned", "masks", [])


def test_nan_loss_fails_the_training(tmp_path, toy_data, monkeypatch):
    build_loss = trainer.build_denoising_loss

    def build_nan_loss(*arguments):
        return lambda rows: build_loss(*arguments)(rows) * float("nan")

    monkeypatch.setattr(trainer, "build_denoising_loss", build_nan_loss)
    with pytest.raises(ModelError, match="NaN at step 0"):
        train_toy_generator(FakeJobContext(tmp_path, data=toy_data))


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (("ship", "unused", "buoy"), ["ship", "unused", "buoy"]),
        (("ship", *map(str, range(300)), "buoy"), ["ship", "buoy"]),
    ],
    ids=["within the class limit", "over the class limit"],
)
def test_detector_card_keeps_the_class_order(tmp_path, toy_data, names, expected):
    context = FakeJobContext(tmp_path, data=Dataset(load_dataset(toy_data), ClassTable(names)))
    assert DetectorCard.read(train_toy_detector(context, steps=1)).classes == expected


def test_detector_result_has_an_integer_image_count(tmp_path, ships):
    spec = TrainingSpec(dataset_id="data", name="detector", kind="detector", steps=1)
    summary = run_training(spec, FakeJobContext(tmp_path, data=ships)).serialize_summary()
    assert repr(summary["quality"]["val_images"]) == "8"
