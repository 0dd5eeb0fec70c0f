"""Loads pretrained Stable Diffusion 1.x weights in the forms in which they are published."""

import tempfile
import zipfile
from pathlib import Path
from typing import Any

import torch
from diffusers import StableDiffusionPipeline
from safetensors import SafetensorError, safe_open

from sarsynth.core.errors import InputError

NO_SAFETY_CHECKER: dict[str, Any] = {"safety_checker": None, "feature_extractor": None}

_NETWORK_NAMES = ("unet", "vae", "text_encoder")
_LIGHTNING_CALLBACK_NAME = "pytorch_lightning.callbacks.model_checkpoint.ModelCheckpoint"


class _LightningCallback:
    """Replaces the callback class that a Lightning `.ckpt` file pickles. It has no behaviour."""


def load_pretrained_components(source: Path | str) -> dict[str, Any]:
    """Return diffusers' components by name, from a file or directory (Path) or a hub name (str).

    Raises InputError if `source` is not a Stable Diffusion 1.x text-to-image checkpoint, or if it
    is a pickle that would run code.
    """
    pipeline_class: Any = StableDiffusionPipeline
    try:
        if isinstance(source, str):
            # Unlike `from_pretrained`, `download` never interprets a hub name as a local path.
            source = Path(
                pipeline_class.download(source, use_safetensors=True, **NO_SAFETY_CHECKER)
            )
        pipeline = _load_directory(source) if source.is_dir() else _load_single_file(source)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot be loaded as Stable Diffusion: {error}", "checkpoint") from error
    input_channels = pipeline.unet.config.in_channels
    latent_channels = pipeline.vae.config.latent_channels
    if input_channels != latent_channels:
        raise InputError(
            f"is not a plain Stable Diffusion 1.x checkpoint: its U-Net has {input_channels} "
            f"input channels, expected {latent_channels}; use a text-to-image checkpoint",
            "checkpoint",
        )
    return dict(pipeline.components)


def _load_directory(directory: Path) -> Any:
    needs_variant = any(_has_only_fp16_weights(directory / name) for name in _NETWORK_NAMES)
    pipeline_class: Any = StableDiffusionPipeline
    return pipeline_class.from_pretrained(
        directory,
        variant="fp16" if needs_variant else None,
        requires_safety_checker=False,
        **NO_SAFETY_CHECKER,
    )


def _has_only_fp16_weights(directory: Path) -> bool:
    paths = [*directory.glob("*.safetensors"), *directory.glob("*.bin")]
    has_default_weights = any(len(path.suffixes) == 1 for path in paths)
    return not has_default_weights and any(".fp16" in path.suffixes for path in paths)


def _load_single_file(path: Path) -> Any:
    is_safetensors = _is_safetensors(path)
    # A single file has no configuration. diffusers downloads one unless its directory has it.
    config = str(path.parent) if (path.parent / "model_index.json").exists() else None
    pipeline_class: Any = StableDiffusionPipeline
    with (
        torch.serialization.safe_globals([(_LightningCallback, _LIGHTNING_CALLBACK_NAME)]),
        tempfile.TemporaryDirectory() as link_directory,
    ):
        if not is_safetensors:
            _check_pickled_globals(path)
        # diffusers selects the format by suffix, which a blob in the Hugging Face cache lacks.
        link = Path(link_directory, "model.safetensors" if is_safetensors else "model.ckpt")
        link.symlink_to(path.absolute())
        return pipeline_class.from_single_file(str(link), config=config, **NO_SAFETY_CHECKER)


def _is_safetensors(path: Path) -> bool:
    try:
        safe_open(path, "pt")
    except SafetensorError:
        return False
    return True


def _check_pickled_globals(path: Path) -> None:
    """Name what torch's `weights_only` loader would refuse, since diffusers hides its message."""
    if not zipfile.is_zipfile(path):
        raise InputError(
            "is neither a safetensors file nor a PyTorch .ckpt archive; check that its download "
            "is complete",
            "checkpoint",
        )
    try:
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    except RuntimeError as error:
        raise InputError(f"is not a PyTorch .ckpt archive: {error}", "checkpoint") from error
    if names:
        raise InputError(
            f"pickles {', '.join(sorted(names))}, and loading those could run code; "
            "use the model's .safetensors file",
            "checkpoint",
        )
