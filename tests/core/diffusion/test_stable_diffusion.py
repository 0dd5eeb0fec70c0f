"""The Stable Diffusion base: training, resuming and export, on a tiny checkpoint."""

import numpy as np
import pytest
import torch
from diffusers import StableDiffusionControlNetPipeline
from safetensors.torch import load_file, save_file

from sarsynth.core.diffusion.card import GeneratorCard
from sarsynth.core.diffusion.conditioning import render_conditioning
from sarsynth.core.diffusion.models.stable_diffusion import PROMPT_FILE
from sarsynth.core.diffusion.pipeline import DiffusionPipeline
from sarsynth.core.diffusion.sd_trainer import StableDiffusionTrainer
from sarsynth.core.diffusion.slice_request import SliceRequest
from sarsynth.core.errors import InputError
from sarsynth.core.geometry.box import Box
from sarsynth.core.geometry.masks import render_box_mask
from sarsynth.core.storage.model_import import validate_model_directory
from sarsynth.core.training import device
from tests.support.contexts import FakeJobContext, InterruptingJobContext, train_toy_generator
from tests.support.factories import write_dataset
from tests.support.tiny_sd import create_tiny_pipeline

BOX = Box(40, 30, 30, 12, 60, "ship")
WEIGHTS_FILE = "diffusion_pytorch_model.safetensors"
SAMPLING_STEP_COUNT = 6
GUIDANCE_SCALE = 2.5
SEED = 5


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sd")
    create_tiny_pipeline().save_pretrained(directory)
    return directory


@pytest.fixture(scope="module")
def ship_data(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("ships"), labels=("ship",))


@pytest.fixture(autouse=True)
def _limit_sampling_steps(monkeypatch):
    """Shorten the sampling that follows a training, which takes up to 100 steps per slice."""
    generate = DiffusionPipeline.generate

    def generate_with_step_limit(self, request, seed, steps, *args, **kwargs):
        return generate(self, request, seed, min(steps, SAMPLING_STEP_COUNT), *args, **kwargs)

    monkeypatch.setattr(DiffusionPipeline, "generate", generate_with_step_limit)


def load_weights(model_directory, component):
    return load_file(model_directory / component / WEIGHTS_FILE)


def are_state_dicts_equal(first, second):
    return first.keys() == second.keys() and all(
        torch.equal(first[key], second[key]) for key in first
    )


def randomize_zero_convolutions(model_directory):
    """Make the boxes matter: after a few steps, the ControlNet's output is still nearly zero."""
    weights = load_weights(model_directory, "controlnet")
    for name in weights:
        if name.startswith("controlnet_") and name.endswith("weight"):
            weights[name] = torch.nn.init.kaiming_normal_(weights[name].clone())
    # The loaded tensors map the original file, so it cannot be overwritten in place.
    temporary_path = model_directory / "randomized.safetensors"
    save_file(weights, temporary_path)
    temporary_path.replace(model_directory / "controlnet" / WEIGHTS_FILE)


def generate_with_diffusers(model_directory, preset, width, height):
    """Return the (height, width) gray levels that diffusers generates for `BOX` and "calm"."""
    if preset == "default":
        control_image = render_conditioning(width, height, ["ship"], [BOX])
    else:
        control_image = np.stack([render_box_mask([BOX], width, height)] * 3)
    if preset == "kim":
        prompt_options = load_file(model_directory / PROMPT_FILE) | {"negative_prompt": ""}
    else:
        prompt_options = {"prompt": "SAR image, calm"}
    (image,) = StableDiffusionControlNetPipeline.from_pretrained(model_directory)(
        **prompt_options,
        image=torch.tensor(control_image[None]),
        num_inference_steps=SAMPLING_STEP_COUNT,
        guidance_scale=GUIDANCE_SCALE,
        generator=torch.Generator().manual_seed(SEED),
        output_type="np",
    ).images
    return 255 * image.mean(axis=2)


@pytest.mark.parametrize(
    ("preset", "fine_tune"), [("svddd", None), ("kim", "lora"), ("default", None)]
)
def test_exported_model_generates_the_same_slice_in_diffusers(
    tmp_path, checkpoint, ship_data, monkeypatch, preset, fine_tune
):
    context = FakeJobContext(tmp_path, data=ship_data, sd=checkpoint)
    directory = train_toy_generator(
        context, checkpoint="sd", preset=preset, fine_tune=fine_tune, learning_rate=1e-2
    )
    randomize_zero_convolutions(directory)
    monkeypatch.setattr(device, "has_bfloat16", lambda _: False)
    pipeline = DiffusionPipeline.load(validate_model_directory(directory), torch.device("cpu"))
    config = pipeline.model.generator_config
    assert config.restore_speckle == (preset == "default")
    config.restore_speckle = False  # diffusers has no speckle restoration
    assert pipeline.model.scheduler.config.prediction_type == "epsilon"
    methods = GeneratorCard.read(directory).training["fine_tuning"]["methods"]
    assert methods == dict.fromkeys(["scenes", "boxes"], fine_tune or "full")

    def generate_slice(width, height, boxes):
        request = SliceRequest(width, height, boxes, tags=("calm",))
        return pipeline.generate(request, SEED, SAMPLING_STEP_COUNT, GUIDANCE_SCALE)

    actual = generate_slice(88, 72, (BOX,))
    expected = generate_with_diffusers(directory, preset, 88, 72)
    assert np.abs(actual - expected).max() < 0.6
    assert np.abs(actual.astype(int) - generate_slice(88, 72, boxes=())).max() > 2
    assert pipeline.generate(SliceRequest(67, 75, (BOX,)), SEED, 2, 1).shape == (75, 67)
    assert not any(str(checkpoint) in path.read_text() for path in directory.rglob("*.json"))


def test_box_stage_trains_only_the_controlnet(tmp_path, checkpoint, toy_data):
    def train_unet_weights(scene_steps, box_steps):
        directory = train_toy_generator(
            FakeJobContext(tmp_path, data=toy_data, sd=checkpoint),
            checkpoint="sd",
            preset="svddd",
            scene_steps=scene_steps,
            box_steps=box_steps,
        )
        assert (directory / "controlnet").exists() == (box_steps > 0)
        return load_weights(directory, "unet")

    original = load_weights(checkpoint, "unet")
    assert are_state_dicts_equal(train_unet_weights(scene_steps=0, box_steps=2), original)
    assert not are_state_dicts_equal(train_unet_weights(scene_steps=2, box_steps=0), original)


def test_fine_tuning_adds_a_class_and_resumes_exactly(tmp_path, checkpoint, ship_data, toy_data):
    parent = train_toy_generator(
        FakeJobContext(tmp_path, data=ship_data, sd=checkpoint), checkpoint="sd"
    )
    uninterrupted = train_toy_generator(
        FakeJobContext(tmp_path, data=toy_data, parent=parent), from_model="parent"
    )
    assert GeneratorCard.read(uninterrupted).classes == ["ship", "buoy"]
    expected = load_weights(uninterrupted, "controlnet")

    for checkpoint_count in (1, 3):
        interrupted_context = InterruptingJobContext(
            tmp_path, checkpoint_count, data=toy_data, parent=parent
        )
        with pytest.raises(KeyboardInterrupt):
            train_toy_generator(interrupted_context, from_model="parent")
        resumed_context = FakeJobContext(tmp_path, data=toy_data, parent=parent)
        resumed_context.checkpoint = interrupted_context.checkpoint
        resumed = train_toy_generator(resumed_context, from_model="parent")
        assert are_state_dicts_equal(load_weights(resumed, "controlnet"), expected)


def test_training_rejects_a_prompt_over_the_token_limit(tmp_path, checkpoint):
    data = write_dataset(tmp_path / "data", tags=("x" * 90,))
    with pytest.raises(InputError, match="77 tokens"):
        train_toy_generator(FakeJobContext(tmp_path, data=data, sd=checkpoint), checkpoint="sd")


def test_box_samples_limits_the_box_stage_to_matching_names(tmp_path, checkpoint, monkeypatch):
    data = write_dataset(tmp_path / "data", labels=("ship", "buoy"))
    labels_by_stage = {"scenes": [], "boxes": []}
    begin_stage = StableDiffusionTrainer._begin_stage

    def record_labels(trainer):
        stage = trainer.current_stage
        labels_by_stage[stage.stage] = [source.boxes[0].label for source in stage.slices]
        return begin_stage(trainer)

    monkeypatch.setattr(StableDiffusionTrainer, "_begin_stage", record_labels)
    context = FakeJobContext(tmp_path, data=data, sd=checkpoint)
    directory = train_toy_generator(context, checkpoint="sd", box_samples=["[02]", "4*"])
    assert labels_by_stage == {"scenes": ["ship", "buoy"] * 3, "boxes": ["ship"] * 3}
    assert GeneratorCard.read(directory).classes == ["ship"]


@pytest.mark.parametrize(
    ("options", "field", "message"),
    [
        ({"fine_tune": "lora"}, "fine_tune", "is for the sd base"),
        ({"box_samples": ["*", "FARAD*"]}, "box_samples", "'FARAD\\*' matches no training sample"),
        ({"box_samples": ["*"], "box_steps": 0}, "box_samples", "needs a stage 2"),
    ],
)
def test_training_rejects_options_without_effect(tmp_path, ship_data, options, field, message):
    with pytest.raises(InputError, match=message) as error:
        train_toy_generator(FakeJobContext(tmp_path, data=ship_data), **options)
    assert error.value.field == field
