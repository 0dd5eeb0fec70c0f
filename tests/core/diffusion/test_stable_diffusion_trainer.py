"""LoRA, the memory plan and resuming of Stable Diffusion's trainer, on a tiny checkpoint."""

import math
import pickle
from dataclasses import replace

import pytest
import torch
from diffusers import DPMSolverMultistepScheduler

from sarsynth.core.data.slices import Slice
from sarsynth.core.diffusion import sd_trainer
from sarsynth.core.diffusion.card import GeneratorConfig
from sarsynth.core.diffusion.config import GENERATOR_PRESETS, GeneratorTrainingConfig
from sarsynth.core.diffusion.models import lora
from sarsynth.core.diffusion.models.sd_memory import MemoryEstimator, StagePlan
from sarsynth.core.diffusion.models.stable_diffusion import StableDiffusion
from sarsynth.core.diffusion.sd_trainer import StableDiffusionTrainer
from sarsynth.core.diffusion.trainer import GeneratorTrainer
from sarsynth.core.errors import InputError
from sarsynth.core.geometry.box import Box
from sarsynth.core.training import device
from sarsynth.core.training.distributed import DistributedGroup
from sarsynth.core.training.optimizers import compute_constant_factor
from sarsynth.core.training.trainer import StageConfig
from tests.support.factories import create_speckle_image
from tests.support.tiny_sd import create_full_size_networks, create_tiny_pipeline

GENERATOR = GeneratorConfig(base="sd", classes=["ship"], tags=[], prompt="tags", inputs="masks")
BOXES = (Box(40, 30, 30, 12, 60, "ship"),)
STAGES = [
    StageConfig(
        stage=stage,
        slices=[Slice(create_speckle_image(BOXES), BOXES, (), ())],
        steps=2,
        seconds=math.inf,
        fraction=0.5,
        batch_size=1,
        learning_rate=1e-3,
        schedule=compute_constant_factor,
    )
    for stage in ("scenes", "boxes")
]
GIB = 2**30


def create_model():
    components = create_tiny_pipeline().components
    scheduler = DPMSolverMultistepScheduler.from_config(components["scheduler"].config)
    return StableDiffusion(GENERATOR, components | {"scheduler": scheduler})


def create_trainer(fine_tune, available_bytes=None):
    config = GeneratorTrainingConfig(
        generator=GENERATOR,
        preset=replace(GENERATOR_PRESETS["sd", "default"], fine_tune=fine_tune),
        checkpoint="owner/name",
        settings={"preset": "default"},
    )
    cpu = torch.device("cpu")
    return StableDiffusionTrainer(create_model(), STAGES, config, cpu, available_bytes)


def run_steps(trainer, step_count):
    steps = trainer.run(DistributedGroup())
    for _ in range(step_count):
        next(steps)


def train_weights(trainer):
    list(trainer.run(DistributedGroup()))
    with trainer.model.half_precision_weights.use_originals():
        return {name: tensor.clone() for name, tensor in trainer.model.state_dict().items()}


def assert_equal_weights(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.fixture
def _use_bfloat16(monkeypatch):
    for module in (device, sd_trainer):
        monkeypatch.setattr(module, "has_bfloat16", lambda _: True)


@pytest.fixture(scope="module")
def full_size_estimator():
    components = create_tiny_pipeline().components
    with torch.device("meta"):
        components |= create_full_size_networks()
    return MemoryEstimator(StableDiffusion(GENERATOR, components), has_bfloat16=True)


def test_merged_adapters_give_the_output_of_the_adapted_network():
    unet = create_tiny_pipeline().unet
    original_names = list(unet.state_dict())
    inputs = (torch.randn(1, 4, 8, 8), 10, torch.randn(1, 77, 32))
    original_output = unet(*inputs).sample
    expected_count = lora.count_adapter_parameters(unet)
    lora.add_adapters(unet)
    trained = [parameter for parameter in unet.parameters() if parameter.requires_grad]
    assert sum(parameter.numel() for parameter in trained) == expected_count
    for parameter in trained:
        torch.nn.init.normal_(parameter, std=0.03)
    adapted_output = unet(*inputs).sample
    lora.merge_adapters(unet)
    assert list(unet.state_dict()) == original_names
    assert not torch.allclose(adapted_output, original_output, atol=1e-2)
    torch.testing.assert_close(unet(*inputs).sample, adapted_output, rtol=0, atol=1e-4)


@pytest.mark.usefixtures("_use_bfloat16")
def test_lora_in_half_precision_resumes_exactly_and_keeps_frozen_weights(tmp_path):
    original = create_model().state_dict()
    expected = train_weights(create_trainer("lora"))
    changed_names = {name for name in original if not torch.equal(original[name], expected[name])}
    assert "unet.mid_block.resnets.0.conv1.weight" in changed_names
    assert all(name.startswith("unet.") and name.endswith(".weight") for name in changed_names)
    assert expected["controlnet.controlnet_mid_block.weight"].any()

    for step_count in (1, 3):
        interrupted = create_trainer("lora")
        run_steps(interrupted, step_count)
        assert interrupted.model.vae.encoder.conv_in.weight.dtype == torch.bfloat16
        interrupted.save(tmp_path)
        # With enough memory, a new training would choose `full`.
        resumed = create_trainer("auto")
        resumed.restore(tmp_path)
        assert_equal_weights(train_weights(resumed), expected)


@pytest.mark.usefixtures("_use_bfloat16")
def test_half_precision_and_gradient_checkpointing_do_not_change_the_weights(monkeypatch):
    plain = GeneratorTrainer(create_model(), STAGES, seed=0)
    plain.noise_offset = GENERATOR_PRESETS["sd", "default"].noise_offset
    monkeypatch.setattr(MemoryEstimator, "plan_stage", lambda *_: StagePlan("full", True))
    trainer = create_trainer("full")
    assert_equal_weights(train_weights(trainer), train_weights(plain))
    assert trainer.model.controlnet.is_gradient_checkpointing


def test_a_trainer_with_adapters_can_be_pickled_for_other_devices(monkeypatch):
    monkeypatch.setattr(MemoryEstimator, "plan_stage", lambda *_: StagePlan("lora", True))
    trainer = create_trainer("lora")
    run_steps(trainer, 3)
    copy = pickle.loads(pickle.dumps(trainer))
    assert_equal_weights(train_weights(copy), train_weights(trainer))


def test_a_checkpoint_without_settings_resumes_with_zero_terminal_snr(tmp_path):
    def create_zero_snr_trainer():
        model = create_model()
        model.convert_to_zero_snr()
        return GeneratorTrainer(model, STAGES, seed=0)

    interrupted = create_zero_snr_trainer()
    run_steps(interrupted, 1)
    interrupted.save(tmp_path)
    resumed = create_trainer("auto")
    resumed.restore(tmp_path)
    assert_equal_weights(train_weights(resumed), train_weights(create_zero_snr_trainer()))
    assert resumed.model.scheduler.config.prediction_type == "v_prediction"


def test_offset_noise_changes_the_training():
    without_offset = create_trainer("full")
    without_offset.noise_offset = 0
    name = "unet.conv_out.weight"
    weights = train_weights(create_trainer("full"))
    assert not torch.equal(weights[name], train_weights(without_offset)[name])


@pytest.mark.parametrize(
    ("available_gib", "expected_methods"),
    [(7.2, ["lora", "lora"]), (15, ["lora", "full"]), (23, ["full", "full"])],
)
def test_auto_picks_the_method_that_fits(full_size_estimator, available_gib, expected_methods):
    plans = [
        full_size_estimator.plan_stage(stage, "auto", 2, available_gib * GIB)
        for stage in ("scenes", "boxes")
    ]
    assert [plan.method for plan in plans] == expected_methods


def test_a_method_that_cannot_fit_is_refused_with_its_memory(full_size_estimator):
    with pytest.raises(InputError, match=r"full needs 1\d\.\d GiB.* 7\.2 GiB are free; lora needs"):
        full_size_estimator.plan_stage("scenes", "full", 2, 7.2 * GIB)
    with pytest.raises(InputError, match=r"lora needs .* use a larger GPU"):
        create_trainer("auto", available_bytes=1000)
