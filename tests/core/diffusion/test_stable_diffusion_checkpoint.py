"""Loading of pretrained Stable Diffusion weights, in each form in which they are published."""

import os
import shutil
import sys
from types import ModuleType

import pytest
import torch
from diffusers import StableDiffusionPipeline
from safetensors.torch import save_file

from sarsynth.core.diffusion.card import GeneratorConfig
from sarsynth.core.diffusion.models.stable_diffusion import StableDiffusion
from sarsynth.core.errors import InputError
from tests.support.tiny_sd import convert_to_single_file, create_tiny_pipeline

CONFIG = GeneratorConfig(base="sd", classes=["ship"], tags=[], prompt="tags", inputs="masks")
LIGHTNING_MODULE = "pytorch_lightning.callbacks.model_checkpoint"


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sd")
    create_tiny_pipeline().save_pretrained(directory)
    return directory


@pytest.fixture
def config_directory(tmp_path, checkpoint):
    """The configuration that a single file needs, which diffusers would otherwise download."""
    ignore_weights = shutil.ignore_patterns("*.safetensors")
    return shutil.copytree(checkpoint, tmp_path / "sd", ignore=ignore_weights)


def load_weights(source):
    return StableDiffusion.from_checkpoint(source, CONFIG).state_dict()


def save_lightning_checkpoint(state_dict, path):
    """Write the layout of sd-v1-4.ckpt, whose callback states are keyed by their class."""
    callback_class = type("ModelCheckpoint", (), {"__module__": LIGHTNING_MODULE})
    module = ModuleType(LIGHTNING_MODULE)
    module.ModelCheckpoint = callback_class
    callbacks = {callback_class: {"monitor": "val/loss", "best_model_score": torch.tensor(0.1)}}
    with pytest.MonkeyPatch.context() as patch:
        for name in ("pytorch_lightning", "pytorch_lightning.callbacks", LIGHTNING_MODULE):
            patch.setitem(sys.modules, name, module)
        torch.save({"epoch": 6, "state_dict": state_dict, "callbacks": callbacks}, path)


@pytest.mark.parametrize(
    ("file_name", "save"),
    [
        ("model.safetensors", save_file),
        ("model.ckpt", save_lightning_checkpoint),
        ("6ce0161689b3", save_file),  # a blob of the Hugging Face cache
        ("fe4efff1e174", save_lightning_checkpoint),
    ],
)
def test_from_checkpoint_loads_a_single_file(config_directory, checkpoint, file_name, save):
    path = config_directory / file_name
    save(convert_to_single_file(create_tiny_pipeline()), path)
    torch.testing.assert_close(load_weights(path), load_weights(checkpoint), rtol=0, atol=0)


def test_from_checkpoint_loads_a_directory_with_only_fp16_weights(tmp_path, checkpoint):
    create_tiny_pipeline().to(torch.float16).save_pretrained(tmp_path, variant="fp16")
    expected = {name: tensor.half().float() for name, tensor in load_weights(checkpoint).items()}
    torch.testing.assert_close(load_weights(tmp_path), expected, rtol=0, atol=0)


def test_from_checkpoint_does_not_run_pickled_code(config_directory):
    marker = config_directory / "marker"

    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, (str(marker),)

    torch.save({"state_dict": {}, "callbacks": DirectoryCreator()}, config_directory / "model.ckpt")
    with pytest.raises(InputError, match=r"pickles \w+\.mkdir"):
        load_weights(config_directory / "model.ckpt")
    assert not marker.exists()


def test_from_checkpoint_rejects_a_truncated_file(config_directory):
    path = config_directory / "model.safetensors"
    save_file(convert_to_single_file(create_tiny_pipeline()), path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="download is complete"):
        load_weights(path)


def test_from_checkpoint_prefers_the_hub_to_a_directory_of_the_same_name(
    tmp_path, checkpoint, monkeypatch
):
    (tmp_path / "owner/name").mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    hub_directories = {"owner/name": str(checkpoint)}
    monkeypatch.setattr(
        StableDiffusionPipeline, "download", lambda name, **_: hub_directories[name]
    )
    torch.testing.assert_close(load_weights("owner/name"), load_weights(checkpoint))


def test_from_checkpoint_rejects_a_directory_without_a_checkpoint(tmp_path):
    with pytest.raises(InputError, match="cannot be loaded"):
        load_weights(tmp_path)
