"""Estimates the device memory that fine-tuning Stable Diffusion needs, and picks what fits.

`python -m benchmarks.sd_memory` compares the estimates with the peaks at full size.
"""

from dataclasses import dataclass
from typing import Any

import torch
from diffusers import ControlNetModel
from torch import nn

from sarsynth.core.diffusion.config import FineTuneMethod, FineTuneOption
from sarsynth.core.diffusion.models.base import Stage
from sarsynth.core.diffusion.models.lora import count_adapter_parameters
from sarsynth.core.diffusion.models.stable_diffusion import StableDiffusion, get_control_layers
from sarsynth.core.errors import InputError

_TRAINED_PARAMETER_BYTES = 16  # the fp32 weight, its gradient, and AdamW's two moments
# Values that one crop keeps for the backward pass, per value of the U-Net's first feature map.
_ACTIVATION_RATIO = 600
_CHECKPOINTED_ACTIVATION_RATIO = 150
# Peak values of decoding a preview, per value of the VAE's largest feature map.
_DECODING_RATIO = 12
_FRAGMENTATION_FACTOR = 1.1  # reserved bytes per allocated byte


@dataclass(frozen=True)
class StagePlan:
    """How one stage trains. Only `method` affects the resulting weights."""

    method: FineTuneMethod
    gradient_checkpointing: bool


class MemoryEstimator:
    """Estimates the peak bytes of training `model`, which has no adapters yet.

    `has_bfloat16` says whether the device holds activations and frozen weights in bf16.
    """

    def __init__(self, model: StableDiffusion, has_bfloat16: bool) -> None:
        self._model = model
        self._value_bytes = 2 if has_bfloat16 else 4
        with torch.device("meta"):
            self._controlnet: Any = ControlNetModel.from_unet(
                model.unet, load_weights_from_unet=False
            )

    def estimate_bytes(self, stage: Stage, plan: StagePlan, batch_size: int) -> float:
        """Return the peak of a training step on `batch_size` crops, or of a preview if higher."""
        model = self._model
        networks = [model.unet, model.vae]
        if stage == "boxes" or model.controlnet is not None:
            networks.append(self._controlnet)
        trained = model.unet if stage == "scenes" else self._controlnet
        frozen_count = _count_parameters(*networks)
        if plan.method == "full":
            trained_count = _count_parameters(trained)
            frozen_count -= trained_count
        else:
            new_layers = get_control_layers(trained) if stage == "boxes" else []
            trained_count = count_adapter_parameters(trained) + _count_parameters(*new_layers)
        # Autocast keeps a bf16 copy of each trained weight during a step.
        copy_bytes = 2 * trained_count if self._value_bytes == 2 else 0

        ratio = _CHECKPOINTED_ACTIVATION_RATIO if plan.gradient_checkpointing else _ACTIVATION_RATIO
        unet_map_size = model.unet.config.sample_size**2 * model.unet.config.block_out_channels[0]
        vae_map_size = model.level_config.crop_size**2 * model.vae.config.block_out_channels[0]
        # Autocast runs normalization in fp32, so these two do not depend on the precision.
        working_bytes = 4 * max(batch_size * ratio * unet_map_size, _DECODING_RATIO * vae_map_size)
        weight_bytes = frozen_count * self._value_bytes + trained_count * _TRAINED_PARAMETER_BYTES
        return float(_FRAGMENTATION_FACTOR * (weight_bytes + copy_bytes + working_bytes))

    def plan_stage(
        self, stage: Stage, option: FineTuneOption, batch_size: int, available_bytes: float
    ) -> StagePlan:
        """Return the first method that fits, with gradient checkpointing only if it is needed.

        One crop at a time must fit, because the trainer splits a batch that does not. Raises
        InputError, with the memory that is needed, if no method that `option` allows fits.
        """
        methods: list[FineTuneMethod] = ["full", "lora"] if option == "auto" else [option]
        for method in methods:
            for plan, crop_count in (
                (StagePlan(method, gradient_checkpointing=False), batch_size),
                (StagePlan(method, gradient_checkpointing=True), 1),
            ):
                needed_bytes = self.estimate_bytes(stage, plan, crop_count)
                if needed_bytes <= available_bytes:
                    return plan
        advice = "free some memory or use a larger GPU"
        if option == "full":
            lora_bytes = self.estimate_bytes(stage, StagePlan("lora", True), 1)
            advice = f"lora needs {lora_bytes / 2**30:.1f} GiB"
        raise InputError(
            f"{methods[-1]} needs {needed_bytes / 2**30:.1f} GiB of GPU memory for the {stage} "
            f"stage, and {available_bytes / 2**30:.1f} GiB are free; {advice}",
            "fine_tune",
        )


def _count_parameters(*networks: nn.Module) -> int:
    return sum(parameter.numel() for network in networks for parameter in network.parameters())
